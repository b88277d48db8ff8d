"""The work queue that a kernel's threads share: `for item in iterate_work_items(work_queue)`.

Python calls a kernel on one thread. That loop also starts the call on the queue's worker threads,
so it must be in the kernel itself, and the statements before it run once on every thread.

Each thread claims batches from its own *segment* of the items, then from the others. Successive
kernels therefore find most of their data in the same core's cache.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin, models, register_model
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.compiler.arrays import get_field_index
from dbscan_gpu_kernels.cpu.compiler.wrapper import count_slots, emit_kernel_call, get_frame
from dbscan_gpu_kernels.cpu.emitter import I64, Emitter, define_intrinsic
from dbscan_gpu_kernels.cpu.jit import inline
from dbscan_gpu_kernels.cpu.memory import atomic_add, atomic_load

# Indices into `WorkQueue.shared_state`, then into `thread_state`. A single-threaded call uses one
# array for both.
IS_CANCELLED, ITEM_COUNT, BATCH_SIZE, SEGMENT_COUNT = 0, 1, 2, 8
CURSOR, BATCH_STOP, COST_QUOTA, ITEM_COST, SEGMENT, SEGMENTS_LEFT = 3, 4, 5, 7, 9, 10
# In `thread_state`: 0, or the address of `start_workers(shared_state, run_call)`, to be called once
# the call's arguments are in `shared_state`. `run_call(shared_state, thread_state)` repeats it.
START_WORKERS = 6
THREAD_STATE_SIZE = 16
# In `shared_state`: the arguments' offset and maximum size, in int64 values.
ARGUMENTS, MAX_ARGUMENTS_SIZE = 32, 480
# In `shared_state`: the number of claimed items of each segment, each in a cache line of its own.
CLAIM_COUNTS, MAX_SEGMENTS = ARGUMENTS + MAX_ARGUMENTS_SIZE, 64

UNLIMITED = 2**62

# Takes and returns addresses or counts.
NATIVE_FUNCTION_TYPE = ir.FunctionType(I64, [I64, I64])


class WorkQueue(NamedTuple):
    shared_state: NDArray[np.int64]
    thread_state: NDArray[np.int64]


@inline
def _claim_work_item(work_queue: WorkQueue) -> int:
    """Return this thread's next item, or -1 if the kernel should return."""
    shared_state, thread_state = work_queue
    if thread_state[COST_QUOTA] <= 0 or atomic_load(shared_state, IS_CANCELLED):
        return -1
    thread_state[COST_QUOTA] -= thread_state[ITEM_COST]
    while thread_state[CURSOR] >= thread_state[BATCH_STOP]:
        if not thread_state[SEGMENTS_LEFT]:
            return -1
        item_count, batch_size = shared_state[ITEM_COUNT], shared_state[BATCH_SIZE]
        segment_count = shared_state[SEGMENT_COUNT]
        segment = thread_state[SEGMENT] % segment_count
        start = atomic_add(shared_state, CLAIM_COUNTS + segment * THREAD_STATE_SIZE, batch_size)
        start += item_count * segment // segment_count
        stop = item_count * (segment + 1) // segment_count
        thread_state[CURSOR], thread_state[BATCH_STOP] = start, min(start + batch_size, stop)
        thread_state[SEGMENT] += start >= stop
        thread_state[SEGMENTS_LEFT] -= start >= stop
    item: int = thread_state[CURSOR]
    thread_state[CURSOR] = item + 1
    return item


def count_claimed_items(shared_state: Sequence[int]) -> int:
    item_count, segment_count = shared_state[ITEM_COUNT], shared_state[SEGMENT_COUNT]
    return sum(
        min(
            shared_state[CLAIM_COUNTS + segment * THREAD_STATE_SIZE],
            item_count * (segment + 1) // segment_count - item_count * segment // segment_count,
        )
        for segment in range(segment_count)
    )


class _WorkIteratorType(types.SimpleIteratorType):  # type: ignore[misc]
    def __init__(self, queue_type: Any) -> None:
        self.queue_type = queue_type
        super().__init__(f"WorkIterator({queue_type})", types.int64)


@register_model(_WorkIteratorType)  # type: ignore[untyped-decorator]
def _build_iterator_model(manager: Any, iterator_type: _WorkIteratorType) -> Any:
    return models.UniTupleModel(manager, iterator_type.queue_type)


@define_intrinsic(_WorkIteratorType)
def iterate_work_items(emitter: Emitter, work_queue: Any) -> Any:
    context, builder = emitter.context, emitter.builder
    state_type = emitter.argument_types[0].dtype
    shared_state, thread_state = cgutils.unpack_tuple(builder, work_queue)
    start_pointer = emitter.get_pointer(state_type, thread_state, I64(START_WORKERS), 1)
    start_workers = emitter.load(start_pointer)
    with cgutils.if_unlikely(builder, emitter.icmp_unsigned("!=", start_workers, I64(0))):
        emitter.store(I64(0), start_pointer)
        shared_pointer = emitter.get_pointer(state_type, shared_state, I64(0))
        _copy_frame(
            context,
            builder,
            emitter.gep(shared_pointer, [I64(ARGUMENTS)]),
            get_frame(builder.function),
        )
        run_call = _define_run_call(context, builder.function)
        emitter.call(
            emitter.inttoptr(start_workers, NATIVE_FUNCTION_TYPE.as_pointer()),
            [emitter.ptrtoint(shared_pointer, I64), emitter.ptrtoint(run_call, I64)],
        )
    return work_queue


def _copy_frame(context: Any, builder: Any, destination: Any, source: Any) -> None:
    slot_count = sum(map(count_slots, context.fndesc.argtypes))
    assert slot_count <= MAX_ARGUMENTS_SIZE
    cgutils.raw_memcpy(builder, destination, source, I64(slot_count), 8)


def _define_run_call(context: Any, kernel: Any) -> Any:
    """Define `run_call` for `kernel`. It returns 1 if the kernel raised an exception."""
    queue_type = context.fndesc.argtypes[0]
    assert queue_type.instance_class is WorkQueue
    function = ir.Function(
        kernel.module, NATIVE_FUNCTION_TYPE, kernel.module.get_unique_name("run_call")
    )
    function.linkage = "internal"
    builder = ir.IRBuilder(function.append_basic_block())
    shared_address, thread_address = function.args
    shared_pointer = builder.inttoptr(shared_address, I64.as_pointer())
    frame = builder.alloca(I64, MAX_ARGUMENTS_SIZE)
    _copy_frame(context, builder, frame, builder.gep(shared_pointer, [I64(ARGUMENTS)]))
    thread_state_slot = count_slots(queue_type[0]) + get_field_index(queue_type[1], "data")
    builder.store(thread_address, builder.gep(frame, [I64(thread_state_slot)]))
    status, _ = emit_kernel_call(context, builder, kernel, types.none, frame)
    builder.ret(builder.zext(status.is_error, I64))
    return function


@lower_builtin("iternext", _WorkIteratorType)  # type: ignore[untyped-decorator]
@iternext_impl(RefType.UNTRACKED)  # type: ignore[untyped-decorator]
def _lower_next_item(context: Any, builder: Any, signature: Any, values: Any, result: Any) -> None:
    item = builder.inline_call(_claim_work_item, (signature.args[0].queue_type,), values)
    result.set_valid(builder.icmp_signed(">=", item, I64(0)))
    result.yield_(item)
