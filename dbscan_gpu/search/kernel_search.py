"""Nearest neighbours and the spanning tree from the tree kernels, on any device.

Two kinds of rows stay out of the index. Surplus duplicates would only tie with lower rows, at a
quadratic cost. Under the cosine metric a zero row has no direction, and is at distance 1 from all.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dbscan_gpu.arrays.floats import check_wrap_error
from dbscan_gpu.arrays.validation import check_finite
from dbscan_gpu.metrics.inversion import build_eps_conversion
from dbscan_gpu.metrics.spaces import build_space
from dbscan_gpu.metrics.spec import Geometry
from dbscan_gpu.runtime.dispatch import run_on_selected_device
from dbscan_gpu.runtime.progress import PhaseMonitor
from dbscan_gpu.search import zero_rows
from dbscan_gpu.search.selection import SearchPlan
from dbscan_gpu_kernels.contract import (
    Array,
    Backend,
    NearestIndex,
    Neighbours,
    Space,
    WeightedEdges,
)
from dbscan_gpu_kernels.cpu import find_surplus_duplicates

_NO_ROWS = np.empty(0, np.int32)


class KernelSearch:
    """Searches for k neighbours among `plan.points`, of which the first `query_count` are queries.

    With None, every row is both a query and a target. There must be at least k targets.
    """

    def __init__(
        self, plan: SearchPlan, k: int, query_count: int | None, monitor: PhaseMonitor
    ) -> None:
        points, settings, metric = plan.points, plan.settings, plan.settings.metric
        self._settings, self._k, self._query_count = settings, k, query_count
        self._monitor, self._row_count, self.device = monitor, len(points), "cpu"
        monitor.begin_phase("building the index")
        space = build_space(
            points, metric, settings.eps, boxsize=settings.boxsize, n_jobs=settings.n_jobs
        )
        check_finite(space.points)
        if space.periods is not None and points.dtype.kind == "f":
            # There is no eps to compare the error with, so the largest coordinate is the scale.
            check_wrap_error(points, space.periods, float(max(-points.min(), points.max())))

        self._zero_rows = _NO_ROWS
        if metric.geometry is Geometry.COSINE:
            self._zero_rows = np.flatnonzero(~space.points.any(axis=1)).astype(np.int32)
        first_target = query_count or 0
        # With two rows kept, the last is a leaf of the spanning tree, as its duplicates are.
        surplus_rows, representatives = find_surplus_duplicates(
            _select_rows(space, slice(first_target, None)), max(k, 2), settings.n_jobs
        )
        is_nonzero = np.isin(surplus_rows + first_target, self._zero_rows, invert=True)
        self._surplus_rows = surplus_rows[is_nonzero] + first_target
        self._representatives = representatives[is_nonzero] + first_target

        # The row of each indexed point, or None if all are indexed.
        self._rows: Array | None = None
        if len(self._zero_rows) or len(self._surplus_rows):
            is_indexed = np.ones(len(points), bool)
            is_indexed[self._zero_rows] = is_indexed[self._surplus_rows] = False
            self._rows = np.flatnonzero(is_indexed).astype(np.int32)
            space = _select_rows(space, self._rows)
        self._space = space

    def compute_kth_distances(self) -> Array:
        """Each row's distance to its k-th nearest row."""
        no_distances = np.zeros(len(self._space.points))
        if self._k == 1 or len(no_distances) == 0:
            return self._expand_core_distances(no_distances)
        return self._expand_core_distances(self._run_on_index(self._compute_core_distances))

    def find_neighbours(self) -> Neighbours:
        """The k nearest targets of each query. Targets are numbered from 0."""
        rows, first_target = self._rows, self._query_count or 0
        query_count = self._query_count or self._row_count
        indexed_first_target = (
            first_target if rows is None else int(rows.searchsorted(first_target))
        )
        query_rows = slice(None) if rows is None else rows[: rows.searchsorted(query_count)]
        k = min(self._k, len(self._space.points) - indexed_first_target)

        def query_index(index: NearestIndex, _: Any) -> Neighbours:
            self._monitor.begin_phase("nearest neighbours")
            return index.find_neighbours(k, indexed_first_target or None)

        if rows is None:
            result = self._run_on_index(query_index)
        else:
            shape = query_count, self._k
            result = Neighbours(np.full(shape, np.inf), np.full(shape, self._row_count, np.int32))
            if k and rows[0] < query_count:
                found = self._run_on_index(query_index)
                result.distances[query_rows, :k] = found.distances
                result.rows[query_rows, :k] = rows[found.rows]
            if self._query_count is None:
                for array in result:
                    array[self._surplus_rows] = array[self._representatives]
            if len(self._zero_rows):
                result = zero_rows.add_neighbours(result, self._zero_rows, first_target)
        if first_target:
            result.rows[:] -= first_target
        return result

    def build_tree(self, alpha: float) -> tuple[WeightedEdges, Array]:
        """The sorted edges of the spanning tree, and the core distances."""

        def compute_tree_edges(index: NearestIndex, xp: Any) -> tuple[WeightedEdges, Array]:
            core_distances = self._compute_core_distances(index, xp)
            self._monitor.begin_phase("spanning tree")
            return index.find_tree_edges(core_distances, alpha), core_distances

        edges, core_distances = WeightedEdges(_NO_ROWS, _NO_ROWS, np.empty(0)), np.empty(0)
        if len(self._space.points):
            edges, core_distances = self._run_on_index(compute_tree_edges)
        core_distances = self._expand_core_distances(core_distances)
        if (rows := self._rows) is not None:
            edges = WeightedEdges(rows[edges.first_rows], rows[edges.second_rows], edges.weights)
        if len(self._surplus_rows):
            edges = self._attach_surplus_rows(edges)
        if len(self._zero_rows):
            edges = zero_rows.add_tree_edges(edges, self._zero_rows, core_distances, alpha)
        return edges, core_distances

    def _run_on_index[Result](self, run_query: Callable[[NearestIndex, Any], Result]) -> Result:
        space, settings = self._space, self._settings
        conversion = build_eps_conversion(settings.metric)

        def run_job(backend: Backend) -> Result:
            index = backend.build_nearest_index(space, conversion, self._monitor.report_progress)
            return run_query(index, backend.xp)

        result, self.device = run_on_selected_device(
            run_job, space, device=settings.device, n_jobs=settings.n_jobs
        )
        return result

    def _compute_core_distances(self, index: NearestIndex, xp: Any) -> Array:
        """By indexed point, on the device of `index`."""
        point_count = len(self._space.points)

        def compute_kth_distances(k: int) -> Array:
            if 1 < k <= point_count:
                return index.compute_kth_distances(k)
            return xp.full(point_count, 0.0 if k <= 1 else np.inf)

        self._monitor.begin_phase("core distances")
        distances = compute_kth_distances(self._k)
        if len(self._zero_rows) and bool((distances > 1).any()):
            # From distance 1 on, the zero rows are neighbours too.
            remaining_distances = compute_kth_distances(self._k - len(self._zero_rows))
            distances = xp.minimum(distances, xp.maximum(remaining_distances, 1.0))
        return distances

    def _expand_core_distances(self, indexed_distances: Array) -> Array:
        if self._rows is None:
            return indexed_distances
        distances = np.zeros(self._row_count)
        distances[self._rows], distances[self._zero_rows] = indexed_distances, self._k > 1
        return distances

    def _attach_surplus_rows(self, edges: WeightedEdges) -> WeightedEdges:
        """Each joins the row that its representative joins, by an edge of weight 0."""
        zero_count = int(edges.weights.searchsorted(0.0, "right"))
        first_rows, second_rows = edges.first_rows[:zero_count], edges.second_rows[:zero_count]
        joined_rows = np.empty(self._row_count, np.int32)
        joined_rows[second_rows] = first_rows
        row_pairs = np.r_[first_rows, joined_rows[self._representatives]].astype(np.int64) << 32
        row_pairs |= np.r_[second_rows, self._surplus_rows]
        row_pairs.sort()
        return WeightedEdges(
            np.r_[(row_pairs >> 32).astype(np.int32), edges.first_rows[zero_count:]],
            np.r_[row_pairs.astype(np.int32), edges.second_rows[zero_count:]],
            np.r_[np.zeros(len(self._surplus_rows)), edges.weights],
        )


def _select_rows(space: Space, rows: Any) -> Space:
    points = space.points[rows] if isinstance(rows, slice) else space.points.take(rows, axis=0)
    return space._replace(
        points=points, lengths=None if space.lengths is None else space.lengths[rows]
    )
