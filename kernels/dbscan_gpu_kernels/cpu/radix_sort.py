"""A most-significant-digit radix sort that only decides which leaf each key belongs to.

The order within a leaf does not matter, so a run of keys is split only while it crosses a leaf
boundary. That takes about three passes, whatever the length of the keys.
"""

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.jit import kernel, to_index, to_uint64
from dbscan_gpu_kernels.cpu.lanes import LANES, compute_bit_length
from dbscan_gpu_kernels.cpu.memory import allocate_stack_array, atomic_add
from dbscan_gpu_kernels.cpu.threads import ParallelExecutor
from dbscan_gpu_kernels.cpu.work_queue import WorkQueue, iterate_work_items

MAX_DIGIT_BITS = 12
MAX_DIGITS = 1 << MAX_DIGIT_BITS

# All threads partition a longer run together, into buckets of about 2^BUCKET_BITS keys.
MIN_SHARED_RUN, MAX_SHARED_RUN = 1 << 13, 1 << 18
BUCKET_BITS, MAX_SHARED_DIGIT_BITS = 8, 11

# A run of up to this many keys is copied to the stack, which stays in the cache.
STACK_KEYS = 1 << 13

# A run is split only if it has this many keys on each side of a leaf boundary: leaving fewer
# unordered hardly enlarges a box.
MARGIN = 5

# Every pass splits off a digit of at least three bits.
MAX_DEPTH = 64 // 3 + 2

# The cost of sorting one key, in coordinate differences.
KEY_COST = 256

# The steps of `_partition_chunks`.
COUNT, COPY_AND_COUNT, MOVE = range(3)


def sort_into_leaves(
    keys: NDArray[np.int64], key_bits: int, row_bits: int, executor: ParallelExecutor
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Order `keys` by the `key_bits` above their `row_bits`, overwriting the input.

    Return the ordered keys, and the (start, stop) of each run of more than 16 equal ones.
    """
    key_count, buffer = len(keys), np.empty(len(keys), np.int64)
    max_run = MAX_SHARED_RUN
    if executor.thread_count > 1:
        max_run = min(max(key_count // (4 * executor.thread_count), MIN_SHARED_RUN), max_run)
    # The first row holds the number of the others, and whether a run was too long to sort.
    equal_runs = np.empty((key_count // LANES + 1, 2), np.int64)
    equal_runs[0, 0] = equal_runs[0, 1] = 0
    if key_count <= max_run:
        arguments = keys, buffer, row_bits, np.array((0, key_count)), key_count, equal_runs
        executor.run_kernel(_sort_runs, 1, *arguments, max_item_cost=KEY_COST * key_count)
        return keys, equal_runs[1 : equal_runs.item(0) + 1]

    keys, buffer = buffer, keys
    pending_runs = [(0, key_count, key_bits)]
    for start, stop, run_bits in pending_runs:  # grows as long buckets are found
        digit_bits = min(max((stop - start).bit_length() - BUCKET_BITS, 8), MAX_SHARED_DIGIT_BITS)
        low_bits = max(run_bits - digit_bits, 0)
        bounds = np.empty((1 << run_bits - low_bits) + 1, np.int64)
        chunk_count = max(2 * executor.thread_count, (stop - start) >> 22)
        counts = np.zeros((chunk_count, len(bounds) - 1), np.int32)
        # The input is in `buffer`; a later run is first copied there.
        for step in (COUNT if run_bits == key_bits else COPY_AND_COUNT, MOVE):
            executor.run_kernel(
                _partition_chunks,
                chunk_count,
                *(buffer, keys, start, stop, low_bits + row_bits, counts, bounds, step),
                max_item_cost=KEY_COST * (stop - start) // chunk_count,
            )
        # With no bits left, a bucket's keys are equal, which one pass finds.
        max_size = max_run if low_bits else key_count
        executor.run_kernel(
            _sort_runs,
            len(bounds) - 1,
            *(keys, buffer, row_bits, bounds, max_size, equal_runs),
            max_item_cost=KEY_COST * max_run,
            max_batch_size=1,
        )
        if equal_runs.item(1):
            equal_runs[0, 1] = 0
            for index in (np.diff(bounds) > max_size).nonzero()[0].tolist():
                pending_runs.append((bounds.item(index), bounds.item(index + 1), low_bits))
    return keys, equal_runs[1 : equal_runs.item(0) + 1]


@kernel
def _partition_chunks(
    work_queue: WorkQueue,
    source: NDArray[np.int64],
    keys: NDArray[np.int64],
    start: int,
    stop: int,
    shift: int,
    counts: NDArray[np.int32],
    bounds: NDArray[np.int64],
    step: int,
) -> None:
    """Count each chunk's digits; or, with all the `counts`, move its keys and fill `bounds`."""
    chunk_count, digit_count = counts.shape
    totals = allocate_stack_array(MAX_DIGITS, np.int32)
    cursors = allocate_stack_array(MAX_DIGITS, np.int32)
    for chunk in iterate_work_items(work_queue):
        chunk_start = start + (stop - start) * chunk // chunk_count
        chunk_stop = start + (stop - start) * (chunk + 1) // chunk_count
        for index in range(chunk_start, chunk_stop if step == COPY_AND_COUNT else 0):
            source[to_uint64(index)] = keys[to_uint64(index)]
        if step != MOVE:
            for index in range(chunk_start, chunk_stop):
                key = source[to_uint64(index)]
                counts[to_uint64(chunk), to_uint64(key >> shift & digit_count - 1)] += 1
            continue
        for digit in range(digit_count):
            totals[digit] = cursors[digit] = 0
        for other_chunk in range(chunk_count):
            for digit in range(digit_count):
                totals[digit] += counts[other_chunk, digit]
                cursors[digit] += counts[other_chunk, digit] * (other_chunk < chunk)
        bound = start
        for digit in range(digit_count):
            cursors[digit] += bound
            bound += totals[digit]
            if not chunk:
                bounds[0], bounds[digit + 1] = start, bound
        for index in range(chunk_start, chunk_stop):
            key = source[to_uint64(index)]
            digit = to_uint64(key >> shift & digit_count - 1)
            position = cursors[digit]
            cursors[digit], keys[to_index(position)] = position + 1, key


@kernel
def _sort_runs(
    work_queue: WorkQueue,
    keys: NDArray[np.int64],
    buffer: NDArray[np.int64],
    row_bits: int,
    bounds: NDArray[np.int64],
    max_size: int,
    equal_runs: NDArray[np.int64],
) -> None:
    """Sort the runs between consecutive `bounds`, except those of over `max_size` keys."""
    stack_buffer = allocate_stack_array(STACK_KEYS, np.int64)
    cursors = allocate_stack_array(MAX_DIGITS, np.int32)
    # Per depth: the end of the run being split, and the shift of its digit.
    stops = allocate_stack_array(MAX_DEPTH, np.int64)
    shifts = allocate_stack_array(MAX_DEPTH, np.int64)
    for run_index in iterate_work_items(work_queue):
        start, stop, depth = bounds[run_index], bounds[run_index + 1], 0
        if stop - start > max_size:
            equal_runs[0, 1] = 1
        if not MARGIN < stop - start <= max_size:
            continue
        while True:
            size = stop - start
            copy, offset = (stack_buffer, 0) if size <= STACK_KEYS else (buffer, start)
            min_key = max_key = keys[start]
            for index in range(size):
                key = copy[to_uint64(offset + index)] = keys[to_uint64(start + index)]
                min_key, max_key = min(min_key, key), max(max_key, key)

            if min_key >> row_bits == max_key >> row_bits:
                if size > LANES:
                    equal_index = atomic_add(equal_runs, 0, 1) + 1
                    equal_runs[equal_index, 0], equal_runs[equal_index, 1] = start, stop
                start = stop
            else:
                digit_bits = min(max(compute_bit_length(size), 4), MAX_DIGIT_BITS)
                shift = max(compute_bit_length(max_key - min_key) - digit_bits, row_bits)
                shift += (max_key >> shift) - (min_key >> shift) >> digit_bits
                min_digit = min_key >> shift
                digit_count = (max_key >> shift) - min_digit + 1
                for digit in range(digit_count):
                    cursors[digit] = 0
                for index in range(offset, offset + size):
                    cursors[to_uint64((copy[to_uint64(index)] >> shift) - min_digit)] += 1
                bound = start
                for digit in range(digit_count):
                    cursors[digit], bound = bound, bound + cursors[digit]
                for index in range(offset, offset + size):
                    key = copy[to_uint64(index)]
                    digit = to_uint64((key >> shift) - min_digit)
                    position = cursors[digit]
                    cursors[digit], keys[to_index(position)] = position + 1, key
                stops[depth], shifts[depth] = stop, shift
                depth += 1

            # Find the next run of one digit that has enough keys on both sides of a leaf boundary.
            while depth:
                shift, limit = shifts[depth - 1], stops[depth - 1]
                boundary = start + MARGIN + LANES - 1 & -LANES
                while boundary + MARGIN <= limit:
                    first_key = keys[to_uint64(boundary - MARGIN)]
                    if not (first_key ^ keys[to_uint64(boundary + MARGIN - 1)]) >> shift:
                        break
                    boundary += LANES
                if boundary + MARGIN > limit:
                    start, depth = limit, depth - 1
                    continue
                digit, first = keys[to_uint64(boundary)] >> shift, start
                start, stop = boundary - MARGIN, boundary + MARGIN
                while start > first and keys[to_uint64(start - 1)] >> shift == digit:
                    start -= 1
                while stop + LANES <= limit and keys[to_uint64(stop + LANES - 1)] >> shift == digit:
                    stop += LANES
                while stop < limit and keys[to_uint64(stop)] >> shift == digit:
                    stop += 1
                break
            if not depth:
                break
