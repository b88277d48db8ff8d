"""Translate integer columns beyond 2^53, so that float64 keeps the differences within a radius."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu.arrays.device_arrays import copy_to_host
from dbscan_gpu.errors import InputError
from dbscan_gpu_kernels.common.arrays import (
    MAX_EXACT_INTEGER,
    compute_column_bounds,
    get_array_module,
    is_sparse,
)
from dbscan_gpu_kernels.contract import Array

# Without these low bits, a uint64 has at most 53 significant bits.
LOW_BITS_MASK = np.uint64(2**11 - 1)


# The search radius: one number, or one for each column.
type Radius = float | NDArray[np.float64]


class IntegerColumn(NamedTuple):
    """A translated column. Differences up to the search radius are those of the original."""

    # uint64, or float64 remainders of a period up to 2^53.
    values: Array
    # None if the column does not wrap.
    period: float | int | None

    def is_rounded(self) -> bool:
        """Whether conversion to float64 changes a value or the period."""
        if self.period is not None and float(self.period) != self.period:
            return True
        if int(self.values.max()) <= MAX_EXACT_INTEGER:
            return False
        values = copy_to_host(self.values)
        # A float64 holds an integer whose odd part has at most 53 bits.
        return bool((values // np.maximum(values & -values, 1)).max() > MAX_EXACT_INTEGER)


def translate_integer_columns(
    points: Array, radius: Radius, periods: NDArray[np.float64] | None = None
) -> Iterator[tuple[int, IntegerColumn]]:
    """Yield the index and the translation of each column that float64 could otherwise round."""
    for index in _find_long_columns(points, periods):
        if (offsets := _compute_offsets(points[:, index])) is not None:
            period = None if periods is None or periods[index] == np.inf else float(periods[index])
            column_radius = float(np.broadcast_to(radius, points.shape[1])[index])
            yield index, _translate_offsets(offsets, column_radius, period)


def find_rounded_columns(
    points: Array, radius: Radius, periods: NDArray[np.float64] | None = None
) -> dict[int, IntegerColumn]:
    """The translated columns that float64 still rounds, on the host."""
    return {
        index: column._replace(values=copy_to_host(column.values))
        for index, column in translate_integer_columns(points, radius, periods)
        if column.is_rounded()
    }


def split_low_bits(values: Array) -> tuple[Array, Array]:
    """Two float64 arrays whose exact sum is the uint64 `values`."""
    low_bits = values & LOW_BITS_MASK
    return (values - low_bits).astype(np.float64), low_bits.astype(np.float64)


def check_exact_conversion(points: Array, context: str) -> None:
    """Raise if float64 would round an integer of `points`. `context` says when that is needed."""
    values = points.data if is_sparse(points) else points
    if not _can_exceed_float64(values):
        return
    large_values = values[np.abs(values.astype(np.float64)) >= MAX_EXACT_INTEGER].astype(object)
    is_rounded = large_values.astype(np.float64).astype(object) != large_values
    if is_rounded.any():
        raise InputError(
            f"X holds the integer {large_values[is_rounded][0]}, which float64 cannot represent, "
            f"and {context}. Subtract an offset, use a coarser unit, or convert X to float64 to "
            "accept the rounding",
            "X",
        )


def concatenate_points(first: Array, second: Array) -> Array:
    """Concatenate rows. Where a common float type would round integers, the type is `object`."""
    xp = get_array_module(first)
    points = xp.concatenate([first, second])
    if points.dtype.kind == "f":
        for array in (first, second):
            if _find_long_columns(array):
                if xp is np:
                    return np.concatenate([first, second], dtype=object)
                check_exact_conversion(
                    copy_to_host(array), "the fit and predict got different dtypes"
                )
    return points


def _can_exceed_float64(values: Array) -> bool:
    return bool(values.dtype.kind != "f" and values.dtype.itemsize == 8 and values.size)


def _find_long_columns(points: Array, periods: NDArray[np.float64] | None = None) -> list[int]:
    """The non-float columns that reach 2^53, or whose negative values would once wrapped."""
    long_periods = None if periods is None else (periods > MAX_EXACT_INTEGER) & (periods < np.inf)
    has_long_period = long_periods is not None and long_periods.any()
    if not (_can_exceed_float64(points) or (has_long_period and points.dtype.kind == "i")):
        return []
    numbers = points.astype(np.float64) if points.dtype == object else points
    if not has_long_period and max(-float(numbers.min()), float(numbers.max())) < MAX_EXACT_INTEGER:
        return []
    minima, maxima = (
        copy_to_host(bound).astype(np.float64) for bound in compute_column_bounds(numbers)
    )
    is_long = np.maximum(-minima, maxima) >= MAX_EXACT_INTEGER
    if long_periods is not None:
        is_long |= (minima < 0) & long_periods
    return [int(index) for index in np.flatnonzero(is_long)]


def _compute_offsets(values: Array) -> Array | None:
    """Each value minus the minimum, as uint64; None for a column that must be read as floats."""
    if values.dtype != object:
        # Unsigned arithmetic wraps, so the difference is right whatever the signs.
        return values.astype(np.uint64) - np.uint64(int(values.min()) % 2**64)
    if all(isinstance(value, int) or value.is_integer() for value in values):
        integers = np.array([int(value) for value in values], object)
        offsets = integers - integers.min()
        if offsets.max() < 2**64:
            return offsets.astype(np.uint64)
    check_exact_conversion(values, "its column also holds fractions, or spans 2^64 or more")
    return None


def _translate_offsets(offsets: Array, radius: float, period: float | None) -> IntegerColumn:
    if int(offsets.max()) <= MAX_EXACT_INTEGER:
        return IntegerColumn(offsets, period)
    # A power of two, at least twice the radius, so that no rounding brings a gap within it.
    max_gap = 1 << math.ceil(2 * min(radius, 2.0**512)).bit_length()
    if period is None:
        return IntegerColumn(_compress_gaps(offsets, max_gap), None)
    if period <= MAX_EXACT_INTEGER:
        # Exact, since each result is a multiple of min(1, ulp(period)) and within the period.
        high, low = (get_array_module(part).fmod(part, period) for part in split_low_bits(offsets))
        remainders = (high - period) + low
        return IntegerColumn(remainders + (remainders < 0) * period, period)
    if period < 2**64:
        offsets = offsets % np.uint64(period)
    wraparound_gap = min(int(period) - int(offsets.max()), max_gap)
    values = _compress_gaps(offsets, max_gap)
    return IntegerColumn(values, int(values.max()) + wraparound_gap)


def _compress_gaps(offsets: Array, max_gap: int) -> Array:
    """Limit the difference between consecutive sorted `offsets` to `max_gap`."""
    if max_gap >= 2**64:
        return offsets
    xp = get_array_module(offsets)
    order = xp.argsort(offsets)
    sorted_offsets = offsets[order]
    gaps = xp.minimum(sorted_offsets[1:] - sorted_offsets[:-1], np.uint64(max_gap))
    compressed = xp.zeros_like(offsets)
    compressed[order[1:]] = xp.cumsum(gaps)
    return compressed
