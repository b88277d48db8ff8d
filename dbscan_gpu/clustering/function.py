"""DBSCAN as a function."""

from datetime import timedelta
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dbscan_gpu.arrays.validation import check_points
from dbscan_gpu.clustering.fitting import fit_points
from dbscan_gpu.clustering.placement import run_on_input_device
from dbscan_gpu.metrics.spec import Metric
from dbscan_gpu.parameters import Settings, check_settings
from dbscan_gpu_kernels.contract import Array


def dbscan(
    X: Any,
    eps: float | ArrayLike = 0.5,
    *,
    min_samples: int = 5,
    metric: Metric = "minkowski",
    metric_params: dict[str, Any] | None = None,
    algorithm: str = "auto",
    leaf_size: int = 30,
    p: float | None = 2,
    sample_weight: ArrayLike | None = None,
    n_jobs: int | None = None,
    device: str = "auto",
    min_cluster_size: int | None = None,
    boxsize: ArrayLike | None = None,
    progress: bool = False,
    groups: ArrayLike | None = None,
    times: ArrayLike | None = None,
    time_eps: float | timedelta | np.timedelta64 | None = None,
    max_cluster_size: int | None = None,
) -> tuple[Array, Array]:
    """Cluster points by density.

    The labels are those of `DBSCAN`. Unlike the estimator, this function keeps no copy of the core
    points, and imports scikit-learn only for metrics without a kernel.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The points, or with ``metric="precomputed"`` their distances. It may have no rows.
    eps, min_samples, metric, metric_params, algorithm, leaf_size, p
        As in `DBSCAN`. The default metric, Minkowski with ``p=2``, is the Euclidean one.
    n_jobs, device, min_cluster_size, boxsize, progress, time_eps, max_cluster_size
        As in `DBSCAN`.
    sample_weight, groups, times
        As in `DBSCAN.fit`.

    Returns
    -------
    core_sample_indices : array of shape (n_core_samples,)
        The rows of the core points, in order.
    labels : array of shape (n_samples,)
        Each row's cluster, or -1 for noise.

    Examples
    --------
    >>> from dbscan_gpu import dbscan
    >>> cores, labels = dbscan([[0, 0], [0, 1], [0, 2], [9, 9]], eps=1, min_samples=3)
    >>> cores
    array([1])
    >>> labels
    array([ 0,  0,  0, -1])
    """
    settings = check_settings(
        eps,
        min_samples=min_samples,
        metric=metric,
        metric_params=metric_params,
        algorithm=algorithm,
        leaf_size=leaf_size,
        p=p,
        n_jobs=n_jobs,
        device=device,
        min_cluster_size=min_cluster_size,
        boxsize=boxsize,
        progress=progress,
        max_cluster_size=max_cluster_size,
        time_eps=time_eps,
    )
    return run_on_input_device(_cluster_array, X, settings, sample_weight, groups, times)


def _cluster_array(
    X: Any, settings: Settings, sample_weight: Any, groups: Any, times: Any
) -> tuple[Array, Array]:
    fit = fit_points(check_points(X), settings, sample_weight, groups, times)
    return fit.core_rows, fit.labels
