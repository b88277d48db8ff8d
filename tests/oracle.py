"""A brute-force reference implementation.

It shares only `compute_sine_cosine` with the library: the last bit of a sine can decide a pair.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dbscan_gpu.metrics.trigonometry import DEGREES, RADIANS, compute_sine_cosine

EARTH_RADIUS = 6_371_008.8


class OracleResult(NamedTuple):
    """The result of `dbscan()`: core row indices and labels."""

    cores: np.ndarray
    labels: np.ndarray


def run_oracle(
    X,
    eps=0.5,
    *,
    min_samples=5,
    metric="euclidean",
    sample_weight=None,
    groups=None,
    boxsize=None,
    min_cluster_size=None,
    max_cluster_size=None,
    times=None,
    time_eps=None,
):
    """Return the expected result of `dbscan()`. Memory is quadratic in `len(X)`."""
    adjacency = compute_adjacency(X, eps, metric, boxsize)
    if groups is not None:
        adjacency &= np.asarray(groups)[:, None] == np.asarray(groups)
    if times is not None:
        adjacency &= compute_time_adjacency(times, times, time_eps)
    is_core = compute_core_mask(adjacency, min_samples, sample_weight)
    labels = label_clusters(adjacency, is_core)
    return OracleResult(
        np.flatnonzero(is_core), drop_clusters(labels, labels, min_cluster_size, max_cluster_size)
    )


def predict_with_oracle(
    X,
    query_points,
    eps,
    *,
    metric="euclidean",
    min_cluster_size=None,
    max_cluster_size=None,
    query_times=None,
    **settings,
):
    """Return the expected result of `DBSCAN(...).fit(X).predict(query_points, query_times)`."""
    cores, labels = run_oracle(X, eps, metric=metric, **settings)
    adjacency = compute_adjacency(
        np.concatenate([X, query_points]), eps, metric, settings.get("boxsize")
    )[len(X) :]
    if query_times is not None:
        all_times = settings["times"], settings["time_eps"]
        adjacency[:, : len(X)] &= compute_time_adjacency(query_times, *all_times)
    predicted_labels = [min(labels[cores[row[cores]]], default=-1) for row in adjacency]
    return drop_clusters(np.array(predicted_labels), labels, min_cluster_size, max_cluster_size)


def compute_adjacency(X, eps, metric="euclidean", boxsize=None):
    """Return the (n, n) adjacency matrix: row i marks the neighbours of point i, including i."""
    X = np.asarray(X, dtype=np.float64)
    if np.ndim(eps) == 1:
        fold = "sqeuclidean" if metric == "euclidean" else metric
        return compute_reduced_distances(X, fold, boxsize, eps) <= 1
    eps = float(eps)
    if metric == "precomputed":
        adjacency = np.less_equal(X, eps)
    elif metric == "euclidean":
        adjacency = compute_reduced_distances(X, "sqeuclidean", boxsize) <= eps * eps
    elif metric == "cosine":
        adjacency = _compute_cosine_adjacency(X, eps)
    elif metric == "haversine":
        adjacency = _compute_sphere_adjacency(X, RADIANS, eps)
    elif metric == "latlon":
        adjacency = _compute_sphere_adjacency(X, DEGREES, eps / EARTH_RADIUS)
    else:
        adjacency = compute_reduced_distances(X, metric, boxsize) <= eps
    np.fill_diagonal(adjacency, True)
    return adjacency


def compute_time_adjacency(times, other_times, time_eps):
    """Return which pairs are within `time_eps`. Integers are Python's, so nothing overflows."""
    times, other_times = np.asarray(times), np.asarray(other_times)
    if times.dtype.kind in "iu":
        times, other_times = times.astype(object), other_times.astype(object)
    with np.errstate(over="ignore"):
        return abs(times[:, None] - other_times) <= time_eps


def compute_reduced_distances(X, metric, boxsize=None, column_eps=None):
    """Return (n, n) sqeuclidean, manhattan or chebyshev distances, accumulated in column order."""
    accumulate = {"sqeuclidean": np.add, "manhattan": np.add, "chebyshev": np.maximum}[metric]
    distances = np.zeros((len(X), len(X)))
    for axis, column in enumerate(X.T):
        period = float(np.broadcast_to(boxsize, X.shape[1])[axis] or math.inf)
        if period < math.inf:
            column = column % period % period  # the first modulo can round up to `period`
        with np.errstate(over="ignore"):
            difference = np.abs(column[:, None] - column)
            if period < math.inf:
                np.minimum(difference, period - difference, out=difference)
            if column_eps is not None:
                difference /= column_eps[axis]
            if metric == "sqeuclidean":
                difference *= difference
            accumulate(distances, difference, out=distances)
    return distances


def compute_core_mask(adjacency, min_samples, sample_weight=None):
    if sample_weight is None:
        return adjacency.sum(axis=1) >= min_samples
    weights = np.asarray(sample_weight).tolist()
    fixed_point_weights = np.array(
        [math.ceil(Fraction(weight) * 2**32) for weight in weights], dtype=object
    )
    return np.array(
        [sum(fixed_point_weights[row]) >= min_samples * 2**32 for row in adjacency], dtype=bool
    )


def label_clusters(adjacency, is_core):
    labels = np.full(len(adjacency), -1, dtype=np.int64)
    undirected = adjacency | adjacency.T
    cluster_count = 0
    for seed in np.flatnonzero(is_core):
        if labels[seed] != -1:
            continue
        labels[seed] = cluster_count
        stack = [seed]
        while stack:
            unvisited_neighbours = np.flatnonzero(
                undirected[stack.pop()] & is_core & (labels == -1)
            )
            labels[unvisited_neighbours] = cluster_count
            stack.extend(unvisited_neighbours)
        cluster_count += 1
    for row in np.flatnonzero(~is_core):
        labels[row] = min(labels[adjacency[row] & is_core], default=-1)
    return labels


def drop_clusters(labels, fitted_labels, min_cluster_size, max_cluster_size):
    """Renumber `labels`; clusters outside the size limits in `fitted_labels` become noise."""
    clusters, sizes = np.unique(fitted_labels[fitted_labels != -1], return_counts=True)
    kept_clusters = clusters[
        (sizes >= (min_cluster_size or 1)) & (sizes <= (max_cluster_size or math.inf))
    ]
    new_labels = {cluster: new_label for new_label, cluster in enumerate(kept_clusters)}
    return np.array([new_labels.get(label, -1) for label in labels], dtype=np.int64)


def _compute_cosine_adjacency(X, eps):
    # Scaling by a power of two preserves the direction and keeps the squares in range.
    X = np.ldexp(X, -np.frexp(np.abs(X).max(axis=1))[1][:, None])
    lengths = np.sqrt(sum(column * column for column in X.T))
    is_zero = lengths == 0
    adjacency = (
        compute_reduced_distances(X / np.where(is_zero, 1, lengths)[:, None], "sqeuclidean")
        <= 2 * eps
    )
    adjacency[is_zero, :] = adjacency[:, is_zero] = eps >= 1
    return adjacency | (eps >= 2)


def _compute_sphere_adjacency(X, angle_unit, angle):
    sin_latitude, cos_latitude = compute_sine_cosine(X[:, 0], angle_unit)
    sin_longitude, cos_longitude = compute_sine_cosine(X[:, 1], angle_unit)
    vectors = np.c_[cos_latitude * cos_longitude, cos_latitude * sin_longitude, sin_latitude]
    chord = 2 * compute_sine_cosine(np.float64(min(angle, math.pi) / 2), RADIANS)[0]
    return (compute_reduced_distances(vectors, "sqeuclidean") <= chord * chord) | (angle >= math.pi)
