"""Brute-force nearest neighbours and spanning trees. Memory is quadratic in the row count."""

import numpy as np

from dbscan_gpu.metrics.trigonometry import DEGREES, RADIANS, compute_sine_cosine
from tests.oracle import EARTH_RADIUS, compute_reduced_distances


def compute_lengths(X, metric="euclidean", boxsize=None):
    """Return (n, n): the minimum eps at which each pair are neighbours."""
    X = np.asarray(X, dtype=np.float64)
    if metric in ("sqeuclidean", "manhattan", "chebyshev"):
        return compute_reduced_distances(X, metric, boxsize)
    if metric == "euclidean":
        return _bisect_eps(compute_reduced_distances(X, "sqeuclidean", boxsize), np.square)
    if metric == "cosine":
        norms = np.sqrt(sum(column * column for column in X.T))
        directions = X / np.where(norms == 0, 1, norms)[:, None]
        squares = compute_reduced_distances(directions, "sqeuclidean")
        lengths = _bisect_eps(squares, lambda eps: np.where(eps < 2, 2 * eps, np.inf))
        lengths[norms == 0] = lengths[:, norms == 0] = 1
        np.fill_diagonal(lengths, 0)
        return lengths
    unit, radius = (DEGREES, EARTH_RADIUS) if metric == "latlon" else (RADIANS, 1.0)
    sines, cosines = compute_sine_cosine(X.T, unit)
    vectors = np.c_[cosines[0] * cosines[1], cosines[0] * sines[1], sines[0]]

    def compute_squared_chord(eps):
        chord = 2 * compute_sine_cosine(np.minimum(eps / radius, np.pi) / 2, RADIANS)[0]
        return np.where(eps / radius < np.pi, chord * chord, np.inf)

    return _bisect_eps(compute_reduced_distances(vectors, "sqeuclidean"), compute_squared_chord)


def find_expected_neighbours(lengths, k):
    """Return the (distances, rows) of the k smallest in each row of `lengths`."""
    rows = np.argsort(lengths, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(lengths, rows, 1), rows


def build_expected_tree(lengths, min_samples, alpha=1.0):
    """Return (first_rows, second_rows, weights, core_distances), by Kruskal's algorithm."""
    row_count = len(lengths)
    cores = np.full(row_count, np.inf)
    if min_samples <= row_count:
        cores = np.sort(lengths, axis=1)[:, min_samples - 1]
    first, second = np.triu_indices(row_count, 1)
    edge_lengths = np.minimum(lengths, lengths.T)[first, second]
    weights = np.maximum(edge_lengths / alpha, np.maximum(cores[first], cores[second]))
    components, kept, pending = np.arange(row_count), [], np.argsort(weights, kind="stable")
    while len(pending):
        for edge in pending[:row_count]:
            if components[first[edge]] != components[second[edge]]:
                components[components == components[first[edge]]] = components[second[edge]]
                kept.append(edge)
        pending = pending[components[first[pending]] != components[second[pending]]]
    return first[kept], second[kept], weights[kept], cores


@np.errstate(over="ignore")
def _bisect_eps(reduced_distances, compute_threshold):
    values, inverse = np.unique(reduced_distances, return_inverse=True)
    # Non-negative floats sort as their bit patterns do.
    low, high = np.full(len(values), -1), np.full(len(values), np.inf).view(np.int64)
    for _ in range(63):
        middle = high - (high - low) // 2
        is_accepted = compute_threshold(middle.view(np.float64)) >= values
        low, high = np.where(is_accepted, low, middle), np.where(is_accepted, middle, high)
    return np.where(values < np.inf, high.view(np.float64), np.inf)[inverse]
