"""Projection of high-dimensional points onto a few directions, to prune distant pairs.

Projecting onto orthonormal directions never increases a Euclidean distance. A tree over the
projected points therefore finds every pair of neighbours, plus other candidate pairs that the exact
predicate rejects.

Subspace iteration: Halko, Martinsson and Tropp, "Finding structure with randomness",
arXiv:0909.4061, Algorithm 4.4. Here it starts from sample rows instead of Gaussian vectors.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import Norm, Space

MIN_ROWS, MIN_COLUMNS, MAX_DIRECTIONS = 1500, 48, 64

# A third of the sample is held out to validate the directions.
SAMPLE_SIZE = 512

# If a larger fraction of all pairs are candidates, testing them individually is slower than
# computing every tile in all dimensions.
MAX_CANDIDATE_FRACTION = 0.15

# Between these magnitudes, float32 products neither overflow nor lose precision to underflow.
MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-12, 1e12


class Projection(NamedTuple):
    # (d, k) in the points' dtype. A projected point is `points[row] @ basis / lengths[row]`.
    basis: NDArray[np.floating[Any]]
    # An upper bound on the reduced distance between the projections of two neighbours.
    distance_threshold: float
    # As in `CoordinateEncoding`, for the reduced distance of two unprojected rows, computed in the
    # points' dtype, in any order, with the rows multiplied by the reciprocals of their lengths.
    accept_threshold: float
    reject_threshold: float


def should_try_projection(space: Space) -> bool:
    row_count, column_count = space.points.shape
    is_euclidean = space.norm == Norm.EUCLIDEAN and space.periods is None and space.divisors is None
    return bool(is_euclidean and row_count >= MIN_ROWS and column_count >= MIN_COLUMNS)


def fit_projection(
    space: Space, low: NDArray[np.float64], high: NDArray[np.float64], sample: NDArray[np.float64]
) -> Projection | None:
    """Return a projection onto high-variance directions of `sample`.

    Return None if its rounding error is too large, or if it prunes too few pairs compared with the
    highest-variance columns.
    """
    radius, column_count, dtype = space.radius, len(low), space.points.dtype
    max_row_length = math.hypot(*np.maximum(-low, high).tolist())
    if space.lengths is not None:
        max_row_length = 1.0
    if (
        not MIN_MAGNITUDE < max_row_length < MAX_MAGNITUDE
        or (row_thresholds := compute_row_thresholds(space)) is None
    ):
        return None

    # A sum of d products has an error of d roundoffs of the row's length, in each of k directions,
    # for each of two rows; `machine_epsilon` is two roundoffs. The extra terms cover rounding the
    # basis.
    direction_count = min(MAX_DIRECTIONS, column_count // 2)
    machine_epsilon = float(np.finfo(dtype).eps)
    error = (
        machine_epsilon
        * math.sqrt(direction_count)
        * (column_count + 4)
        * (1.01 * max_row_length + radius)
    )
    if error > radius / 16:
        return None

    centred = np.subtract(sample, sample.mean(axis=0), out=np.empty(sample.shape, np.float32))
    centred /= radius
    validation, training = centred[::3], np.delete(centred, np.s_[::3], axis=0)
    basis = _find_principal_axes(training, direction_count)
    if basis is None:
        return None
    projected = validation @ basis.astype(np.float32)
    # Distance loops exit early, so compare the leading directions with the leading columns.
    leading_count = direction_count // 2
    leading_columns = np.argsort(-np.einsum("ij,ij->j", training, training))[:leading_count]
    is_better = (
        _compute_candidate_fraction(projected[:, :leading_count])
        < _compute_candidate_fraction(validation[:, leading_columns]) / 2
    )
    if not (is_better and _compute_candidate_fraction(projected) < MAX_CANDIDATE_FRACTION):
        return None

    return Projection(np.ascontiguousarray(basis, dtype), (radius + error) ** 2, *row_thresholds)


def _find_principal_axes(sample: NDArray[np.float32], count: int) -> NDArray[np.float64] | None:
    """Return `count` columns that lengthen no vector, or None if `sample` has no variance."""
    sample = sample / max(float(np.abs(sample).max()), MIN_MAGNITUDE)
    # One step of subspace iteration approximates the principal subspace well enough.
    initial_vectors = sample[:: len(sample) // count][:count]
    basis = (sample.T @ (sample @ initial_vectors.T)).astype(np.float64)
    gram = basis.T @ basis
    if not gram.trace() > MIN_MAGNITUDE:
        return None
    # Cholesky QR is several times faster than Householder's. The shift allows dependent columns.
    shift = 1e-13 * gram.trace() * np.eye(count)
    basis = basis @ np.linalg.inv(np.linalg.cholesky(gram + shift)).T
    # Rotate within the subspace, so that the leading directions have the most variance.
    projected = sample @ basis.astype(np.float32)
    basis = basis @ np.linalg.eigh((projected.T @ projected).astype(np.float64))[1][:, ::-1].copy()
    # The columns are only nearly orthonormal, so divide by the spectral norm.
    spectral_norm = math.sqrt(np.linalg.eigvalsh(basis.T @ basis)[-1])
    return np.asarray(basis / (spectral_norm * (1 + 1e-9)))


def compute_row_thresholds(space: Space) -> tuple[float, float] | None:
    """Return `Projection.accept_threshold` and `reject_threshold`, or None if too imprecise."""
    radius, magnitudes = space.radius, [space.radius]
    if space.lengths is not None:
        magnitudes += [float(space.lengths.min()), float(space.lengths.max())]
    # Only normalisation rounds a coordinate; the error of a difference is relative to its size.
    machine_epsilon = float(np.finfo(space.points.dtype).eps)
    error = machine_epsilon * (
        (space.points.shape[1] + 4) * radius + (0 if space.lengths is None else 4)
    )
    if (
        error > radius / 16
        or not MIN_MAGNITUDE < min(magnitudes) <= max(magnitudes) < MAX_MAGNITUDE
    ):
        return None
    return (radius - error) ** 2, (radius + error) ** 2


def _compute_candidate_fraction(points: NDArray[np.floating[Any]]) -> float:
    """Return the fraction of pairs at a distance of at most 1."""
    points = points.astype(np.float64)
    squared_lengths = np.einsum("ij,ij->i", points, points)
    return float(np.mean(squared_lengths[:, None] + squared_lengths - 2 * points @ points.T <= 1))
