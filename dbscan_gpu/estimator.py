"""DBSCAN as a scikit-learn estimator."""

import inspect
from datetime import timedelta
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from dbscan_gpu.clustering.model import fit_model, predict_labels
from dbscan_gpu.clustering.pickling import export_state, import_state
from dbscan_gpu.clustering.placement import run_on_input_device
from dbscan_gpu.errors import InputError
from dbscan_gpu.metrics.registry import get_metric_spec
from dbscan_gpu.metrics.spec import Geometry, Metric
from dbscan_gpu.parameters import Settings, check_settings
from dbscan_gpu_kernels.contract import Array

# Of the pickled state. Version 1 has no such field, and lacks times and max_cluster_size.
STATE_VERSION = 2

_PARAMETER_NAMES = tuple(inspect.signature(check_settings).parameters)


class DBSCAN(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Exact DBSCAN, with the labels of `sklearn.cluster.DBSCAN`.

    Parameters
    ----------
    eps : float or array-like of shape (n_features,), default=0.5
        Points at most this far apart are neighbours. From 1e-150 to 1e150. With one value for each
        column, each difference is divided by its column's, and the distance is compared with 1.
    min_samples : int, default=5
        A point is core when it has this many neighbours, itself included, or when their weights
        sum to this much.
    metric : str or callable, default="euclidean"
        "euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski" with `p` of 1, 2 or
        infinity, "cosine", "haversine" (latitude, longitude and eps in radians) and "latlon"
        (degrees, and eps in metres) have kernels on every device. "precomputed", scikit-learn's
        other names, callables and high-dimensional sparse points run on the CPU.
    metric_params : dict, default=None
        Keyword arguments for the metric.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
        Used only with a callable metric. "ball_tree" is faster, but requires symmetry and the
        triangle inequality. Every other value calls the metric on all pairs.
    leaf_size : int, default=30
        The leaf size of the ball tree for callables, "mahalanobis" and "canberra".
    p : float, default=None
        The power of the Minkowski metric; None means 2.
    n_jobs : int, default=None
        CPU threads. None and -1 mean every core that this process may use, -2 all but one.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        "auto" uses a GPU if one works and is faster. "cuda" never falls back to the CPU.
        A `torch.device` is accepted too.
    min_cluster_size : int, default=None
        Clusters of fewer rows, border points included, become noise.
    boxsize : float or array-like of shape (n_features,), default=None
        The side lengths of a periodic box. Coordinates outside it wrap. A column whose length is
        infinite or None does not wrap.
    progress : bool, default=False
        Show a progress bar on stderr.
    time_eps : float or timedelta, default=None
        With `times`, neighbours are also at most this far apart in time, as in ST-DBSCAN.
        Timestamps need a timedelta.
    max_cluster_size : int, default=None
        Clusters of more rows, border points included, become noise.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        Each row's cluster, numbered in the order of their lowest core rows, or -1 for noise.
    core_sample_indices_ : array of shape (n_core_samples,)
        The rows of the core points, in order.
    components_ : array of shape (n_core_samples, n_features)
        A copy of those rows.
    device_ : str
        Where the fit ran: "cpu" or "cuda:N".
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X was a data frame whose names are all text.

    References
    ----------
    Birant and Kut, "ST-DBSCAN: An algorithm for clustering spatial-temporal data", Data & Knowledge
    Engineering 60(1), 2007.

    Examples
    --------
    >>> from dbscan_gpu import DBSCAN
    >>> model = DBSCAN(eps=1, min_samples=2).fit([[0, 0], [0, 1], [5, 5], [5, 6], [9, 0]])
    >>> model.labels_
    array([ 0,  0,  1,  1, -1])
    >>> model.predict([[5.5, 5.5], [3, 3]])
    array([ 1, -1])
    """

    # A routed search gives `groups` to its splitter; `fit` must not request them by default.
    __metadata_request__fit: ClassVar = {"groups": False}
    # Equivalent to AutoRequestMixin; the scikit-learn of some GPU images lacks that class.
    _auto_request_sample_weight = True

    def __init__(
        self,
        eps: float | ArrayLike = 0.5,
        *,
        min_samples: int = 5,
        metric: Metric = "euclidean",
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
        device: str = "auto",
        min_cluster_size: int | None = None,
        boxsize: ArrayLike | None = None,
        progress: bool = False,
        time_eps: float | timedelta | np.timedelta64 | None = None,
        max_cluster_size: int | None = None,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.n_jobs = n_jobs
        self.device = device
        self.min_cluster_size = min_cluster_size
        self.boxsize = boxsize
        self.progress = progress
        self.time_eps = time_eps
        self.max_cluster_size = max_cluster_size

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        """Cluster the points.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The points, or with ``metric="precomputed"`` their (n_samples, n_samples) distances.
            A CuPy, PyTorch or JAX array on a GPU stays there, and the results are of its type.
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            How much each point counts towards `min_samples`. Weights may be negative.
        groups : array-like of shape (n_samples,), default=None
            Numbers or text. Points of different groups are never neighbours.
        times : array-like of shape (n_samples,), default=None
            For `time_eps`: numbers, datetime64, or a pandas, Polars or Arrow timestamp column.

        Returns
        -------
        self : DBSCAN
        """
        settings = self._validate_settings()
        model = run_on_input_device(fit_model, X, settings, sample_weight, groups, times)
        # Records the column count and names. An `X` without a shape has no names.
        validate_data(self, X if hasattr(X, "shape") else model.core_points, skip_check_array=True)
        self.core_sample_indices_, self.components_ = model.core_rows, model.core_points
        self.labels_, self.device_ = model.labels, model.device
        self._core_clusters, self._renumbering = model.core_clusters, model.renumbering
        self._grouped, self._core_times = groups is not None, model.core_times
        return self

    def fit_predict(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Array:
        """Cluster the points as `fit` does, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight, groups=groups, times=times).labels_

    def predict(self, X: Any, times: ArrayLike | None = None) -> Array:
        """Label new points as the fit labels a point that is not core.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            The new points, or with ``metric="precomputed"`` their distances to the fitted ones.
        times : array-like of shape (n_queries,), default=None
            Their times, if the fit had `times`.

        Returns
        -------
        labels : array of shape (n_queries,)
            The lowest cluster that has a core point within `eps`, or -1 if there is none.
        """
        check_is_fitted(self)
        if self._grouped:
            message = "predict cannot follow a fit with groups: new points have no group"
            raise InputError(message, "groups")
        settings = self._validate_settings()
        # Compares only the column names; `predict_labels` compares the count, once X is an array.
        validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)
        cores = self.components_, self.core_sample_indices_, self._core_clusters
        fit = *cores, self._renumbering, self.labels_.shape[0], self._core_times
        return run_on_input_device(predict_labels, X, settings, *fit, times)

    def __getstate__(self) -> dict[str, Any]:
        return export_state(super().__getstate__(), STATE_VERSION)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state, version = import_state(state, "DBSCAN", STATE_VERSION)
        if version == 1:
            state.update(time_eps=None, max_cluster_size=None, _core_times=None)
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        is_precomputed = get_metric_spec(self.metric).geometry is Geometry.PRECOMPUTED
        tags.input_tags.pairwise = tags.input_tags.positive_only = is_precomputed
        return tags

    def _validate_settings(self) -> Settings:
        # `get_params` inspects the signature, which takes longer than a small fit.
        return check_settings(**{name: getattr(self, name) for name in _PARAMETER_NAMES})
