"""Searches that compute the distance of every pair."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import product, starmap
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from dbscan_gpu_kernels.common.arrays import is_sparse
from dbscan_gpu_kernels.contract import Array
from dbscan_gpu_kernels.edges.all_pairs import PairDistances
from dbscan_gpu_kernels.edges.chunks import EdgeSearch, build_mask_search


def build_cdist_search(
    queries: Array, targets: Array, metric: str, parameters: Mapping[str, Any], eps: float
) -> EdgeSearch:
    """For any `metric` of SciPy's `cdist`."""
    return build_mask_search(
        lambda rows: cdist(queries[rows], targets, metric, **parameters) <= eps, len(targets)
    )


def build_callable_search(
    queries: Array,
    targets: Array,
    function: Callable[..., float],
    parameters: Mapping[str, Any],
    eps: float,
) -> EdgeSearch:
    """Call `function` on all ordered pairs, on one thread. It need not be a true metric."""
    target_rows = _split_rows(targets)
    query_rows = target_rows if queries is targets else _split_rows(queries)

    def compute_neighbour_mask(rows: Array) -> Array:
        selected_rows = [query_rows[row] for row in rows.tolist()]
        return _call_on_pairs(partial(function, **parameters), selected_rows, target_rows) <= eps

    search = build_mask_search(compute_neighbour_mask, len(target_rows))
    return search._replace(is_symmetric=False, is_serial=True)


def build_callable_distances(
    points: Array, function: Callable[..., float], parameters: Mapping[str, Any]
) -> PairDistances:
    """The values of `function`, with infinity for NaN and 0 for a negative one."""
    point_rows = np.fromiter(_split_rows(points), object, points.shape[0])

    def compute_distances(rows: Array, other_rows: Array) -> Array:
        operands = point_rows[rows].tolist(), point_rows[other_rows].tolist()
        distances = _call_on_pairs(partial(function, **parameters), *operands)
        return np.where(np.isnan(distances), np.inf, distances.clip(0))

    return compute_distances


def _call_on_pairs(
    function: Callable[..., float], queries: list[Array], targets: list[Array]
) -> Array:
    values = starmap(function, product(queries, targets))
    return np.fromiter(values, np.float64).reshape(len(queries), len(targets))


def compute_braycurtis_distances(queries: Array, targets: Array) -> Array:
    """|a - b| / (|a| + |b|) in the 1-norm, as in `build_braycurtis_search`."""
    distances = cdist(queries, targets, "cityblock")
    norm_sums = np.abs(queries).sum(axis=1)[:, None] + np.abs(targets).sum(axis=1)
    return np.divide(distances, norm_sums, out=distances, where=distances > 0)


def build_jaccard_search(queries: Array, targets: Array, eps: float) -> EdgeSearch:
    """For boolean rows, by population counts of 64 columns at a time."""
    query_words, target_words = _pack_bits(queries), _pack_bits(targets)
    target_sizes = targets.sum(axis=1, dtype=np.int32)

    def compute_neighbour_mask(rows: Array) -> Array:
        intersections = np.zeros((len(rows), len(targets)), np.int32)
        for query_word, target_word in zip(query_words[:, rows], target_words, strict=True):
            intersections += np.bitwise_count(query_word[:, None] & target_word)
        unions = queries[rows].sum(axis=1, dtype=np.int32)[:, None] + target_sizes - intersections
        return (unions - intersections) / np.maximum(unions, 1) <= eps

    return build_mask_search(compute_neighbour_mask, len(targets))


def _pack_bits(bits: Array) -> Array:
    """The uint64 words of boolean rows, in shape (word_count, row_count)."""
    padded = np.pad(bits, [(0, 0), (0, -bits.shape[1] % 64)])
    return np.ascontiguousarray(np.packbits(padded, axis=1).view(np.uint64).T)


def _split_rows(points: Array) -> list[Array]:
    if is_sparse(points):
        return [points[row : row + 1] for row in range(points.shape[0])]
    return list(points)
