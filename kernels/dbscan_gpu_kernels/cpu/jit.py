"""The decorators that compile kernels and their helper functions with Numba."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any, cast

import numpy as np
from numba.core.registry import CPUDispatcher

from dbscan_gpu_kernels.cpu.compiler.callees import InlineFunction
from dbscan_gpu_kernels.cpu.compiler.pipeline import compile_kernel
from dbscan_gpu_kernels.cpu.kernel_cache import KernelCache

logger = logging.getLogger(__name__)


# Casts to 64 bits. Numba compiles a function again for each integer argument type, and checks a
# signed index for a negative value, which prevents a loop from vectorising.
to_int64 = cast(Callable[[Any], int], np.int64)
to_uint64 = cast(Callable[[Any], int], np.uint64)
# The same for a non-negative int32, which then needs no sign extension either.
to_index = cast(Callable[[Any], int], np.uint32)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Declare a function that only compiled code calls. Its body is inlined at each call."""
    return cast(Function, InlineFunction(function, ()))


def inline_fastmath[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `inline`, but allow floating-point reassociation and fusion, so sums vectorise."""
    return cast(Function, InlineFunction(function, ("reassoc", "contract")))


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    return cast(Function, _KernelDispatcher(function))


class _KernelDispatcher(CPUDispatcher):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, targetoptions={"nopython": True})
        # Numba calls this only after a cache miss.
        self._compiler.compile = self._compile_variant
        # Raised if no cache directory is writable; the kernel then compiles in each process.
        with suppress(RuntimeError):
            self._cache = KernelCache(function)

    def _compilation_chain_init_hook(self) -> None:
        """Skip the search for Numba extensions among installed packages: no kernel uses one."""

    def _compile_variant(self, argument_types: Sequence[Any], _: Any) -> Any:
        name = f"{self.py_func.__module__}.{self.py_func.__name__}"
        logger.debug("compiling %s", name)
        start = perf_counter()
        result = compile_kernel(self.py_func, tuple(argument_types))
        logger.debug("compiled %s in %.2f s", name, perf_counter() - start)
        return result
