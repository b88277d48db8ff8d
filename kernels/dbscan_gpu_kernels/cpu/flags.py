"""`numpy.flatnonzero` on several threads: on one, it is the largest serial part of a fit."""

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.jit import kernel, to_uint64
from dbscan_gpu_kernels.cpu.lanes import LANES, append_lanes, compare_not_equal, load_padded_lanes
from dbscan_gpu_kernels.cpu.memory import allocate_stack_array
from dbscan_gpu_kernels.cpu.threads import ParallelExecutor
from dbscan_gpu_kernels.cpu.work_queue import WorkQueue, iterate_work_items

CHUNK_SIZE = 1 << 12
# With room for `append_lanes` to write past the end.
CHUNK_CAPACITY = CHUNK_SIZE + LANES

# For fewer flags, NumPy takes less time than two kernel calls save.
MIN_PARALLEL_SIZE = 1 << 16


def find_true_indices(flags: NDArray[np.bool_], n_jobs: int | None) -> NDArray[np.intp]:
    """Return the indices at which the contiguous array `flags` is true."""
    if len(flags) < MIN_PARALLEL_SIZE:
        return flags.nonzero()[0]
    executor, chunk_count = ParallelExecutor(n_jobs, len(flags)), -(-len(flags) // CHUNK_SIZE)
    starts, indices = np.zeros(chunk_count + 1, np.intp), np.empty(0, np.intp)
    for is_writing in (False, True):
        if is_writing:
            indices = np.empty(starts.cumsum(out=starts)[-1], np.intp)
        arguments = flags.view(np.uint8), starts, indices, is_writing
        executor.run_kernel(_scan_chunks, chunk_count, *arguments, max_item_cost=16 * CHUNK_SIZE)
    return indices


@kernel
def _scan_chunks(
    work_queue: WorkQueue,
    flags: NDArray[np.uint8],
    starts: NDArray[np.intp],
    indices: NDArray[np.intp],
    is_writing: bool,
) -> None:
    chunk_indices = allocate_stack_array(CHUNK_CAPACITY, np.int32)
    for chunk in iterate_work_items(work_queue):
        index = chunk * CHUNK_SIZE
        if is_writing:
            count = 0
            for start in range(index, min(index + CHUNK_SIZE, flags.size), LANES):
                mask = compare_not_equal(load_padded_lanes(flags, start, 0), 0)
                count = append_lanes(chunk_indices, count, mask, start)
            first_index = starts[chunk]
            for offset in range(count):
                indices[to_uint64(first_index + offset)] = chunk_indices[offset]
        else:
            count = 0
            for offset in range(min(CHUNK_SIZE, flags.size - index)):
                count += flags[to_uint64(index + offset)]
            starts[chunk + 1] = count
