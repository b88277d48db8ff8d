"""Edges from SciPy's k-d tree and scikit-learn's ball tree."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from dbscan_gpu_kernels.contract import Array
from dbscan_gpu_kernels.edges.chunks import (
    CHUNK_EDGES,
    EdgeSearch,
    build_mask_search,
    filter_edges,
)
from dbscan_gpu_kernels.edges.pairs import Edges, MinkowskiPredicate, mark_minkowski_neighbours

# With more columns, a ball tree prunes too little to be faster than all pairs.
MAX_BALL_TREE_COLUMNS = 15

# This many rows amortise a call to a tree. Chunks are shorter in dense regions.
MAX_CHUNK_ROWS = 128
# Edge counts are estimated from one row in this many.
SAMPLE_STRIDE = 64

# Widens a tree's search radius far beyond rounding; the exact predicate rejects the extra pairs.
RADIUS_MARGIN_FACTOR = 1.001

# Up to this p, the p-th power of a number between 1/2 and 1 does not underflow.
MAX_EXACT_POWER = 512


def build_minkowski_search(
    queries: Array,
    targets: Array,
    p: float,
    weights: Array,
    eps: float,
    divisors: Array | None = None,
) -> EdgeSearch:
    """A tree under the 1-, 2- or maximum norm proposes pairs, and the weighted p-norm decides.

    In complex points, a coordinate is the exact sum of its real and imaginary parts.
    `divisors` are as in `Space`.
    """
    # Division by a power of two is exact, so integers at exactly eps stay neighbours.
    scale = math.ldexp(1.0, math.frexp(eps)[1]) if p <= MAX_EXACT_POWER else eps
    column_count = targets.shape[1]
    divisors = np.ones(column_count) if divisors is None else divisors
    predicate = MinkowskiPredicate(p, weights, eps, scale, divisors)
    tree_p = 1 if p < 1.3 else 2 if p <= 2 * column_count**0.5 else math.inf
    radius = eps / scale * column_count ** max(1 / tree_p - 1 / p, 0) * RADIUS_MARGIN_FACTOR
    tree_queries, tree_targets = _scale_points(queries, targets, predicate)
    if np.iscomplexobj(targets):
        # The tree holds only the real parts.
        errors = np.maximum(queries.imag.max(axis=0), targets.imag.max(axis=0))
        weighted_error = float((errors / divisors * weights ** (1 / p))[errors > 0].sum())
        radius += weighted_error / scale * RADIUS_MARGIN_FACTOR

    def compute_neighbour_mask(edges: Edges, distances: Array) -> Array:
        mask = np.empty(len(distances), bool)
        mark_minkowski_neighbours(edges, queries, targets, predicate, mask)
        return mask

    return build_filtered_search(tree_queries, tree_targets, tree_p, radius, compute_neighbour_mask)


def build_braycurtis_search(queries: Array, targets: Array, eps: float) -> EdgeSearch:
    """|a - b| / (|a| + |b|) in the 1-norm: scikit-learn's definition, not SciPy's."""
    query_norms, target_norms = (np.abs(points).sum(axis=1) for points in (queries, targets))

    def compare_ratios(distances: Array, norm_sums: Array) -> Array:
        return np.divide(distances, norm_sums, out=distances, where=distances > 0) <= eps

    def compute_tile_mask(rows: Array) -> Array:
        distances = cdist(queries[rows], targets, "cityblock")
        return compare_ratios(distances, query_norms[rows, None] + target_norms)

    def compute_edge_mask(edges: Edges, distances: Array) -> Array:
        return compare_ratios(distances, query_norms[edges.sources] + target_norms[edges.targets])

    if targets.shape[1] > MAX_BALL_TREE_COLUMNS or eps > 0.5:
        return build_mask_search(compute_tile_mask, len(targets))
    # |b| <= |a| + |a - b|, so the query's norm alone bounds the distance to a neighbour.
    radii = 2 * eps / (1 - eps) * RADIUS_MARGIN_FACTOR * query_norms
    return build_filtered_search(queries, targets, 1, radii, compute_edge_mask)


def build_ball_tree_search(
    queries: Array,
    targets: Array,
    metric: str | Callable[..., float],
    parameters: Mapping[str, Any],
    eps: float,
    leaf_size: int,
) -> EdgeSearch:
    """scikit-learn's search, for any `metric` that obeys the triangle inequality."""
    from sklearn.neighbors import BallTree

    tree = BallTree(targets, leaf_size, metric=metric, **parameters)

    def find_edges(rows: Array) -> Edges:
        neighbours = tree.query_radius(queries[rows], eps)
        sources = np.repeat(rows, np.fromiter(map(len, neighbours), np.intp, len(rows)))
        return Edges(sources, np.concatenate(neighbours, dtype=np.int32))

    # In the tree's order, consecutive queries share cached nodes.
    order = tree.get_arrays()[1] if queries is targets else np.arange(len(queries))
    costs = _estimate_row_costs(
        order, len(targets), lambda rows: tree.query_radius(queries[rows], eps, count_only=True)
    )
    # Its Mahalanobis distance has one scratch buffer, and its checks swap the warnings filters.
    return EdgeSearch(find_edges, costs, is_serial=True, row_order=order)


def build_filtered_search(
    queries: Array,
    targets: Array,
    p: float,
    radius: Array,
    compute_neighbour_mask: Callable[[Edges, Array], Array],
    periods: Array | None = None,
) -> EdgeSearch:
    """Among the pairs within `radius`, those that `compute_neighbour_mask(edges, distances)` marks.

    `radius` is in the p-norm: one number, or one for each query.
    """
    build_tree = partial(KDTree, boxsize=periods)
    tree, radii = build_tree(targets), np.broadcast_to(radius, len(queries))

    def find_edges(rows: Array) -> Edges:
        query_tree = build_tree(queries[rows])
        pairs = query_tree.sparse_distance_matrix(tree, radii[rows].max(), p, output_type="ndarray")
        edges = Edges(rows[pairs["i"]], pairs["j"].astype(np.int32))
        return filter_edges(edges, compute_neighbour_mask(edges, pairs["v"]))

    def count_edges(rows: Array) -> Array:
        sample_tree = build_tree(targets[tree.indices[::SAMPLE_STRIDE]])
        counts = sample_tree.query_ball_point(queries[rows], radii[rows], p, return_length=True)
        return counts * SAMPLE_STRIDE

    # The dual-tree query prunes only if the rows of a chunk are close together.
    order = (tree if queries is targets else KDTree(queries)).indices
    costs = _estimate_row_costs(order, len(targets), count_edges)
    return EdgeSearch(find_edges, costs, row_order=order)


def _scale_points(
    queries: Array, targets: Array, predicate: MinkowskiPredicate
) -> tuple[Array, Array]:
    """Both arrays in units of `predicate.scale`, no pair further apart than under its weights."""
    arrays = [targets] if queries is targets else [queries, targets]
    with np.errstate(divide="ignore", over="ignore"):
        log_scales = np.log2(predicate.weights) / predicate.p - math.log2(predicate.scale)
        log_scales = (log_scales - np.log2(predicate.divisors)).clip(-4096, 4096)
        exponents = np.floor(log_scales).astype(np.int32)
        # A power of two is exact, and clipping keeps the tree's squares finite.
        arrays = [np.ldexp(array.real, exponents).clip(-1e100, 1e100) for array in arrays]
    # The remaining factor rounds, so it is applied only where RADIUS_MARGIN_FACTOR covers that.
    magnitudes = np.max([np.abs(array).max(axis=0) for array in arrays], axis=0)
    for array in arrays:
        array *= np.where(magnitudes < 2**30 / len(magnitudes), np.exp2(log_scales - exponents), 1)
    return arrays[0], arrays[-1]


def _estimate_row_costs(
    order: Array, target_count: int, count_edges: Callable[[Array], Array]
) -> Array:
    """Each row's edge count, estimated by that of a sampled row near it in `order`."""
    min_cost = CHUNK_EDGES // MAX_CHUNK_ROWS
    if target_count <= min_cost:
        return target_count
    costs = np.empty(len(order), np.int64)
    costs[order] = np.repeat(count_edges(order[::SAMPLE_STRIDE]), SAMPLE_STRIDE)[: len(order)]
    return np.maximum(costs, min_cost)
