"""Numba's type inference, with each call resolved once for all functions."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from numba import types
from numba.core import analysis, errors, typeinfer, typing
from numba.core.registry import CPUDispatcher, cpu_target

from dbscan_gpu_kernels.cpu.compiler.builtins import BUILTIN_INTRINSICS
from dbscan_gpu_kernels.cpu.compiler.callees import InlineFunction, Intrinsic
from dbscan_gpu_kernels.cpu.compiler.frontend import translate_function


class TypedFunction(NamedTuple):
    """One variant of a function. Numba's lowering reads the last three fields by name."""

    function_ir: Any
    # The labels of the blocks, each after those that dominate it.
    block_order: list[int]
    typemap: dict[str, Any]
    restype: Any
    calltypes: dict[Any, Any]


@cache
def infer_types(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> TypedFunction:
    function_ir = translate_function(function, argument_types)
    context, target = cpu_target.typing_context, cpu_target.target_context.target
    inferer = _TypeInferer(context, function_ir, errors.WarningsFixer(errors.NumbaWarning))
    inferer.constraints = _ConstraintNetwork()
    with context.callstack.register(target, inferer, function_ir.func_id, argument_types):
        for index, name in enumerate(function_ir.arg_names):
            inferer.seed_argument(name, index, argument_types[index])
        inferer.build_constraint()
        inferer.propagate()
        block_order = analysis.compute_cfg_from_blocks(function_ir.blocks).topo_order()
        return TypedFunction(function_ir, block_order, *inferer.unify())


def clear_inference_caches() -> None:
    for function in (infer_types, _resolve_function_value, _resolve_signature):
        function.cache_clear()


class _ConstraintNetwork(typeinfer.ConstraintNetwork):  # type: ignore[misc]
    def propagate(self, inferer: Any) -> list[Exception]:
        """Apply each constraint, without the parent's costly capture of warnings."""
        failures = []
        for constraint in self.constraints:
            try:
                constraint(inferer)
            except errors.TypingError as error:
                failures.append(errors.TypingError(str(error), constraint.loc, highlighting=False))
        return failures


class _TypeInferer(typeinfer.TypeInferer):  # type: ignore[misc]
    def resolve_value_type(self, statement: Any, value: Any) -> Any:
        if callable(value):
            return _resolve_function_value(value)
        return super().resolve_value_type(statement, value)

    def resolve_call(self, callee: Any, argument_types: Any, keyword_types: Any) -> Any:
        return _resolve_signature(callee, tuple(argument_types), tuple(keyword_types.items()))


@cache
def _resolve_function_value(value: Any) -> Any:
    if isinstance(value, CPUDispatcher):  # a kernel that another one calls
        return InlineFunction(value.py_func, ())
    return BUILTIN_INTRINSICS.get(value) or cpu_target.typing_context.resolve_value_type(value)


@cache
def _resolve_signature(
    callee: Any, argument_types: tuple[Any, ...], keyword_types: tuple[tuple[str, Any], ...]
) -> Any:
    context, keywords = cpu_target.typing_context, dict(keyword_types)
    if isinstance(callee, Intrinsic):
        return callee.infer_signature(*argument_types, **keywords)
    if not isinstance(callee, InlineFunction):
        return context.resolve_function_type(callee, argument_types, keywords)
    # A constant argument selects no variant: LLVM propagates it.
    argument_types = typing.fold_arguments(
        callee.python_signature,
        argument_types,
        keywords,
        lambda _, __, argument_type: types.unliteral(argument_type),
        lambda _, __, default: context.resolve_value_type(default),
        lambda _, __, item_types: types.StarArgTuple(item_types),
    )
    result_type = infer_types(callee.function, argument_types).restype
    return typing.signature(result_type, *argument_types).replace(pysig=callee.python_signature)
