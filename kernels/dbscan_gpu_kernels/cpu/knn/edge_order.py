"""Sort edges by (weight, lower row, higher row), several times faster than `np.lexsort`."""

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import WeightedEdges
from dbscan_gpu_kernels.cpu.jit import inline, kernel, to_uint64

# A run of edges with the same leading weight bits is sorted by NumPy if it is longer than this.
MAX_SHORT_RUN = 512
SHELLSORT_GAPS = (132, 57, 23, 10, 4, 1)


def sort_edges(weight_bits: NDArray[np.int64], row_pairs: NDArray[np.int64]) -> WeightedEdges:
    """`row_pairs` hold `lower << 32 | higher`."""
    edge_count = len(row_pairs)
    index_mask = (1 << edge_count.bit_length()) - 1
    # NumPy sorts integers with SIMD, so the low bits of each weight give way to its index.
    keys = np.arange(edge_count)
    _add_weight_bits(weight_bits, index_mask, keys)
    keys.sort()
    sorted_pairs = np.empty(edge_count, np.int64)
    long_runs = np.empty((edge_count // MAX_SHORT_RUN, 2), np.int64)
    run_count = _gather_edges(weight_bits, row_pairs, index_mask, keys, sorted_pairs, long_runs)
    for start, stop in long_runs[:run_count].tolist():
        weights, pairs = keys[start:stop], sorted_pairs[start:stop]
        if (weights == weights[0]).all():
            pairs.sort()
        else:
            order = np.lexsort((pairs, weights))
            weights[:], pairs[:] = weights[order], pairs[order]
    second_rows = sorted_pairs.astype(np.int32)
    sorted_pairs >>= 32
    return WeightedEdges(sorted_pairs.astype(np.int32), second_rows, keys.view(np.float64))


@kernel
def _add_weight_bits(weights: NDArray[np.int64], index_mask: int, keys: NDArray[np.int64]) -> None:
    for index in range(keys.size):
        keys[index] |= weights[index] & ~index_mask


@kernel
def _gather_edges(
    weights: NDArray[np.int64],
    row_pairs: NDArray[np.int64],
    index_mask: int,
    keys: NDArray[np.int64],
    sorted_pairs: NDArray[np.int64],
    long_runs: NDArray[np.int64],
) -> int:
    """Replace `keys` with their weights. Sort the short runs, and list and count the long ones."""
    for index in range(keys.size):
        edge = to_uint64(keys[index] & index_mask)
        keys[index], sorted_pairs[index] = weights[edge], row_pairs[edge]
    start, run_count = 0, 0
    for stop in range(1, keys.size + 1):
        if stop == keys.size or keys[to_uint64(stop)] ^ keys[to_uint64(stop - 1)] > index_mask:
            if stop - start > MAX_SHORT_RUN:
                long_runs[run_count, 0], long_runs[run_count, 1] = start, stop
                run_count += 1
            elif stop - start > 1:
                _sort_run(keys[start:stop], sorted_pairs[start:stop])
            start = stop
    return run_count


@inline
def _sort_run(weights: NDArray[np.int64], pairs: NDArray[np.int64]) -> None:
    for gap in SHELLSORT_GAPS:
        for last in range(gap, weights.size):
            index, edge = last, (weights[last], pairs[last])
            while index >= gap and (weights[index - gap], pairs[index - gap]) > edge:
                weights[index], pairs[index] = weights[index - gap], pairs[index - gap]
                index -= gap
            weights[index], pairs[index] = edge
