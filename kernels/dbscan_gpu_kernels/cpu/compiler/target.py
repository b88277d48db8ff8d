"""The Numba target context in which kernels compile."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from numba.core import callconv
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

# These register their implementations on import; the next two have registries of their own.
_BASIC_MODULES = (
    "cpython.iterators",
    "cpython.numbers",
    "cpython.rangeobj",
    "cpython.slicing",
    "cpython.tupleobj",
    "np.arrayobj",
)
_REGISTRY_MODULES = ("cpython.mathimpl", "np.npyimpl")


@cache
def get_base_context() -> Any:
    """Return a context with no reference counting, in which division by zero does not raise."""
    context = cpu_target.target_context
    return context.subtarget(
        error_model=callconv.create_error_model("numpy", context),
        # Numba would repeat these imports after each failed lookup.
        load_additional_registries=lambda: None,
    )


@contextmanager
def limit_registries() -> Iterator[None]:
    """Have Numba load only scalars, tuples and arrays, which takes a quarter of the time.

    The caller must hold the compiler lock, since every Numba function shares the context.
    """
    context = cpu_target.target_context
    try:
        context.load_additional_registries = _load_basic_registries
        yield
    finally:
        vars(context).pop("load_additional_registries", None)


def _load_basic_registries() -> None:
    context = cpu_target.target_context
    rtsys.initialize(context)
    for name in _BASIC_MODULES:
        import_module(f"numba.{name}")
    for name in _REGISTRY_MODULES:
        context.install_registry(import_module(f"numba.{name}").registry)
