"""The time of each feature, relative to a default fit of the same points."""

import io
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import dbscan_gpu
from bench import workloads
from bench.generators import Points, estimate_eps, normalise_rows
from bench.kernel_variants import find_new_variants
from bench.machine import run_in_new_process
from bench.markdown import TableRow
from bench.timing import time_call, time_interleaved_calls
from bench.workloads import EARTH_RADIUS_METRES, Workload
from dbscan_gpu import DBSCAN, dbscan

_DEFAULT_WORKLOADS = ["blobs-3d-2k-k20-m10", "blobs-3d-500k-k20-m10", "blobs-8d-30k-k20-m10"]


def run_features_study(workload_names: Sequence[str]) -> Iterator[TableRow]:
    """Time each feature on each workload."""
    for name in workload_names or _DEFAULT_WORKLOADS:
        calls = _build_feature_calls(workloads.load_workload(name))
        for feature, call in calls.items():
            try:
                durations = time_interleaved_calls(call, calls["default fit"])
            except Exception as error:
                yield {"workload": name, "feature": feature, "ms": f"failed ({error!r:.80})"}
            else:
                yield _build_row(name, feature, *durations)
    yield from _time_many_objects()


def _build_row(name: str, feature: str, seconds: float, baseline_seconds: float) -> TableRow:
    ratio = seconds / baseline_seconds
    return {"workload": name, "feature": feature, "ms": seconds * 1e3, "ratio": ratio}


def _build_feature_calls(workload: Workload) -> dict[str, Callable[[], object]]:
    points, eps, min_samples, _ = workload
    row_count, column_count = points.shape
    rng = np.random.default_rng(0)
    run_fit = partial(_build_fit(workload), metric="minkowski")
    create_model = partial(DBSCAN, eps, min_samples=min_samples, device="cpu")
    model = create_model().fit(points)
    extent = float(np.ptp(points))
    # For the other metrics, transform the points or eps to keep the neighbour count similar.
    translated_points = points + 3 * extent * np.eye(1, column_count)
    chord_length = estimate_eps(normalise_rows(translated_points), 20)
    latlon_points = (points[:, :2] - points[:, :2].mean(axis=0)) * (10 / extent)
    eps_radians = np.radians(estimate_eps(latlon_points, 20))
    eps_metres = eps_radians * EARTH_RADIUS_METRES
    column_scales = np.geomspace(1, 10, column_count)
    open_box = [*[extent] * (column_count - 1), None]
    calls: dict[str, Callable[[], object]] = {
        "default fit": run_fit,
        "estimator": lambda: create_model().fit(points),
        "float32": partial(run_fit, X=points.astype(np.float32)),
        "weights": partial(run_fit, sample_weight=rng.uniform(0.5, 1.5, row_count)),
        "negative weights": partial(run_fit, sample_weight=rng.uniform(-0.5, 2.5, row_count)),
        "sqeuclidean": partial(run_fit, eps=eps**2, metric="sqeuclidean"),
        "manhattan": partial(run_fit, eps=eps * 0.85 * column_count**0.5, metric="manhattan"),
        "chebyshev": partial(run_fit, eps=eps * 1.3 / column_count**0.4, metric="chebyshev"),
        "cosine": partial(run_fit, X=translated_points, eps=chord_length**2 / 2, metric="cosine"),
        "haversine": partial(
            run_fit, X=np.radians(latlon_points), eps=eps_radians, metric="haversine"
        ),
        "latlon": partial(run_fit, X=latlon_points, eps=eps_metres, metric="latlon"),
        "boxsize, one open axis": partial(run_fit, boxsize=open_box),
        "eps for each column": partial(run_fit, X=points * column_scales, eps=eps * column_scales),
        **{
            name: partial(run_fit, **each) for name, each in _build_time_arguments(workload).items()
        },
        "max_cluster_size": partial(run_fit, max_cluster_size=50),
        "min_cluster_size": lambda: create_model(min_cluster_size=50).fit(points),
        "predict all": partial(model.predict, points + rng.normal(0, eps / 10, points.shape)),
        "predict 100": partial(model.predict, points[:100]),
        "k_distances": lambda: dbscan_gpu.k_distances(points, min_samples),
        "suggest_eps": lambda: dbscan_gpu.suggest_eps(points, min_samples),
        "sweep of 10": lambda: dbscan_gpu.sweep(
            points, eps * np.linspace(0.5, 1.5, 10), min_samples=min_samples
        ),
        "summarize": lambda: dbscan_gpu.summarize(points, model.labels_),
        "summarize with geometry": partial(
            dbscan_gpu.summarize, points, model.labels_, geometry=True
        ),
        "plot to PNG": partial(_render_plot, points, model.labels_, "top"),
        "3-D plot to PNG": partial(_render_plot, points, model.labels_, "3d"),
    }
    # p=3 has no kernel and uses scikit-learn's neighbour search, which is slow on large inputs.
    if row_count <= 10_000:
        calls["minkowski, p=3"] = partial(run_fit, p=3)
    return calls


def _build_time_arguments(workload: Workload) -> dict[str, dict[str, Any]]:
    """Timestamps in whole seconds, with an eps that keeps the neighbour count similar."""
    points, eps, _, _ = workload
    rng, start = np.random.default_rng(0), np.datetime64("2024-01-01", "ns")
    second, window = np.timedelta64(1, "s"), 600
    # A scanner crosses eps in half a window, so time and position are correlated.
    scan_seconds = (points[:, 0] - points[:, 0].min()) * (window / 2 / eps)
    scan_seconds += rng.uniform(0, window, len(points))
    # The worst case: time is one more independent dimension, of which a window holds a tenth.
    random_seconds = rng.uniform(0, 20 * window, len(points))
    return {
        f"times, {name}": {
            "times": start + seconds.astype(np.int64) * second,
            "time_eps": window * second,
            "eps": eps * factor ** (1 / points.shape[1]),
        }
        for name, seconds, factor in (("scanned", scan_seconds, 1), ("random", random_seconds, 10))
    }


def _render_plot(points: Points, labels: Any, view: str) -> None:
    from dbscan_gpu import plot

    figure = Figure()
    plot.clusters(points, labels, figure, view=view)
    figure.savefig(io.BytesIO())


def _time_many_objects() -> Iterator[TableRow]:
    """Compare the object table of many small clusters against their fit."""
    rng = np.random.default_rng(0)
    objects = rng.permutation(np.repeat(np.arange(100_000), 20))
    for column_count in (2, 3):
        name = f"100,000 clusters of 20, {column_count}-D"
        points = rng.uniform(0, 10_000, (100_000, column_count))[objects]
        points += rng.normal(0, 0.1, points.shape)
        run_fit = partial(dbscan, points, 0.3, device="cpu")
        summarize = partial(dbscan_gpu.summarize, points, run_fit()[1])
        seconds, fit_seconds = time_interleaved_calls(summarize, run_fit)
        yield _build_row(name, "summarize", seconds, fit_seconds)
        seconds = time_call(partial(summarize, geometry=True))
        yield _build_row(name, "summarize with geometry", seconds, fit_seconds)


def _build_fit(workload: Workload) -> Callable[..., object]:
    """Return a fit of `workload` whose arguments can be replaced by keyword."""
    points, eps, min_samples, metric = workload
    return partial(dbscan, X=points, eps=eps, min_samples=min_samples, metric=metric, device="cpu")


_OUTLIER_WORKLOADS = [
    "blobs-3d-20k-k20-m10",
    "blobs-3d-1M-k20-m10",
    "tracks-2d-1M-k20-m10",
    "blobs-8d-100k-k20-m10",
]


def run_outlier_study(workload_names: Sequence[str]) -> Iterator[TableRow]:
    """Move one point far away, and list the kernels that the fit without it did not need."""
    for name in workload_names or _OUTLIER_WORKLOADS:
        for dtype_name, distance in product(("float64", "float32"), (1e9, 1e30)):
            yield run_in_new_process(_time_outlier, name, dtype_name, distance)


def _time_outlier(name: str, dtype_name: str, distance: float) -> TableRow:
    workload = workloads.load_workload(name)
    points = workload.points.astype(dtype_name)
    moved_points = points.copy()
    moved_points[len(points) // 3] = distance * workload.eps
    outlier_fit, plain_fit = (partial(_build_fit(workload), X=X) for X in (moved_points, points))
    plain_fit()
    new_variants = find_new_variants(outlier_fit)
    durations = time_interleaved_calls(outlier_fit, plain_fit)
    return {
        **_build_row(name, f"{dtype_name}, outlier at {distance:g} eps", *durations),
        "compiles": ", ".join(new_variants) or "nothing",
    }


_FRAME_WORKLOADS = [f"blobs-3d-{size}-k20-m10" for size in ("200", "2k", "20k", "200k")]
_GROUPED_ROW_COUNT = 1_000_000


def run_groups_study(workload_names: Sequence[str]) -> Iterator[TableRow]:
    """Time one fit with `groups`, relative to a loop over frames of a generated workload."""
    for name in workload_names or _FRAME_WORKLOADS:
        workload = workloads.load_workload(name)
        frame_count = max(2, _GROUPED_ROW_COUNT // len(workload.points))
        generator_name, shape = name.partition("-")[0], workload.points.shape
        frames = [
            workloads.generate_points(generator_name, *shape, seed) for seed in range(frame_count)
        ]
        run_fit, groups = _build_fit(workload), np.repeat(np.arange(frame_count), shape[0])
        durations = time_interleaved_calls(
            partial(run_fit, X=np.concatenate(frames), groups=groups),
            partial(_fit_frames, run_fit, frames),
            budget_seconds=3,
        )
        yield _build_row(name, f"groups / a loop, {frame_count:,} frames", *durations)


def _fit_frames(run_fit: Callable[..., object], frames: Sequence[Points]) -> list[object]:
    return [run_fit(X=frame) for frame in frames]


_PERIODIC_WORKLOADS = [
    "halos-3d-10k-k20-m5",
    "halos-3d-1M-k20-m5",
    "uniform-3d-1M-k3-m2",
    "blobs-3d-500k-k20-m10",
    "uniform-2d-1M-k5-m2",
]


def run_boxsize_study(workload_names: Sequence[str]) -> Iterator[TableRow]:
    """Time a fit in which every axis wraps at the points' extent."""
    for name in workload_names or _PERIODIC_WORKLOADS:
        workload = workloads.load_workload(name)
        points = workload.points - workload.points.min(axis=0)
        plain_fit = partial(_build_fit(workload), X=points)
        periodic_fit = partial(plain_fit, boxsize=np.nextafter(points.max(axis=0), np.inf))
        durations = time_interleaved_calls(periodic_fit, plain_fit, budget_seconds=3)
        yield _build_row(name, "boxsize", *durations)
