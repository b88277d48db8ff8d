"""Intrinsics for the builtins that Numba would compile as separate functions, or at length."""

import operator
from typing import Any

from numba import types
from numba.core.registry import cpu_target
from numba.cpython.builtins import do_minmax

from dbscan_gpu_kernels.cpu.compiler.callees import Intrinsic
from dbscan_gpu_kernels.cpu.compiler.ranges import emit_range


def _infer_extremum_signature(*argument_types: Any) -> Any:
    argument_types = tuple(map(types.unliteral, argument_types))
    if len(argument_types) < 2:
        return None
    return cpu_target.typing_context.unify_types(*argument_types)(*argument_types)


def _define_extremum(comparison: Any) -> Intrinsic:
    def emit_extremum(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return do_minmax(context, builder, signature.args, values, comparison)

    return Intrinsic(emit_extremum, _infer_extremum_signature)


def _infer_int_signature(argument_type: Any) -> Any:
    is_integer = isinstance(argument_type, types.Integer)
    result_type = types.unliteral(argument_type) if is_integer else types.int64
    return result_type(result_type)


def _get_cast_argument(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return values[0]


def _infer_range_signature(*argument_types: Any) -> Any:
    return cpu_target.typing_context.resolve_function_type(range, argument_types, {})


BUILTIN_INTRINSICS = {
    range: Intrinsic(emit_range, _infer_range_signature),
    min: _define_extremum(operator.lt),
    max: _define_extremum(operator.gt),
    int: Intrinsic(_get_cast_argument, _infer_int_signature),
}
