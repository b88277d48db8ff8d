"""Label new points as a fit labels its border points."""

import numpy as np

from dbscan_gpu.arrays.device_arrays import copy_to_host
from dbscan_gpu.arrays.integer_columns import concatenate_points
from dbscan_gpu.arrays.time_windows import build_time_window
from dbscan_gpu.parameters import Settings
from dbscan_gpu.runtime.progress import PhaseMonitor
from dbscan_gpu.search.execution import run_prediction
from dbscan_gpu.search.selection import QueryKind, select_search
from dbscan_gpu_kernels.common.arrays import get_array_module, is_sparse
from dbscan_gpu_kernels.contract import NOISE, Array


def predict_clusters(
    points: Array,
    core_points: Array,
    core_rows: Array,
    core_clusters: Array,
    settings: Settings,
    times: Array | None = None,
) -> Array:
    """For each validated point, the minimum cluster among `core_points` within eps, or NOISE.

    `times` are on the host: those of `points`, then those of `core_points`.
    """
    with PhaseMonitor() as monitor:
        monitor.begin_phase("predicting")
        plan = select_search(points, settings, QueryKind.PREDICT, targets=core_points)
        query_count = points.shape[0]
        if times is not None and plan.target_indices is not None:
            target_rows = query_count + copy_to_host(plan.target_indices)
            times = np.concatenate([times[:query_count], times[target_rows]])
        window = build_time_window(times, settings.time_eps, settings.n_jobs)
        plan = plan._replace(time_window=window)
        return run_prediction(plan, query_count, core_rows, core_clusters)


def restore_core_clusters(
    clusters: Array, points: Array, core_points: Array, core_rows: Array, core_clusters: Array
) -> None:
    """If `points` are the fitted ones, set `clusters` of each core point to its fitted cluster.

    In a fit a point is its own neighbour, even where its metric says otherwise: a zero row under
    cosine, or a matrix without its diagonal. Only its row index identifies such a core point.
    """
    xp = get_array_module(clusters)
    core_rows = xp.asarray(core_rows)
    if not bool((clusters[core_rows] == NOISE).any()):
        return
    candidates = points[core_rows]
    if is_sparse(points) != is_sparse(core_points):
        candidates, core_points = (
            array.toarray() if is_sparse(array) else array for array in (candidates, core_points)
        )
    if not is_sparse(core_points):
        # Concatenation finds a common dtype that rounds neither array.
        combined = concatenate_points(candidates, xp.asarray(core_points))
        candidates, core_points = combined[: len(core_points)], combined[len(core_points) :]
    if not (candidates != core_points).sum():
        clusters[core_rows] = xp.asarray(core_clusters)
