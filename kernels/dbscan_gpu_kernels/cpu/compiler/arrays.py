"""Access to an array's fields and items, without the stack copy that Numba's helpers make."""

from typing import Any

from numba import types
from numba.core import cgutils, datamodel


def get_field_index(array_type: Any, name: str) -> int:
    return int(datamodel.default_manager[array_type].get_field_position(name))


def get_array_field(builder: Any, array_type: Any, array: Any, name: str) -> Any:
    return builder.extract_value(array, get_field_index(array_type, name))


def create_array(context: Any, builder: Any, array_type: Any, data: Any, size: int) -> Any:
    """Return a contiguous 1-D array of `size` items at `data`."""
    item_size = cgutils.intp_t(context.get_abi_sizeof(data.type.pointee))
    fields = {
        "data": data,
        "nitems": cgutils.intp_t(size),
        "itemsize": item_size,
        "shape": cgutils.pack_array(builder, [cgutils.intp_t(size)]),
        "strides": cgutils.pack_array(builder, [item_size]),
    }
    array = context.get_constant_null(array_type)
    for name, value in fields.items():
        array = builder.insert_value(array, value, get_field_index(array_type, name))
    return array


def is_item_index(array_type: Any, index_type: Any) -> bool:
    """Return whether `array_type` is an array, and `index_type` has an integer for each axis."""
    index_types = _get_index_types(index_type)
    return (
        isinstance(array_type, types.Array)
        and len(index_types) == array_type.ndim
        and all(isinstance(each, types.Integer) for each in index_types)
    )


def get_item_pointer(
    context: Any, builder: Any, array_type: Any, index_type: Any, array: Any, index: Any
) -> Any:
    """Return the address of `array[index]`. A negative index counts from the end."""
    data, shape, strides = (
        get_array_field(builder, array_type, array, name) for name in ("data", "shape", "strides")
    )
    shape = cgutils.unpack_tuple(builder, shape)
    is_tuple = isinstance(index_type, types.BaseTuple)
    indices = cgutils.unpack_tuple(builder, index) if is_tuple else [index]
    for axis, axis_type in enumerate(_get_index_types(index_type)):
        index = context.cast(builder, indices[axis], axis_type, types.intp)
        if axis_type.signed:
            is_negative = builder.icmp_signed("<", index, index.type(0))
            index = builder.select(is_negative, builder.add(index, shape[axis]), index)
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, index, shape[axis], axis)
        indices[axis] = index
    if array_type.ndim == 1 and array_type.is_contig:
        return builder.gep(data, indices)
    strides = cgutils.unpack_tuple(builder, strides)
    return cgutils.get_item_pointer2(
        context, builder, data, shape, strides, array_type.layout, indices
    )


def _get_index_types(index_type: Any) -> tuple[Any, ...]:
    return tuple(index_type) if isinstance(index_type, types.BaseTuple) else (index_type,)
