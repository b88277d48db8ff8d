"""Numba kernels over lists of edges and over sparse rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.jit import inline, kernel, to_int64, to_uint64
from dbscan_gpu_kernels.cpu.union_find import find_root, union_sets


class Edges(NamedTuple):
    """Pairs of rows: each target is a neighbour of its source."""

    sources: NDArray[np.int32]
    targets: NDArray[np.int32]


class MinkowskiPredicate(NamedTuple):
    p: float
    weights: NDArray[np.float64]
    eps: float
    # Differences are divided by this, to keep their powers in range.
    scale: float
    # First, each is divided by that of its column.
    divisors: NDArray[np.float64]


class CsrArrays(NamedTuple):
    """A CSR matrix whose columns ascend within each row."""

    starts: NDArray[np.int64]
    columns: NDArray[np.int32]
    values: NDArray[np.float64]


class SparsePoints(NamedTuple):
    rows: CsrArrays
    # Each row's reduced distance from the origin.
    norms: NDArray[np.float64]


class SparsePredicate(NamedTuple):
    # Otherwise the norm is the Manhattan one.
    is_euclidean: bool
    distance_threshold: float
    # Bounds the error of an estimate and of the exact sum, as a fraction of the two rows' norms.
    relative_error: float
    # By column, or empty. The norms and `target_columns` are already divided.
    divisors: NDArray[np.float64]


@kernel
def add_weights(
    edges: Edges, weights: NDArray[np.int64], threshold: int, sums: NDArray[np.int64]
) -> None:
    """Add each target's weight to its source's sum, until that reaches `threshold`."""
    for edge in range(edges.sources.size):
        source, target = to_uint64(edges.sources[edge]), to_uint64(edges.targets[edge])
        if sums[source] < threshold and source != target:
            sums[source] += weights[target]


@kernel
def link_core_edges(edges: Edges, is_core: NDArray[np.bool_], parents: NDArray[np.int32]) -> None:
    """Merge the union-find sets of the two ends of each edge between cores."""
    for edge in range(edges.sources.size):
        source, target = to_uint64(edges.sources[edge]), to_uint64(edges.targets[edge])
        if parents[source] != parents[target] and is_core[source] and is_core[target]:
            union_sets(parents, to_int64(source), to_int64(target))


@kernel
def compress_paths(parents: NDArray[np.int32]) -> None:
    """Point every row at the root of its set."""
    for row in range(parents.size):
        parents[row] = find_root(parents, row)


@kernel
def has_duplicate_entries(
    starts: NDArray[Any], columns: NDArray[Any], last_rows: NDArray[np.int32]
) -> bool:
    """Whether a CSR row lists a column twice. `last_rows` must hold -1 for each column."""
    for row in range(starts.size - 1):
        for entry in range(starts[row], starts[row + 1]):
            if last_rows[columns[entry]] == row:
                return True
            last_rows[columns[entry]] = row
    return False


@kernel
def mark_minkowski_neighbours(
    edges: Edges,
    queries: NDArray[np.float64 | np.complex128],
    targets: NDArray[np.float64 | np.complex128],
    predicate: MinkowskiPredicate,
    mask: NDArray[np.bool_],
) -> None:
    """Set `mask` for the edges within eps. A complex coordinate is the sum of its two parts."""
    p, weights, eps, scale, divisors = predicate
    threshold = _compute_power(eps / scale, p)
    for edge in range(mask.size):
        source, target = to_uint64(edges.sources[edge]), to_uint64(edges.targets[edge])
        distance = 0.0
        for column in range(queries.shape[1]):
            difference = queries[source, column] - targets[target, column]
            magnitude = abs(difference.real + difference.imag) / (divisors[column] * scale)
            distance += weights[column] * _compute_power(magnitude, p) if weights[column] else 0.0
            if distance > threshold:
                break
        mask[edge] = distance <= threshold


@inline
def _compute_power(base: float, p: float) -> float:
    # A few multiplications are ten times faster than the general power.
    return float(base ** to_int64(p) if p <= 64 and p == to_int64(p) else base**p)


@kernel
def find_sparse_edges(
    rows: NDArray[np.int32],
    queries: SparsePoints,
    targets: SparsePoints,
    target_columns: CsrArrays,
    predicate: SparsePredicate,
    overlaps: NDArray[np.float64],
    output: Edges,
) -> int:
    """Write the edges from `rows` to `output`, and return their count. `overlaps` must be zeros.

    A reduced distance is the sum of two norms, minus an overlap in the shared columns. That
    estimate suffers cancellation, so pairs within its error of the threshold are recomputed.
    """
    starts, columns, values = queries.rows
    edge_count, divisors = 0, predicate.divisors
    for row in rows:
        for entry in range(starts[row], starts[row + 1]):
            a, column = values[entry], columns[entry]
            a /= divisors[column] if divisors.size else 1.0
            for k in range(target_columns.starts[column], target_columns.starts[column + 1]):
                b = target_columns.values[to_uint64(k)]
                overlap = 2 * a * b if predicate.is_euclidean else abs(a) + abs(b) - abs(a - b)
                overlaps[to_uint64(target_columns.columns[to_uint64(k)])] += overlap
        query_norm = queries.norms[row]
        for target in range(overlaps.size):
            norm_sum = query_norm + targets.norms[target]
            excess = norm_sum - overlaps[target] - predicate.distance_threshold
            overlaps[target] = 0.0
            # 2 * norm_sum overflows before any other sum does, which forces the exact test.
            margin = (2 * norm_sum + predicate.distance_threshold) * predicate.relative_error
            if excess > margin:
                continue
            if excess < -margin or predicate.distance_threshold >= _compute_sparse_distance(
                queries.rows, row, targets.rows, target, predicate.is_euclidean, divisors
            ):
                output.sources[edge_count], output.targets[edge_count] = row, target
                edge_count += 1
    return edge_count


@kernel
def compute_sparse_distances(
    points: CsrArrays,
    rows: NDArray[np.intp],
    other_rows: NDArray[np.intp],
    is_euclidean: bool,
    distances: NDArray[np.float64],
) -> None:
    """Set `distances[i, j]` to the reduced distance between `rows[i]` and `other_rows[j]`."""
    for i in range(rows.size):
        for j in range(other_rows.size):
            distances[i, j] = _compute_sparse_distance(
                points, rows[i], points, other_rows[j], is_euclidean
            )


@inline
def _compute_sparse_distance(
    a: CsrArrays,
    a_row: int,
    b: CsrArrays,
    b_row: int,
    is_euclidean: bool,
    divisors: NDArray[np.float64] | None = None,
) -> float:
    """The reduced distance of dense rows, to which columns that are empty in both add nothing."""
    i, i_stop = a.starts[a_row], a.starts[a_row + 1]
    j, j_stop = b.starts[b_row], b.starts[b_row + 1]
    distance = 0.0
    while i < i_stop or j < j_stop:
        in_a = j == j_stop or (i < i_stop and a.columns[i] <= b.columns[j])
        in_b = i == i_stop or (j < j_stop and b.columns[j] <= a.columns[i])
        magnitude = abs((a.values[i] if in_a else 0.0) - (b.values[j] if in_b else 0.0))
        if divisors is not None and divisors.size:
            magnitude /= divisors[a.columns[i] if in_a else b.columns[j]]
        distance += magnitude * magnitude if is_euclidean else magnitude
        i, j = i + in_a, j + in_b
    return distance
