"""Compile the kernels ahead of their first use, by clustering inputs that select each variant."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu.analysis.neighbours import k_distances
from dbscan_gpu.errors import DeviceError
from dbscan_gpu.estimator import DBSCAN
from dbscan_gpu.hdbscan_estimator import HDBSCAN
from dbscan_gpu.metrics.registry import check_has_norm, resolve_metric
from dbscan_gpu.metrics.spec import Geometry, MetricSpec
from dbscan_gpu.runtime.dispatch import resolve_device, warn_of_fallback

# Up to 8 columns have variants of their own. The last count is projected or quantised.
COLUMN_COUNTS = (*range(1, 10), 64)
# Enough rows for a projection and for quantisation; and for every step to run on several threads.
ROW_COUNT, PARALLEL_ROW_COUNT = 2**11, 2**19
# The dtype, and the size of a cluster relative to the extent. The last needs a float64 tree.
PRECISIONS = (("float32", 1e-1), ("float64", 1e-1), ("float64", 1e-9))
MIN_SAMPLES, LARGE_K = 5, 300


def compile_kernels(metrics: Iterable[str] | str = ("euclidean",), device: str = "auto") -> None:
    """Compile the kernels now, so that a service's first request does not.

    The kernels are loaded into this process and cached on disk for later ones. They cover `DBSCAN`,
    `dbscan`, `HDBSCAN`, their predictions and `k_distances`, on dense float32 and float64 input of
    any shape and range, with any `n_jobs`, `sample_weight` and `groups`.

    `boxsize`, `times` and one `eps` for each column select further variants. Sparse input,
    `sweep`, `suggest_eps`, `summarize` and Dask have further kernels. These still compile on first
    use: to prepare one, run it on typical data.

    Parameters
    ----------
    metrics : str or iterable of str, default=("euclidean",)
        Any of euclidean, sqeuclidean, manhattan, chebyshev, cosine, haversine and latlon.
    device : str, default="auto"
        As in `DBSCAN`. "auto" compiles for the CPU and, if one is usable, for the current GPU.

    Examples
    --------
    >>> from dbscan_gpu import compile_kernels
    >>> compile_kernels(["latlon"], device="cpu")
    """
    is_collection = isinstance(metrics, Iterable) and not isinstance(metrics, str)
    specs = [resolve_metric(metric) for metric in (metrics if is_collection else [metrics])]
    for spec in specs:
        check_has_norm(spec, "for compile_kernels")
    if (device := resolve_device(device)) != "auto":
        return _run_searches(specs, device)
    _run_searches(specs, "cpu")
    try:
        _run_searches(specs, "cuda")
    except DeviceError as error:
        warn_of_fallback(error)


def _run_searches(specs: list[MetricSpec], device: str) -> None:
    for spec in specs:
        options: dict[str, Any] = {"metric": spec.name, "device": device, "n_jobs": 2}
        column_counts = (2,) if spec.geometry is Geometry.SPHERE else COLUMN_COUNTS
        for column_count, precision in product(column_counts, PRECISIONS):
            points = _generate_points(ROW_COUNT, column_count, *precision)
            queries, row_indices = points[:16], np.arange(ROW_COUNT)
            model = _fit_dbscan(points, options)
            model.predict(queries)
            model.fit(points, sample_weight=row_indices % 3, groups=row_indices % 2)
            hierarchy = HDBSCAN(MIN_SAMPLES, **options).fit(points)
            hierarchy.predict(queries)
        if spec.geometry is Geometry.SPHERE:
            # Groups can add a fourth axis, whose border search only a prediction is sure to run.
            points_4d = _generate_points(ROW_COUNT, 4, *PRECISIONS[0])
            model = DBSCAN(0.02, min_samples=1, device=device)
            model.fit(points_4d, sample_weight=row_indices % 3).fit(points_4d).predict(points_4d)
        hierarchy.dbscan_clustering(1.0)
        k_distances(points[:LARGE_K], LARGE_K, **options)
        _fit_dbscan(_generate_points(PARALLEL_ROW_COUNT, 2, *PRECISIONS[0]), options)


def _fit_dbscan(points: NDArray[np.floating], options: dict[str, Any]) -> DBSCAN:
    # Under cosine, the distances within one column are all 0.
    eps = float(np.median(k_distances(points[:ROW_COUNT], MIN_SAMPLES, **options))) or 1e-18
    return DBSCAN(eps, min_samples=MIN_SAMPLES, **options).fit(points)


def _generate_points(
    row_count: int, column_count: int, dtype_name: str, spread: float
) -> NDArray[np.floating]:
    """Return points in 8 clusters, of rank at most 4, whose coordinates are valid angles."""
    rng = np.random.default_rng(0)
    centres = rng.uniform(-1, 1, (8, 4))[rng.integers(8, size=row_count)]
    coordinates = centres + rng.uniform(-spread, spread, centres.shape)
    return (coordinates @ rng.uniform(-0.25, 0.25, (4, column_count))).astype(dtype_name)
