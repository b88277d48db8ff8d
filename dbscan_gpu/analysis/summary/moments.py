"""The size, weight, bounds and sum of a column for each key, in a form that can be merged."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from numbers import Integral
from typing import NamedTuple

import numpy as np

from dbscan_gpu.analysis.summary.segments import Segments, concatenate_by_cluster
from dbscan_gpu.arrays.floats import convert_to_floats
from dbscan_gpu_kernels.contract import Array
from dbscan_gpu_kernels.cpu import compute_cluster_sums


class Moments(NamedTuple):
    """One value for each of the ascending `keys`."""

    keys: Array
    sizes: Array
    weights: Array
    # Integers and times keep their dtype.
    minima: Array
    maxima: Array
    # Weighted, and relative to `minima`.
    offset_sums: Array

    @property
    def mean_offsets(self) -> Array:
        """The mean relative to `minima`; NaN where the weights sum to zero."""
        return self.offset_sums / np.where(self.weights == 0, np.nan, self.weights)

    @property
    def means(self) -> Array:
        return self.minima.astype(np.float64) + self.mean_offsets


def compute_moments(keys: Array, columns: Array, weights: Array | None = None) -> list[Moments]:
    """The moments of each column of a matrix. Rows with a negative key are ignored."""
    keys = keys.astype(np.int64, copy=False)
    weights = None if weights is None else weights.astype(np.float64, copy=False)
    if (numbers := _convert_for_kernel(columns)) is None:
        return [_compute_exact_moments(keys, column, weights) for column in columns.T]
    key_count = max(int(keys.max(initial=-1)) + 1, 0)
    distinct_keys = None
    if key_count > len(keys):
        distinct_keys, indices = np.unique(keys, return_inverse=True)
        keys, key_count = np.where(keys < 0, -1, indices), len(distinct_keys)
    sums = compute_cluster_sums(numbers, keys, key_count, weights)
    present = np.flatnonzero(sums.sizes)
    keys = present if distinct_keys is None else distinct_keys[present]
    sizes, total_weights = sums.sizes[present], sums.weights[present]
    dtype = columns.dtype if columns.dtype.kind in "iumM" else np.dtype(np.float64)
    minima, maxima = (bounds[present].T.astype(dtype, "C") for bounds in (sums.minima, sums.maxima))
    return [
        Moments(keys, sizes, total_weights, *column)
        for column in zip(minima, maxima, sums.offset_sums[present].T, strict=True)
    ]


@np.errstate(over="ignore", invalid="ignore")
def merge_moments(parts: Sequence[Moments]) -> Moments:
    """The moments of the rows of all `parts`."""
    # The dtype of an empty part must not promote the others.
    parts = [part for part in parts if len(part.keys)] or parts[:1]
    keys, sizes, weights, minima, maxima, offset_sums = concatenate_by_cluster(parts)
    starts, _ = segments = Segments.from_keys(keys)
    merged_minima = np.minimum.reduceat(minima, starts)
    offset_sums += weights * subtract_minima(minima, segments.broadcast_to_rows(merged_minima))
    return Moments(
        keys[starts],
        np.add.reduceat(sizes, starts),
        np.add.reduceat(weights, starts),
        merged_minima,
        np.maximum.reduceat(maxima, starts),
        np.add.reduceat(offset_sums, starts),
    )


def merge_named_moments[Name](parts: Sequence[Mapping[Name, Moments]]) -> dict[Name, Moments]:
    """`merge_moments` for each name."""
    return {name: merge_moments([part[name] for part in parts]) for name in parts[0]}


def convert_objects(column: Array) -> Array:
    """A column of finite Python numbers in a dtype that holds it exactly, or as fractions."""
    if column.dtype != object:
        return column
    items = column.tolist()
    converted = np.array(items)
    if converted.dtype.kind in "iu" or not any(isinstance(item, Integral) for item in items):
        return converted
    return np.array([Fraction(item) for item in items], object)


def subtract_minima(values: Array, minima: Array) -> Array:
    """`values - minima`, which is not negative, as float64. Integers are subtracted exactly."""
    dtype = np.result_type(values, minima)
    if dtype.kind in "iumM":
        return (values.astype(np.uint64) - minima.astype(np.uint64)).astype(np.float64)
    if dtype.kind in "fb":
        return np.subtract(values, minima, dtype=np.float64)
    return (values - minima).astype(np.float64)


def _convert_for_kernel(columns: Array) -> Array | None:
    """`columns` as floats or int64; None if neither holds them and their differences exactly."""
    if columns.dtype == object:
        return None
    if columns.dtype.kind == "f" or columns.itemsize < 8:
        return convert_to_floats(columns)
    integers = columns.view(np.int64) if columns.dtype.kind in "mM" else columns
    minimum, maximum = int(integers.min(initial=0)), int(integers.max(initial=0))
    return np.ascontiguousarray(integers, np.int64) if maximum - minimum < 2**63 else None


def _compute_exact_moments(keys: Array, column: Array, weights: Array | None) -> Moments:
    """The moments of integers beyond int64, by merging those of each single row."""
    rows = np.flatnonzero(keys >= 0)
    values, ones = convert_objects(column[rows]), np.ones(len(rows), np.int64)
    weights = ones.astype(np.float64) if weights is None else weights[rows]
    return merge_moments([Moments(keys[rows], ones, weights, values, values, np.zeros(len(rows)))])
