"""Compilation of one variant of a kernel, from bytecode to machine code."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from llvmlite import binding
from numba.core import compiler, funcdesc, targetconfig
from numba.core.codegen import JITCodeLibrary
from numba.core.errors import NumbaError
from numba.core.registry import cpu_target

from dbscan_gpu_kernels.cpu.compiler.inference import clear_inference_caches, infer_types
from dbscan_gpu_kernels.cpu.compiler.lowering import KernelLowering
from dbscan_gpu_kernels.cpu.compiler.target import get_base_context, limit_registries


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Optimises its module once, where the parent would three times."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass_manager, pass_builder = self._codegen._module_pass_manager()
        pass_manager.run(self._final_module, pass_builder)

    def _finalize_final_module(self) -> None:
        # If the engine generated the code, a Ctrl-C during it would be raised in the engine's
        # callback, which ignores exceptions. Given the code, the engine only loads it.
        object_code = self._compiled_object = self._codegen._tm.emit_object(self._final_module)
        super()._finalize_final_module()
        self._compiled_object = object_code

    def _get_module_for_linking(self) -> Any:
        """Return the module that is cached beside the machine code, only to list its symbols."""
        names = [
            each.name for each in self.get_defined_functions() if each.linkage.name == "external"
        ]
        return binding.parse_assembly("\n".join(f'@"{name}" = global i8 0' for name in names))


def compile_kernel(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    """Return Numba's `CompileResult` for `function`, with a wrapper that releases the GIL."""
    # The second attempt is for a kernel that uses more, such as a string or `np.argmin`.
    with suppress(NumbaError, NotImplementedError), limit_registries():
        return _compile_with_registries(function, argument_types)
    clear_inference_caches()
    return _compile_with_registries(function, argument_types)


def _compile_with_registries(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    cpu_target.target_context.refresh()
    context = get_base_context()
    library = _KernelLibrary(context.codegen(), function.__qualname__)
    library.enable_object_caching()
    # The overloads that Numba compiles inherit these flags.
    flags = compiler.Flags()
    flags.nrt, flags.error_model, flags.forceinline = False, "numpy", True
    with targetconfig.ConfigStack().enter(flags), context.push_code_library(library):
        typed = infer_types(function, argument_types)
        descriptor = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            typed.function_ir,
            typed.typemap,
            typed.restype,
            typed.calltypes,
            mangler=context.mangler,
            inline=False,
            noalias=False,
            abi_tags=(),
        )
        lowering = KernelLowering(context, library, descriptor, typed.function_ir)
        lowering.lower_kernel(typed)
    return compiler.compile_result(
        typing_context=context.typing_context,
        target_context=context,
        entry_point=context.get_executable(library, descriptor, lowering.env),
        library=library,
        signature=typed.restype(*argument_types),
        objectmode=False,
        lifted=(),
        fndesc=descriptor,
        environment=lowering.env,
        metadata={},
        reload_init=[],
    )
