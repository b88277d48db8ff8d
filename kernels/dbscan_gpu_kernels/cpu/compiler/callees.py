"""The two kinds of function that only compiled code calls. Each is its own Numba type."""

import inspect
from collections.abc import Callable
from functools import cached_property
from itertools import count
from typing import Any

from numba import types
from numba.extending import models, register_model, typeof_impl

_callee_ids = count()


class Callee(types.Dummy):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        # Numba identifies a type by its name, which closures share.
        super().__init__(f"{function.__qualname__}#{next(_callee_ids)}")


class InlineFunction(Callee):
    """A Python function whose body is lowered at each call."""

    def __init__(self, function: Callable[..., Any], fastmath_flags: tuple[str, ...]) -> None:
        super().__init__(function)
        self.fastmath_flags = fastmath_flags

    @cached_property
    def python_signature(self) -> inspect.Signature:
        return inspect.signature(self.function)


class Intrinsic(Callee):
    """`function(context, builder, signature, values)` emits the LLVM IR of each call.

    `infer_signature(*argument_types)` returns the signature, to which the arguments are cast.
    """

    def __init__(self, function: Callable[..., Any], infer_signature: Callable[..., Any]) -> None:
        super().__init__(function)
        self.infer_signature = infer_signature


register_model(InlineFunction)(models.OpaqueModel)
register_model(Intrinsic)(models.OpaqueModel)
typeof_impl.register(Callee, lambda callee, _: callee)
