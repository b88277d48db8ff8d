"""Loops over `range`, with Numba's types and layouts in a quarter of the instructions."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils


def emit_range(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    integer_type = values[0].type
    if len(values) == 1:
        values = [integer_type(0), *values]
    return cgutils.make_anonymous_struct(builder, [*values, integer_type(1)][:3])


def create_unit_step_iterator(builder: Any, range_value: Any) -> Any:
    """Return an iterator, or None unless the step of `range_value` is the constant 1."""
    start, stop, step = cgutils.unpack_tuple(builder, range_value, 3)
    if not (isinstance(step, ir.Constant) and step.constant == 1):
        return None
    difference, zero = builder.sub(stop, start), step.type(0)
    count = builder.select(builder.icmp_signed(">", difference, zero), difference, zero)
    value_pointer, count_pointer = (
        cgutils.alloca_once_value(builder, value) for value in (start, count)
    )
    return cgutils.make_anonymous_struct(builder, [value_pointer, stop, step, count_pointer])


def advance_iterator(builder: Any, iterator: Any) -> Any:
    """Return the pair of the next value, and whether there is one."""
    value_pointer, step, count_pointer = (builder.extract_value(iterator, i) for i in (0, 2, 3))
    value, count = builder.load(value_pointer), builder.load(count_pointer)
    is_valid = builder.icmp_signed(">", count, count.type(0))
    with builder.if_then(is_valid):
        builder.store(builder.sub(count, count.type(1), flags=["nsw"]), count_pointer)
        builder.store(builder.add(value, step), value_pointer)
    return cgutils.make_anonymous_struct(builder, [value, is_valid])
