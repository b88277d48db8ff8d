"""Nearest neighbours and the spanning tree of a graph whose edges are listed."""

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import Array, Neighbours, WeightedEdges
from dbscan_gpu_kernels.cpu.jit import kernel, to_int64
from dbscan_gpu_kernels.cpu.union_find import union_sets


def list_graph_edges(graph: Array, *, has_diagonal: bool) -> WeightedEdges:
    """The entries of a CSR `graph`. With `has_diagonal`, each row is at distance 0 from itself."""
    rows = np.arange(graph.shape[0], dtype=np.int32)
    sources, targets = np.repeat(rows, np.diff(graph.indptr)), graph.indices.astype(np.int32)
    lengths = graph.data.astype(np.float64)
    if not has_diagonal:
        return WeightedEdges(sources, targets, lengths)
    mask = sources != targets
    return WeightedEdges(
        np.r_[sources[mask], rows],
        np.r_[targets[mask], rows],
        np.r_[lengths[mask], np.zeros(len(rows))],
    )


def select_graph_neighbours(
    edges: WeightedEdges, row_count: int, k: int, *, is_last_only: bool
) -> Neighbours:
    """Each row's k shortest edges. A missing one has an infinite distance and row -1."""
    order = np.lexsort((edges.second_rows, edges.weights, edges.first_rows))
    starts = edges.first_rows[order].searchsorted(np.arange(row_count + 1))
    indices = starts[:-1, None] + np.arange(k - 1 if is_last_only else 0, k)
    is_stored = indices < starts[1:, None]
    neighbours = Neighbours(np.full(indices.shape, np.inf), np.full(indices.shape, -1, np.int32))
    selected = order[indices[is_stored]]
    neighbours.distances[is_stored] = edges.weights[selected]
    neighbours.rows[is_stored] = edges.second_rows[selected]
    return neighbours


def reduce_to_spanning_tree(edges: WeightedEdges, row_count: int) -> WeightedEdges:
    """Kruskal's algorithm. Pairs that `edges` does not list have an infinite weight."""
    # Among infinite weights, the edges of row 0 come first, and they connect every row.
    rows = np.arange(row_count, dtype=np.int32)
    lower = np.r_[np.minimum(edges.first_rows, edges.second_rows), np.zeros_like(rows)]
    higher = np.r_[np.maximum(edges.first_rows, edges.second_rows), rows]
    weights = np.r_[edges.weights, np.full(row_count, np.inf)]
    order = np.lexsort((lower.astype(np.int64) << 32 | higher, weights))
    lower, higher = lower[order].astype(np.int32), higher[order].astype(np.int32)
    is_kept = np.empty(len(order), bool)
    _mark_merging_edges(lower, higher, rows, is_kept)
    return WeightedEdges(lower[is_kept], higher[is_kept], weights[order[is_kept]])


@kernel
def _mark_merging_edges(
    sources: NDArray[np.int32],
    targets: NDArray[np.int32],
    parents: NDArray[np.int32],
    mask: NDArray[np.bool_],
) -> None:
    for edge in range(mask.size):
        root, linked_root = union_sets(parents, to_int64(sources[edge]), to_int64(targets[edge]))
        mask[edge] = root != linked_root
