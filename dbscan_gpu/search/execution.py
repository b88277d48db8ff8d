"""Build the index of a `SearchPlan` on its device, and run kernels on it.

The edge backend is imported on use, since it loads SciPy.
"""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from dbscan_gpu.arrays.device_arrays import copy_to_host, map_arrays
from dbscan_gpu.metrics.spaces import build_space
from dbscan_gpu.metrics.spec import Geometry
from dbscan_gpu.runtime.dispatch import run_on_selected_device
from dbscan_gpu.search.selection import QueryKind, SearchMethod, SearchPlan
from dbscan_gpu_kernels.common.arrays import get_array_module
from dbscan_gpu_kernels.contract import NOISE, Array, Backend, Density, Index, ProgressCallback

logger = logging.getLogger(__name__)


def run_fit[Result: tuple[Array, ...]](
    plan: SearchPlan,
    run_phases: Callable[[Index, Density, Any], Result],
    density: Density,
    groups: Array | None = None,
    report_progress: ProgressCallback | None = None,
) -> tuple[Result, str]:
    """Return `run_phases(index, density, xp)`, where `plan.points` are, and the device's name."""
    if plan.method is SearchMethod.TREE:
        outcome = _run_on_tree(
            plan, lambda index, xp: run_phases(index, density, xp), groups, report_progress
        )
        if outcome is not None:
            return outcome

    from dbscan_gpu.search.edge_search import build_fit_search
    from dbscan_gpu_kernels.edges import EdgeIndex

    groups = copy_to_host(groups)
    search = build_fit_search(plan, groups)
    if plan.query_kind is QueryKind.PARTITION_FIT:
        # With a symmetric search, the first phase would already link all the cores.
        search = search._replace(is_symmetric=False)
    index = EdgeIndex(search, plan.points.shape[0], groups, plan.settings.n_jobs, report_progress)
    result = run_phases(index, density._replace(weights=copy_to_host(density.weights)), np)
    return map_arrays(get_array_module(plan.points).asarray, result), "cpu"


def run_prediction(
    plan: SearchPlan, query_count: int, target_rows: Array, target_clusters: Array
) -> Array:
    """For each query, the minimum cluster among the targets within eps, or NOISE.

    `target_rows` are the targets' rows in the fit, which are the columns of precomputed distances.
    """
    xp = get_array_module(plan.points)
    target_clusters = xp.asarray(target_clusters)
    if plan.target_indices is not None:
        target_clusters = target_clusters[plan.target_indices]

    if plan.method is SearchMethod.TREE:
        ids = xp.full(len(plan.points), NOISE, dtype=np.int32)
        ids[query_count:] = target_clusters
        cluster_count = int(ids.max()) + 1

        def attach_queries(index: Index, backend_xp: Any) -> tuple[Array]:
            numbers = backend_xp.arange(cluster_count, dtype=np.int32)
            labelling = index.attach_borders(backend_xp.asarray(ids)[index.rows], numbers)
            return (labelling.labels[:query_count].copy(),)

        if (outcome := _run_on_tree(plan, attach_queries)) is not None:
            (labels,), _ = outcome
            return labels

    from dbscan_gpu.search.edge_search import build_predict_search
    from dbscan_gpu_kernels.edges import find_min_clusters

    clusters = copy_to_host(target_clusters)
    if plan.settings.metric.geometry is Geometry.PRECOMPUTED:
        clusters = np.full(plan.points.shape[1], NOISE, np.int64)
        clusters[target_rows] = target_clusters
    if len(clusters) == 0:
        return xp.full(query_count, NOISE, dtype=np.int64)
    search = build_predict_search(plan, query_count, target_rows)
    return xp.asarray(find_min_clusters(search, query_count, clusters, plan.settings.n_jobs))


def _run_on_tree[Result: tuple[Array, ...]](
    plan: SearchPlan,
    run_kernels: Callable[[Index, Any], Result],
    groups: Array | None = None,
    report_progress: ProgressCallback | None = None,
) -> tuple[Result, str] | None:
    """`run_kernels(index, xp)` and the device's name; None if rounding may have changed it."""
    settings, n_jobs = plan.settings, plan.settings.n_jobs

    def run_at_eps(eps: float) -> tuple[Result, str]:
        space = build_space(
            plan.points,
            settings.metric,
            eps,
            boxsize=settings.boxsize,
            groups=groups,
            n_jobs=n_jobs,
            column_eps=settings.column_eps,
        )
        if plan.time_window is not None:
            space = space._replace(time_window=plan.time_window)

        def run_job(backend: Backend) -> Result:
            return run_kernels(backend.build_index(space, report_progress), backend.xp)

        return run_on_selected_device(run_job, space, device=settings.device, n_jobs=n_jobs)

    if plan.rounding is None:
        return run_at_eps(settings.eps)
    (lower_result, device), (upper_result, _) = map(run_at_eps, plan.rounding.eps_bounds)
    pairs = zip(lower_result, upper_result, strict=True)
    if all(lower.shape == upper.shape and bool((lower == upper).all()) for lower, upper in pairs):
        return lower_result, device
    logger.debug("search: %s, since the two bounds of eps disagree", SearchMethod.EDGES.value)
    return None
