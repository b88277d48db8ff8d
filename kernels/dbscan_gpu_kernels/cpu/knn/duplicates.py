"""Find the duplicate rows that no search needs."""

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import Space
from dbscan_gpu_kernels.cpu.jit import inline, kernel, to_int64, to_uint64
from dbscan_gpu_kernels.cpu.rows import PointSource, build_point_source, read_coordinate
from dbscan_gpu_kernels.cpu.threads import STREAMING_ITEM_COST, ParallelExecutor
from dbscan_gpu_kernels.cpu.work_queue import WorkQueue, iterate_work_items

# 2^64 divided by the golden ratio, as in Fibonacci hashing.
HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)
HALF_BITS = np.uint64(32)

CHUNK_ROWS = 1024

# Hash buckets hold about this fraction of `max_count` rows, so distinct rows rarely fill one.
BUCKET_LOAD = 1 / 4


def find_surplus_duplicates(
    space: Space, max_count: int, n_jobs: int | None
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Rows that have `max_count` equal rows before them, and for each the last of those.

    A hash collision can hide a few. The rows are grouped by their value, and ascend in each group.
    """
    row_count, column_count = space.points.shape
    source = build_point_source(space.points, space.lengths)
    row_mask = np.uint64((1 << (row_count - 1).bit_length()) - 1)
    keys = np.empty(row_count, np.uint64)
    ParallelExecutor(n_jobs, space.points.size).run_kernel(
        _hash_rows,
        -(-row_count // CHUNK_ROWS),
        source,
        row_mask,
        keys,
        max_item_cost=STREAMING_ITEM_COST * 4 * column_count,
    )
    bucket_counts = np.zeros(int(row_count / (max_count * BUCKET_LOAD)) + 1, np.int32)
    keys = keys[: _keep_full_buckets(keys, max_count, bucket_counts)]
    keys.sort()
    rows, representatives = np.empty(len(keys), np.int32), np.empty(len(keys), np.int32)
    count = _list_surplus_rows(source, keys, row_mask, max_count, rows, representatives)
    return rows[:count], representatives[:count]


@kernel
def _hash_rows(
    work_queue: WorkQueue, source: PointSource, row_mask: np.uint64, keys: NDArray[np.uint64]
) -> None:
    for chunk in iterate_work_items(work_queue):
        for row in range(chunk * CHUNK_ROWS, min((chunk + 1) * CHUNK_ROWS, keys.size)):
            key = np.uint64(0)
            for column in range(source.column_count):
                # Adding zero turns -0.0 into 0.0.
                key ^= np.float64(read_coordinate(source, row, column) + 0.0).view(np.uint64)
                # Round numbers differ only in their high bits, which the product would overflow.
                key = (key ^ key >> HALF_BITS) * HASH_FACTOR
            keys[to_uint64(row)] = key & ~row_mask | np.uint64(row)


@inline
def _get_bucket(key: np.uint64, bucket_count: int) -> int:
    return to_uint64((key >> HALF_BITS) * np.uint64(bucket_count) >> HALF_BITS)


@kernel
def _keep_full_buckets(keys: NDArray[np.uint64], max_count: int, counts: NDArray[np.int32]) -> int:
    """Move the keys of buckets with over `max_count` rows to the front, and return their count."""
    for key in keys:
        counts[_get_bucket(key, counts.size)] += 1
    kept_count = 0
    for key in keys:
        keys[to_uint64(kept_count)] = key
        kept_count += counts[_get_bucket(key, counts.size)] > max_count
    return kept_count


@kernel
def _list_surplus_rows(
    source: PointSource,
    keys: NDArray[np.uint64],
    row_mask: np.uint64,
    max_count: int,
    rows: NDArray[np.int32],
    representatives: NDArray[np.int32],
) -> int:
    surplus_count, equal_count, last_kept = 0, 0, 0
    for index in range(keys.size):
        row = to_int64(keys[index] & row_mask)
        is_equal = index > 0 and keys[index] ^ keys[index - 1] <= row_mask
        for column in range(source.column_count * is_equal):
            value = read_coordinate(source, row, column)
            is_equal &= value == read_coordinate(source, last_kept, column)
        equal_count = equal_count + 1 if is_equal else 1
        if equal_count > max_count:
            rows[surplus_count], representatives[surplus_count] = row, last_kept
            surplus_count += 1
        else:
            last_kept = row
    return surplus_count
