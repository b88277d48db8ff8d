"""HDBSCAN as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from dbscan_gpu.analysis.centres import compute_centroids, compute_medoids
from dbscan_gpu.arrays.device_arrays import convert_to_input_type, copy_to_host
from dbscan_gpu.arrays.scalars import check_count
from dbscan_gpu.clustering.hdbscan.model import (
    PredictionData,
    cut_spanning_tree,
    fit_model,
    predict_labels,
)
from dbscan_gpu.clustering.hdbscan.parameters import (
    HierarchySettings,
    check_boolean,
    check_choice,
    check_distance,
    check_hierarchy_settings,
    check_tree_algorithm,
)
from dbscan_gpu.clustering.pickling import export_state, import_state
from dbscan_gpu.clustering.placement import run_on_input_device
from dbscan_gpu.errors import InputError
from dbscan_gpu.metrics.registry import get_metric_spec
from dbscan_gpu.metrics.spec import MAX_EPS, Geometry, Metric
from dbscan_gpu.parameters import Settings, check_settings
from dbscan_gpu_kernels.contract import NOISE, Array

# Of the pickled state.
STATE_VERSION = 1


class HDBSCAN(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Exact HDBSCAN, with the parameters of `sklearn.cluster.HDBSCAN`.

    It takes the most stable clusters among those of every eps, so their densities may differ.
    Unlike scikit-learn, it removes edges of equal weight together, so that the partition does not
    depend on the order of the rows.

    Parameters
    ----------
    min_cluster_size : int, default=5
        The minimum number of rows in a cluster; at least 2.
    min_samples : int, default=None
        A point's core distance is that to its `min_samples`-th nearest point, itself included.
        None means `min_cluster_size`.
    cluster_selection_epsilon : float, default=0.0
        Clusters that split at a smaller distance stay merged.
    max_cluster_size : int, default=None
        "eom" selects no larger cluster, unless `cluster_selection_epsilon` merges one.
    metric, metric_params
        As in `DBSCAN`. Metrics without a kernel compare all pairs. Minkowski's `p` goes in
        `metric_params`, as does `max_distance`: the distance that connects the components of a
        sparse precomputed matrix.
    alpha : float, default=1.0
        Distances, but not core distances, are divided by it.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        Validated as in scikit-learn. It changes neither the search nor the result.
    leaf_size : int, default=40
        Unused.
    n_jobs : int, default=None
        As in `DBSCAN`: None means every core.
    cluster_selection_method : {"eom", "leaf"}, default="eom"
        Select the clusters of greatest total stability (excess of mass), or those that never split.
    allow_single_cluster : bool, default=False
        Whether the root of the hierarchy may be selected.
    store_centers : {"centroid", "medoid", "both"}, default=None
        Which of `centroids_` and `medoids_` to compute.
    copy : bool, default=True
        Whether `predict` uses a copy of X rather than a reference. X is never modified.
    device, boxsize, progress
        As in `DBSCAN`.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        Each row's cluster, numbered in the order of their lowest rows; -1 for noise, -2 for a row
        that holds infinity, and -3 for one that holds NaN.
    probabilities_ : array of shape (n_samples,)
        The strength of each row's membership, from 0 to 1; NaN for label -3.
    minimum_spanning_tree_ : array of shape (n_finite_samples - 1, 3)
        Each edge's two rows and its mutual reachability distance, in ascending order.
    centroids_ : array of shape (n_clusters, n_features)
        Each cluster's mean, weighted by `probabilities_`.
    medoids_ : array of shape (n_clusters, n_features)
        Each cluster's row with the least weighted sum of distances to the others.
    device_, n_features_in_, feature_names_in_
        As in `DBSCAN`.

    References
    ----------
    Campello, Moulavi and Sander, "Density-Based Clustering Based on Hierarchical Density
    Estimates", PAKDD 2013.

    Examples
    --------
    >>> from dbscan_gpu import HDBSCAN
    >>> model = HDBSCAN(3, min_samples=1).fit([[0], [1], [2], [5], [8], [9], [10]])
    >>> model.labels_
    array([ 0,  0,  0, -1,  1,  1,  1])
    >>> model.predict([[2.5], [20]])
    array([ 0, -1])
    """

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: Metric = "euclidean",
        metric_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool = True,
        *,
        device: str = "auto",
        boxsize: ArrayLike | None = None,
        progress: bool = False,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.alpha = alpha
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.cluster_selection_method = cluster_selection_method
        self.allow_single_cluster = allow_single_cluster
        self.store_centers = store_centers
        self.copy = copy
        self.device = device
        self.boxsize = boxsize
        self.progress = progress

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the points.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The points, or with ``metric="precomputed"`` their (n_samples, n_samples) distances.
            For a CuPy, PyTorch or JAX array on a GPU, the results are of its type.
        y : ignored

        Returns
        -------
        self : HDBSCAN
        """
        settings, hierarchy = self._validate_settings()
        check_tree_algorithm(self.algorithm, self.metric, X)
        check_choice("store_centers", self.store_centers, (None, "centroid", "medoid", "both"))
        if self.store_centers and settings.metric.geometry is Geometry.PRECOMPUTED:
            message = "Cannot store centers when using a precomputed distance matrix."
            raise InputError(f"{message} Set store_centers=None", "X")
        copy = check_boolean("copy", self.copy)
        model = run_on_input_device(fit_model, X, settings, hierarchy, copy)

        # Records the column count and names. An `X` without a shape has no names.
        shape = (len(model.labels), model.column_count)
        described = X if hasattr(X, "shape") else np.broadcast_to(0.0, shape)
        validate_data(self, described, skip_check_array=True)
        self.labels_, self.probabilities_ = model.labels, model.probabilities
        self.minimum_spanning_tree_, self.device_ = model.minimum_spanning_tree, model.device
        self._prediction_data = model.prediction_data
        self._store_centres(settings)
        return self

    def predict(self, X: Any) -> Array:
        """Label new points without changing the hierarchy, as `hdbscan.approximate_predict` does.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            The new points, or with ``metric="precomputed"`` their distances to the fitted ones.

        Returns
        -------
        labels : array of shape (n_queries,)
            The label of the neighbour at the least mutual reachability distance, if its cluster
            exists at that distance; otherwise -1. A fitted point gets its fitted label; a sparse
            precomputed row must store its zero distance to itself for that.
        """
        check_is_fitted(self)
        settings, hierarchy = self._validate_settings()
        # Compares only the column names; `predict_labels` compares the count, once X is an array.
        validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)
        return run_on_input_device(
            predict_labels, X, settings, hierarchy.alpha, self.n_features_in_, self._prediction_data
        )

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Array:
        """Label the fitted points as DBSCAN does, but with border points as noise (DBSCAN*).

        Parameters
        ----------
        cut_distance : float
            Points are linked at a mutual reachability distance strictly below this one.
        min_cluster_size : int, default=5
            Clusters of fewer rows become noise.

        Returns
        -------
        labels : array of shape (n_samples,)
            Numbered as `labels_` is.
        """
        check_is_fitted(self)
        labels = cut_spanning_tree(
            copy_to_host(self.minimum_spanning_tree_),
            copy_to_host(self.labels_),
            check_distance("cut_distance", cut_distance),
            check_count("min_cluster_size", min_cluster_size),
        )
        return convert_to_input_type(labels, self.labels_)

    def __getstate__(self) -> dict[str, Any]:
        return export_state(super().__getstate__(), STATE_VERSION)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(import_state(state, "HDBSCAN", STATE_VERSION)[0])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        is_precomputed = get_metric_spec(self.metric).geometry is Geometry.PRECOMPUTED
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, not is_precomputed
        tags.input_tags.pairwise = tags.input_tags.positive_only = is_precomputed
        return tags

    def _validate_settings(self) -> tuple[Settings, HierarchySettings]:
        hierarchy = check_hierarchy_settings(
            self.min_cluster_size,
            alpha=self.alpha,
            cluster_selection_method=self.cluster_selection_method,
            cluster_selection_epsilon=self.cluster_selection_epsilon,
            allow_single_cluster=self.allow_single_cluster,
            max_cluster_size=self.max_cluster_size,
        )
        settings = check_settings(
            MAX_EPS,
            min_samples=self.min_cluster_size if self.min_samples is None else self.min_samples,
            metric=self.metric,
            metric_params=self.metric_params,
            algorithm=self.algorithm,
            leaf_size=self.leaf_size,
            n_jobs=self.n_jobs,
            device=self.device,
            boxsize=self.boxsize,
            progress=self.progress,
        )
        return settings, hierarchy

    def _store_centres(self, settings: Settings) -> None:
        for kind, compute_centres in (("centroid", compute_centroids), ("medoid", compute_medoids)):
            self.__dict__.pop(f"{kind}s_", None)  # from an earlier fit
            if self.store_centers in (kind, "both"):
                data = PredictionData(**self._prediction_data)
                weights = copy_to_host(self.probabilities_)[copy_to_host(self.labels_) >= NOISE]
                centres = compute_centres(data.points, data.labels, weights, settings)
                setattr(self, f"{kind}s_", convert_to_input_type(centres, self.labels_))
