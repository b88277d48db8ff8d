"""Nearest neighbours and the spanning tree from the distances of all pairs, in linear memory."""

from collections.abc import Callable

import numpy as np

from dbscan_gpu_kernels.common.arrays import split_into_blocks
from dbscan_gpu_kernels.contract import Array, Neighbours, ProgressCallback, WeightedEdges
from dbscan_gpu_kernels.cpu import ParallelExecutor
from dbscan_gpu_kernels.edges.chunks import CHUNK_EDGES

# Maps two indices, each a slice or an array of rows, to a new float64 matrix of their distances.
type PairDistances = Callable[[Array, Array], Array]


def select_nearest_neighbours(
    compute_distances: Callable[[Array], Array],
    shape: tuple[int, int],
    k: int,
    executor: ParallelExecutor,
    *,
    is_last_only: bool,
) -> Neighbours:
    """The k smallest in each row of a matrix of `shape`, which `compute_distances(rows)` yields."""
    query_count, target_count = shape
    ranks = slice(k - 1 if is_last_only else 0, k)
    distances = np.empty((query_count, k - ranks.start))
    neighbour_rows = np.empty(distances.shape, np.int32)

    def search_block(block: slice) -> None:
        matrix = compute_distances(np.arange(*block.indices(query_count)))
        bounds = np.partition(matrix, k - 1)[:, k - 1 : k]
        queries, targets = np.nonzero(matrix <= bounds)
        order = np.lexsort((matrix[queries, targets], queries))
        starts = queries.searchsorted(np.arange(len(matrix)))
        selected = targets[order[starts[:, None] + np.arange(k)[ranks]]]
        neighbour_rows[block], distances[block] = selected, np.take_along_axis(matrix, selected, 1)

    blocks = split_into_blocks(query_count, target_count, CHUNK_EDGES)
    batch_size = 4 * executor.thread_count
    for start in range(0, len(blocks), batch_size):
        if executor.report_progress:
            executor.report_progress(start / len(blocks))
        executor.run_tasks(search_block, blocks[start : start + batch_size])
    return Neighbours(distances, neighbour_rows)


def grow_spanning_tree(
    compute_lengths: PairDistances,
    core_distances: Array,
    alpha: float,
    report_progress: ProgressCallback | None,
) -> WeightedEdges:
    """Prim's algorithm on mutual reachability. `compute_lengths` must be symmetric."""
    edge_count = len(core_distances) - 1
    first_rows, second_rows = np.empty((2, edge_count), np.int32)
    edges = WeightedEdges(first_rows, second_rows, np.empty(edge_count))
    # The rows outside the tree, and the minimum edge from each to the tree.
    rows, sources = np.arange(1, edge_count + 1), np.zeros(edge_count, np.intp)
    weights, row = np.full(edge_count, np.inf), 0
    for edge in range(edge_count):
        if report_progress:
            report_progress(1 - (len(rows) / edge_count) ** 2)
        with np.errstate(over="ignore"):
            new_weights = compute_lengths(slice(row, row + 1), rows)[0] / alpha
        np.maximum(new_weights, core_distances[rows].clip(core_distances[row]), out=new_weights)
        is_lower = (new_weights < weights) | ((new_weights == weights) & (row < sources))
        weights[is_lower], sources[is_lower] = new_weights[is_lower], row

        ties = np.flatnonzero(weights == weights.min())
        lower, higher = np.minimum(rows[ties], sources[ties]), np.maximum(rows[ties], sources[ties])
        index = ties[(lower << 32 | higher).argmin()]
        row = int(rows[index])
        edges.first_rows[edge], edges.second_rows[edge] = sorted((row, sources[index]))
        edges.weights[edge] = weights[index]
        for array in (rows, sources, weights):
            array[index] = array[-1]
        rows, sources, weights = rows[:-1], sources[:-1], weights[:-1]
    return edges
