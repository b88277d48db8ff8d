"""The function through which Python calls a kernel, and the *frame* in which it passes arguments.

A frame is an array of 8-byte slots. Numba's wrapper would pass each field of each array as an
argument, and check the types that the dispatcher has just matched, in as much code as the kernel.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dbscan_gpu_kernels.cpu.compiler.arrays import get_field_index

SLOT_TYPE = ir.IntType(64)
_FRAME_TYPE = types.CPointer(types.int64)


def count_slots(value_type: Any) -> int:
    match value_type:
        case types.BaseTuple():
            return sum(map(count_slots, value_type))
        case types.Array():
            return get_field_index(value_type, "shape") + 2 * int(value_type.ndim)
        case types.Number() | types.Boolean():
            return 2 if value_type == types.complex128 else 1
        case types.NoneType() | types.Omitted():
            return 0
    raise TypeError(f"a kernel cannot take an argument of type {value_type}")


def declare_kernel(context: Any, module: Any, result_type: Any) -> Any:
    """Add a function that takes a frame, and returns a status as Numba's functions do."""
    function_type = context.call_conv.get_function_type(result_type, [_FRAME_TYPE])
    kernel = ir.Function(module, function_type, "kernel")
    kernel.linkage = "internal"
    kernel.attributes.add("noinline")  # LLVM would optimise it again in the wrapper
    return kernel


def emit_kernel_call(context: Any, builder: Any, kernel: Any, result_type: Any, frame: Any) -> Any:
    """Return the status and the result."""
    return context.call_conv.call_function(builder, kernel, result_type, [_FRAME_TYPE], [frame])


def get_frame(kernel: Any) -> Any:
    return kernel.args[-1]


def load_arguments(context: Any, builder: Any, value_types: Sequence[Any], frame: Any) -> list[Any]:
    return [
        _load_value(context, builder, value_type, pointer)
        for value_type, pointer in _iterate_slots(builder, value_types, frame)
    ]


def _load_value(context: Any, builder: Any, value_type: Any, pointer: Any) -> Any:
    if isinstance(value_type, types.BaseTuple):
        items = load_arguments(context, builder, value_type, pointer)
        return context.make_tuple(builder, value_type, items)
    if not count_slots(value_type):
        return context.get_constant_null(value_type)
    llvm_type = context.get_value_type(value_type)
    if not isinstance(value_type, types.Array):
        return builder.load(builder.bitcast(pointer, llvm_type.as_pointer()))

    def load_slot(slot: int) -> Any:
        return builder.load(builder.gep(pointer, [SLOT_TYPE(slot)]))

    array, ndim = llvm_type(None), value_type.ndim
    size, item_size, data, shape = (
        get_field_index(value_type, name) for name in ("nitems", "itemsize", "data", "shape")
    )
    data_pointer = builder.gep(pointer, [SLOT_TYPE(data)])
    fields = {
        size: load_slot(size),
        item_size: load_slot(item_size),
        data: builder.load(builder.bitcast(data_pointer, llvm_type.elements[data].as_pointer())),
    }
    for field, start in ((shape, shape), (shape + 1, shape + ndim)):  # the shape and the strides
        values = [load_slot(start + axis) for axis in range(ndim)]
        fields[field] = cgutils.pack_array(builder, values, SLOT_TYPE)
    for field, value in fields.items():
        array = builder.insert_value(array, value, field)
    return array


def define_wrapper(context: Any, kernel: Any, descriptor: Any) -> None:
    """Define the C function that calls `kernel` without the GIL, beside it."""
    object_type, result_type = context.get_value_type(types.pyobject), descriptor.restype
    function_type = ir.FunctionType(object_type, [object_type] * 3)
    wrapper = ir.Function(kernel.module, function_type, descriptor.llvm_cpython_wrapper_name)
    builder = ir.IRBuilder(wrapper.append_basic_block())
    api = context.get_python_api(builder)
    frame = builder.alloca(SLOT_TYPE, sum(map(count_slots, descriptor.argtypes)))
    _store_items(api, builder, descriptor.argtypes, wrapper.args[1], frame)
    with cgutils.if_unlikely(builder, api.c_api_error()):
        builder.ret(api.get_null_object())
    thread_state = api.save_thread()
    status, result = emit_kernel_call(context, builder, kernel, result_type, frame)
    api.restore_thread(thread_state)
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.raise_error(builder, api, status)
        builder.ret(api.get_null_object())
    builder.ret(api.from_native_return(result_type, result, None))


def _store_items(api: Any, builder: Any, item_types: Sequence[Any], items: Any, frame: Any) -> None:
    """Convert the items of the Python tuple `items`, and store them in `frame`."""
    for index, (item_type, pointer) in enumerate(_iterate_slots(builder, item_types, frame)):
        if not count_slots(item_type):
            continue
        item = api.tuple_getitem(items, index)
        if isinstance(item_type, types.BaseTuple):
            _store_items(api, builder, item_type, item, pointer)
        elif isinstance(item_type, types.Array):
            api.numba_array_adaptor(item, builder.bitcast(pointer, cgutils.voidptr_t))
        else:
            value = api.to_native_value(item_type, item).value
            builder.store(value, builder.bitcast(pointer, value.type.as_pointer()))


def _iterate_slots(builder: Any, value_types: Sequence[Any], frame: Any) -> Iterator[Any]:
    """Yield each of `value_types`, and a pointer to its first slot."""
    slot = 0
    for value_type in value_types:
        yield value_type, builder.gep(frame, [SLOT_TYPE(slot)])
        slot += count_slots(value_type)
