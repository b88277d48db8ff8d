"""Distances between points whose integer columns float64 rounds.

A k-d tree on the rounded points proposes pairs, and their exact differences decide.
"""

import math
from collections.abc import Mapping

import numpy as np
from scipy.spatial import KDTree

from dbscan_gpu_kernels.contract import Array, Norm, Space
from dbscan_gpu_kernels.edges.chunks import CHUNK_EDGES, EdgeSearch
from dbscan_gpu_kernels.edges.pairs import Edges
from dbscan_gpu_kernels.edges.trees import RADIUS_MARGIN_FACTOR, build_filtered_search

MINKOWSKI_POWERS = {Norm.EUCLIDEAN: 2.0, Norm.MANHATTAN: 1.0, Norm.CHEBYSHEV: np.inf}

# Clipping to this lengthens no distance, and keeps the tree's squares finite.
MAX_TREE_COORDINATE = 1e150


class IntegerDistances:
    """Exact distances in a `space` whose points are rounded.

    `exact_columns` maps the index of each rounded column to its exact values and period.
    `coordinate_error` bounds how far the rounding moves a distance.
    """

    def __init__(
        self,
        space: Space,
        exact_columns: Mapping[int, tuple[Array, float | None]],
        coordinate_error: float,
    ) -> None:
        column_count = space.points.shape[1]
        periods = [math.inf] * column_count if space.periods is None else space.periods.tolist()
        self._columns = [
            exact_columns.get(
                index, (space.points[:, index], period if period < math.inf else None)
            )
            for index, period in enumerate(periods)
        ]
        self._space, self._coordinate_error = space, coordinate_error
        self._divisors = np.ones(column_count) if space.divisors is None else space.divisors
        # Powers of two scale exactly, and these lengthen no distance.
        scales = np.ldexp(1.0, -np.ceil(np.log2(self._divisors)).astype(np.int32))
        with np.errstate(over="ignore"):
            self._tree_points = (space.points * scales).clip(
                -MAX_TREE_COORDINATE, MAX_TREE_COORDINATE
            )
        # For SciPy, an open column has a period of 0.
        self._tree_periods = None
        if space.periods is not None:
            self._tree_periods = np.where(np.isinf(space.periods), 0, space.periods * scales)

    def build_search(self, query_rows: Array, target_rows: Array) -> EdgeSearch:
        """The search between two arrays of row indices. Edges index into those arrays."""
        space = self._space

        def compute_neighbour_mask(edges: Edges, distances: Array) -> Array:
            rows = query_rows[edges.sources], target_rows[edges.targets]
            return self._compute_reduced_distances(*rows) <= space.distance_threshold

        targets = self._tree_points[target_rows]
        queries = targets if query_rows is target_rows else self._tree_points[query_rows]
        radius = space.radius * RADIUS_MARGIN_FACTOR + self._coordinate_error
        power = MINKOWSKI_POWERS[space.norm]
        return build_filtered_search(
            queries, targets, power, radius, compute_neighbour_mask, self._tree_periods
        )

    def compute_kth_distances(self, rows: Array, k: int) -> Array:
        """The reduced distance from each of `rows`, where it is finite, to its k-th nearest row."""
        power = MINKOWSKI_POWERS[self._space.norm]
        tree = KDTree(self._tree_points, boxsize=self._tree_periods)
        results, pending, rank_count = np.empty(len(rows)), np.arange(len(rows)), k
        while len(pending):
            rank_count = min(2 * rank_count, tree.n)
            unresolved = []
            for block in np.array_split(pending, -(-len(pending) * rank_count // CHUNK_EDGES)):
                queries = self._tree_points[rows[block]]
                distances, neighbours = tree.query(queries, rank_count, p=power)
                exact = self._compute_reduced_distances(rows[block, None], neighbours)
                results[block] = np.partition(exact, k - 1)[:, k - 1]
                # A row beyond rank_count may still be nearer by its exact distance.
                radii = np.sqrt(results[block]) if power == 2 else results[block]
                bounds = radii * (1 + 2.0**-32) + self._coordinate_error
                unresolved.append(block[(distances[:, -1] <= bounds) & (rank_count < tree.n)])
            pending = np.concatenate(unresolved)
        return results

    def compute_matrix(self, rows: Array, other_rows: Array) -> Array:
        """The reduced distance from each of `rows` to each of `other_rows`."""
        return self._compute_reduced_distances(rows[:, None], other_rows)

    @np.errstate(over="ignore")
    def _compute_reduced_distances(self, sources: Array, targets: Array) -> Array:
        norm = self._space.norm
        accumulate = np.maximum if norm == Norm.CHEBYSHEV else np.add
        distances = np.zeros(np.broadcast_shapes(sources.shape, targets.shape))
        for (values, period), divisor in zip(self._columns, self._divisors, strict=True):
            a, b = values[sources], values[targets]
            gaps = np.maximum(a, b) - np.minimum(a, b)
            if period is not None and values.dtype.kind == "f":
                gaps = np.minimum(gaps, period - gaps)
            elif period is not None:
                # Modulo 2^64, since the period may exceed uint64 where the result does not.
                complements = np.uint64(int(period) % 2**64) - gaps
                gaps = np.where(gaps > int(period) // 2, complements, gaps)
            gaps = gaps.astype(np.float64) / divisor
            accumulate(distances, gaps * gaps if norm == Norm.EUCLIDEAN else gaps, out=distances)
        return distances
