"""Validate the caller's times: numbers, timestamps or durations."""

import datetime
import reprlib
from numbers import Integral, Number
from typing import Any

import numpy as np

from dbscan_gpu.arrays.device_arrays import is_instance_of
from dbscan_gpu.arrays.validation import check_one_per_row, convert_to_array, convert_to_numbers
from dbscan_gpu.errors import ROW_PLACEHOLDER, InputError
from dbscan_gpu_kernels.common.arrays import get_array_module
from dbscan_gpu_kernels.contract import Array

_EXPECTED_MESSAGE = "times must hold numbers, timestamps or durations"
_MISSING_VALUE_MESSAGE = f"times has a missing or infinite value, first in row {ROW_PLACEHOLDER}"

_TIMESTAMP_TYPES = (datetime.date, np.datetime64)
_DURATION_TYPES = (datetime.timedelta, np.timedelta64)


def check_times(times: Any, row_count: int) -> Array | None:
    """(row_count,) datetime64, timedelta64, int64, uint64 or float64 values; None for no times.

    No value is missing. Timestamps with a time zone are converted to UTC, and a pandas Period to
    its start. The unit of a datetime64 is at most a week, so that it has a fixed length.
    """
    return None if times is None else convert_times(times, row_count)


def convert_times(times: Any, row_count: int) -> Array:
    """`check_times`, for times that are not None."""
    values = convert_to_array("times", _unwrap_pandas_column(times))
    check_one_per_row("times", values, row_count)
    if values.dtype.kind == "O":
        values = _convert_objects(values)
    dtype, xp = values.dtype, get_array_module(values)
    if dtype.kind in "iu":
        is_uint64 = dtype.kind == "u" and dtype.itemsize == 8
        return values.astype(np.uint64 if is_uint64 else np.int64, order="C", copy=False)
    if dtype.kind in "SUT":
        advice = "Parse it first, for example with pandas.to_datetime"
        raise InputError(f"{_EXPECTED_MESSAGE}; got text. {advice}", "times")
    if dtype.kind not in "fmM":
        raise InputError(f"{_EXPECTED_MESSAGE}; got dtype {dtype}", "times")
    if not bool((is_finite := xp.isfinite(values)).all()):
        raise InputError(_MISSING_VALUE_MESSAGE, "times", int(is_finite.argmin()))
    if dtype.kind == "f":
        return values.astype(np.float64, order="C", copy=False)
    if np.datetime_data(dtype)[0] in ("Y", "M"):
        if dtype.kind == "m":
            raise InputError(f"times must have a unit of fixed length; got {dtype}", "times")
        return values.astype("datetime64[D]")
    return values.astype(dtype.newbyteorder("="), order="C", copy=False)


def _unwrap_pandas_column(times: Any) -> Any:
    """Avoid the Python objects that NumPy makes of a pandas column with a time zone or periods."""
    dtype = getattr(times, "dtype", None)
    if hasattr(dtype, "pyarrow_dtype"):
        return getattr(times, "array", times).__arrow_array__()
    if getattr(dtype, "tz", None) is not None:
        return times.to_numpy(dtype=times.dtype.base)
    if is_instance_of(dtype, "pandas", "PeriodDtype"):
        return getattr(times, "array", times).to_timestamp()
    return times


def _convert_objects(objects: Array) -> Array:
    """Python's, NumPy's or pandas' scalars as one array."""
    items = objects.tolist()
    for row_index, item in enumerate(items):
        # NaN and NaT are unequal to themselves; pandas' NA has no truth value.
        if item is None or type(item).__name__ == "NAType" or item != item:
            raise InputError(_MISSING_VALUE_MESSAGE, "times", row_index)
    if not items or isinstance(items[0], str | bytes):
        return np.array(items[:1])
    if is_instance_of(items[0], "pandas", "Period"):
        items = [getattr(item, "start_time", item) for item in items]
    for item_types in (_TIMESTAMP_TYPES, _DURATION_TYPES):
        if isinstance(items[0], item_types):
            _check_same_kind(items, item_types)
            return np.array([convert_time_scalar(item) for item in items])
    if not all(isinstance(item, Integral) for item in items):
        try:
            return convert_to_numbers("times", objects)
        except TypeError:
            row_index = next(i for i, item in enumerate(items) if not isinstance(item, Number))
            message = f"{_EXPECTED_MESSAGE}; got {reprlib.repr(items[row_index])}"
            raise InputError(f"{message} in row {ROW_PLACEHOLDER}", "times", row_index) from None
    try:
        return objects.astype(np.int64)
    except OverflowError:
        raise InputError("times must hold integers that fit in 64 bits", "times") from None


def _check_same_kind(items: list[Any], item_types: tuple[type, ...]) -> None:
    has_time_zone = getattr(items[0], "tzinfo", None) is not None
    for row_index, item in enumerate(items):
        if not isinstance(item, item_types):
            message = f"times mixes {type(items[0]).__name__} with {reprlib.repr(item)}"
        elif (getattr(item, "tzinfo", None) is not None) != has_time_zone:
            message = "times mixes timestamps with and without a time zone"
        else:
            continue
        raise InputError(f"{message}, first in row {ROW_PLACEHOLDER}", "times", row_index)


def convert_time_scalar(value: Any) -> Any:
    """A timestamp as datetime64 in UTC, or a duration as timedelta64."""
    if hasattr(value, "to_numpy"):  # pandas' scalars, whose nanoseconds NumPy would drop
        return value.to_numpy()
    if isinstance(value, _DURATION_TYPES):
        return np.timedelta64(value)
    if getattr(value, "tzinfo", None) is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(value)
