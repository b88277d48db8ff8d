"""The path from validated points to labels, shared by the function, the estimator and the CLI."""

from typing import Any, NamedTuple

import numpy as np

from dbscan_gpu.arrays.groups import check_groups
from dbscan_gpu.arrays.time_windows import build_time_window
from dbscan_gpu.arrays.times import check_times
from dbscan_gpu.arrays.weights import build_density, check_weights
from dbscan_gpu.parameters import Settings
from dbscan_gpu.runtime.dispatch import find_true_indices
from dbscan_gpu.runtime.progress import PhaseMonitor
from dbscan_gpu.search.execution import run_fit
from dbscan_gpu.search.selection import QueryKind, select_search
from dbscan_gpu_kernels.common.arrays import get_array_module
from dbscan_gpu_kernels.common.phases import run_phases
from dbscan_gpu_kernels.contract import NOISE, Array, Density, Labelling, TimeWindow

_MAX_INT64 = 2**63 - 1


class RemovedCounts(NamedTuple):
    """The numbers of clusters that `min_cluster_size` and `max_cluster_size` turned into noise."""

    too_small: int = 0
    too_large: int = 0


class FitResult(NamedTuple):
    """The result of `fit_points`."""

    core_rows: Array
    labels: Array
    device: str
    # Each row's cluster before the size limits dropped any; `labels` itself if they dropped none.
    clusters: Array
    # The label of each of those clusters, then NOISE so that index -1 keeps it; None for no change.
    renumbering: Array | None
    removed_counts: RemovedCounts


def fit_points(
    points: Array,
    settings: Settings,
    sample_weight: Any = None,
    groups: Any = None,
    times: Any = None,
) -> FitResult:
    """Cluster the `points` that `check_points` returned."""
    row_count = points.shape[0]
    density = build_density(
        check_weights(sample_weight, row_count), settings.min_samples, row_count
    )
    group_codes = check_groups(groups, row_count)
    window = build_time_window(check_times(times, row_count), settings.time_eps, settings.n_jobs)
    if row_count == 0:
        labelling, device = Labelling(np.empty(0, np.int64), np.empty(0, bool)), "cpu"
    else:
        labelling, device = _label_points(points, settings, density, group_codes, window)

    clusters = labelling.labels
    renumbering, removed_counts = _compute_renumbering(clusters, settings)
    labels = clusters if renumbering is None else renumbering[clusters]
    core_rows = find_true_indices(labelling.is_core, device, settings.n_jobs)
    return FitResult(core_rows, labels, device, clusters, renumbering, removed_counts)


def _label_points(
    points: Array,
    settings: Settings,
    density: Density,
    group_codes: Array | None,
    time_window: TimeWindow | None,
) -> tuple[Labelling, str]:
    with PhaseMonitor(show_bar=settings.progress) as monitor:
        monitor.begin_phase("building the index")
        plan = select_search(
            points, settings, QueryKind.FIT, has_negative_weights=density.has_negative_weights
        )
        return run_fit(
            plan if time_window is None else plan._replace(time_window=time_window),
            lambda index, density, xp: run_phases(index, density, xp, monitor.begin_phase),
            density,
            group_codes,
            monitor.report_progress,
        )


def apply_size_limits(sizes: Array, settings: Settings) -> tuple[Array, RemovedCounts]:
    """Return whether the size limits keep each cluster, from its row count."""
    is_small = sizes < min(settings.min_cluster_size or 0, _MAX_INT64)
    is_large = sizes > min(settings.max_cluster_size or _MAX_INT64, _MAX_INT64)
    return ~(is_small | is_large), RemovedCounts(int(is_small.sum()), int(is_large.sum()))


def _compute_renumbering(clusters: Array, settings: Settings) -> tuple[Array | None, RemovedCounts]:
    """The `FitResult.renumbering` that turns clusters outside the size limits into noise."""
    if not (settings.min_cluster_size or settings.max_cluster_size) or len(clusters) == 0:
        return None, RemovedCounts()
    xp = get_array_module(clusters)
    is_kept, removed_counts = apply_size_limits(_count_cluster_rows(clusters), settings)
    if not any(removed_counts):
        return None, removed_counts
    renumbering = xp.full(len(is_kept) + 1, NOISE, dtype=np.int64)
    renumbering[:-1] = xp.where(is_kept, xp.cumsum(is_kept) - 1, NOISE)
    return renumbering, removed_counts


def _count_cluster_rows(clusters: Array) -> Array:
    xp = get_array_module(clusters)
    if xp is np:
        return np.bincount(clusters + 1)[1:]
    # CuPy's bincount keeps a histogram for each block, so its memory grows with the GPU's size.
    sorted_clusters = clusters.astype(np.int32)
    sorted_clusters.sort()
    cluster_numbers = xp.arange(int(sorted_clusters[-1]) + 2, dtype=np.int32)
    starts = xp.searchsorted(sorted_clusters, cluster_numbers)
    return starts[1:] - starts[:-1]
