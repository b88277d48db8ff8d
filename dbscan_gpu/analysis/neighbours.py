"""Each point's distance to its k-th nearest neighbour."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dbscan_gpu.analysis.arguments import check_dense_points, check_k_distance_metric
from dbscan_gpu.arrays.scalars import check_count
from dbscan_gpu.metrics.spec import MAX_EPS
from dbscan_gpu.parameters import check_settings
from dbscan_gpu.runtime.progress import PhaseMonitor
from dbscan_gpu.search.nearest import compute_k_distances


def k_distances(
    X: Any,
    k: int,
    *,
    metric: str = "euclidean",
    boxsize: ArrayLike | None = None,
    n_jobs: int | None = None,
    device: str = "auto",
) -> NDArray[np.float64]:
    """Each point's distance to its k-th nearest point, itself counted as the first.

    The distances use the arithmetic of a fit: with ``min_samples=k``, a point is core if and only
    if its distance is at most eps.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The points.
    k : int
        The neighbour's rank, which corresponds to `min_samples`.
    metric : str, default="euclidean"
        One of euclidean, sqeuclidean, manhattan, chebyshev, cosine, haversine and latlon.
    boxsize, n_jobs, device
        As in `DBSCAN`.

    Returns
    -------
    ndarray of shape (n_samples,)
        The distances in row order, in the units of eps; infinite if there are fewer than k points.
        They are the same on every device, and are returned on the host.

    Examples
    --------
    >>> from dbscan_gpu import k_distances
    >>> k_distances([[0], [1], [3], [7]], 2)
    array([1., 1., 2., 4.])
    """
    k = check_count("k", k)
    settings = check_settings(MAX_EPS, metric=metric, boxsize=boxsize, n_jobs=n_jobs, device=device)
    check_k_distance_metric(settings)
    points = check_dense_points(X, settings.metric)
    with PhaseMonitor() as monitor:
        return compute_k_distances(points, settings, k, monitor=monitor)
