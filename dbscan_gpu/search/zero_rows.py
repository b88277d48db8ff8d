"""Add the zero rows of the cosine metric, each at distance 1 from every other row, to a result."""

import numpy as np

from dbscan_gpu_kernels.contract import Array, Neighbours, WeightedEdges


def add_neighbours(neighbours: Neighbours, zero_rows: Array, first_target: int) -> Neighbours:
    """`neighbours` lists the nonzero targets of the nonzero queries, and is otherwise infinite."""
    distances, rows = neighbours
    query_count, k = distances.shape
    zero_targets = zero_rows[zero_rows >= first_target][:k]
    distances = np.c_[distances, np.ones((query_count, len(zero_targets)))]
    rows = np.c_[rows, np.tile(zero_targets, (query_count, 1))]

    zero_queries = zero_rows[zero_rows < query_count]
    distances[zero_queries, :k], distances[zero_queries, k:] = 1, np.inf
    rows[zero_queries, :k] = first_target + np.arange(k)
    if first_target == 0:
        # A row is at distance 0 from itself. If it is not listed, it replaces the last.
        columns = np.minimum(zero_queries, k - 1)
        distances[zero_queries, columns], rows[zero_queries, columns] = 0, zero_queries
    order = np.lexsort((rows, distances))[:, :k]
    return Neighbours(np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1))


def add_tree_edges(
    edges: WeightedEdges, zero_rows: Array, core_distances: Array, alpha: float
) -> WeightedEdges:
    """The sorted spanning tree of all rows, from the `edges` of that of the nonzero rows."""
    from dbscan_gpu_kernels.edges import reduce_to_spanning_tree  # loads SciPy

    # Every zero row has these weights. Only the first can have more than its minimum edge.
    weights = np.maximum(core_distances, max(1 / alpha, core_distances[zero_rows[0]]))
    rows, nearest_row = np.arange(len(weights)), weights.argmin()
    candidates = WeightedEdges(
        np.r_[edges.first_rows, rows, zero_rows],
        np.r_[
            edges.second_rows, np.repeat([zero_rows[0], nearest_row], [len(rows), len(zero_rows)])
        ],
        np.r_[edges.weights, weights, np.full(len(zero_rows), weights[nearest_row])],
    )
    return reduce_to_spanning_tree(candidates, len(rows))
