"""Edges between sparse rows, by the same predicate as between dense ones."""

import numpy as np
from scipy.sparse import csr_array

from dbscan_gpu_kernels.contract import Array, Norm
from dbscan_gpu_kernels.edges.all_pairs import PairDistances
from dbscan_gpu_kernels.edges.chunks import EdgeSearch, filter_edges
from dbscan_gpu_kernels.edges.pairs import (
    CsrArrays,
    Edges,
    SparsePoints,
    SparsePredicate,
    compute_sparse_distances,
    find_sparse_edges,
)


def drop_empty_columns(points: Array) -> Array:
    """CSR points with only the columns that store a value, and at least one column."""
    used_columns = np.unique(points.indices)
    arrays = points.data, used_columns.searchsorted(points.indices), points.indptr
    return csr_array(arrays, shape=(points.shape[0], max(len(used_columns), 1)))


def build_sparse_search(
    queries: Array,
    targets: Array,
    norm: Norm,
    distance_threshold: float,
    *,
    normalise_rows: bool,
    isolate_zero_rows: bool,
    divisors: Array | None = None,
) -> EdgeSearch:
    """All pairs, at a cost of one step for each pair and one for each column that it shares.

    `norm` is EUCLIDEAN or MANHATTAN. With `isolate_zero_rows`, a zero row has no edges.
    `divisors` are as in `Space`.
    """
    is_self_search, is_euclidean = queries is targets, norm == Norm.EUCLIDEAN
    if normalise_rows:
        targets = _normalise_rows(targets)
        queries = targets if is_self_search else _normalise_rows(queries)
    target_points = _convert_points(targets, is_euclidean, divisors)
    query_points = (
        target_points if is_self_search else _convert_points(queries, is_euclidean, divisors)
    )
    target_columns = _get_csr_arrays(_divide_columns(targets, divisors).tocsc())
    # The two norms, the overlap and the exact sum each err by a few roundoffs for each term.
    term_count = sum(int(np.diff(matrix.indptr).max()) for matrix in (queries, targets)) + 8
    predicate = SparsePredicate(
        is_euclidean,
        distance_threshold,
        term_count * 2.0**-51,
        np.empty(0) if divisors is None else divisors,
    )
    target_count = targets.shape[0]

    def find_edges(rows: Array) -> Edges:
        buffer = Edges(*np.empty((2, len(rows) * target_count), np.int32))
        overlaps = np.zeros(target_count)
        edge_count = find_sparse_edges(
            rows, query_points, target_points, target_columns, predicate, overlaps, buffer
        )
        edges = Edges(buffer.sources[:edge_count].copy(), buffer.targets[:edge_count].copy())
        if isolate_zero_rows:
            products = query_points.norms[edges.sources] * target_points.norms[edges.targets]
            return filter_edges(edges, products > 0)
        return edges

    return EdgeSearch(find_edges, target_count)


def build_sparse_distances(points: Array, norm: Norm, *, normalise: bool) -> PairDistances:
    """The reduced distances between two arrays of rows. `norm` is EUCLIDEAN or MANHATTAN."""
    arrays = _get_csr_arrays(_normalise_rows(points) if normalise else points)

    def compute_distances(rows: Array, other_rows: Array) -> Array:
        distances = np.empty((len(rows), len(other_rows)))
        compute_sparse_distances(arrays, rows, other_rows, norm == Norm.EUCLIDEAN, distances)
        return distances

    return compute_distances


def _convert_points(matrix: Array, is_euclidean: bool, divisors: Array | None) -> SparsePoints:
    norms = _compute_reduced_norms(_divide_columns(matrix, divisors), is_euclidean)
    return SparsePoints(_get_csr_arrays(matrix), norms)


@np.errstate(over="ignore")
def _divide_columns(matrix: Array, divisors: Array | None) -> Array:
    if divisors is None:
        return matrix
    values = matrix.data / divisors[matrix.indices]
    return csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def _get_csr_arrays(matrix: Array) -> CsrArrays:
    return CsrArrays(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data)


def _compute_reduced_norms(matrix: Array, is_euclidean: bool) -> Array:
    """Each row's squares or magnitudes, summed in column order."""
    with np.errstate(over="ignore"):
        terms = matrix.data * matrix.data if is_euclidean else np.abs(matrix.data)
    return np.bincount(_expand_row_indices(matrix), terms, matrix.shape[0]).astype(np.float64)


def _normalise_rows(matrix: Array) -> Array:
    row_indices = _expand_row_indices(matrix)
    normalised = matrix.copy()
    # Scaling by a power of two changes no direction, and keeps the squares from overflowing.
    exponents = np.frexp(abs(matrix).max(axis=1).toarray().ravel())[1]
    normalised.data = np.ldexp(matrix.data, -exponents[row_indices])
    lengths = np.sqrt(_compute_reduced_norms(normalised, is_euclidean=True))
    normalised.data /= np.where(lengths == 0, 1.0, lengths)[row_indices]
    return normalised


def _expand_row_indices(matrix: Array) -> Array:
    """The row index of each stored value."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
