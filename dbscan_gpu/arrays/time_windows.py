"""Convert validated times and `time_eps` to the `TimeWindow` that a backend takes, exactly."""

import datetime
import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from dbscan_gpu.arrays.floats import run_on_blocks
from dbscan_gpu.arrays.scalars import is_number
from dbscan_gpu.arrays.times import convert_time_scalar
from dbscan_gpu.errors import InputError, ParameterError
from dbscan_gpu_kernels.common.arrays import MAX_EXACT_INTEGER, get_array_module
from dbscan_gpu_kernels.contract import Array, TimeWindow

type TimeEps = int | float | np.timedelta64

# The length of each of NumPy's fixed time units, in the shortest.
_ATTOSECONDS = {
    **{unit: 1000**power for power, unit in enumerate(["as", "fs", "ps", "ns", "us", "ms"])},
    **{
        unit: seconds * 10**18
        for unit, seconds in {"s": 1, "m": 60, "h": 3600, "D": 86400, "W": 604800}.items()
    },
}
# A longer one overflows timedelta64[us].
MAX_TIMEDELTA = datetime.timedelta(days=10**8)

MAX_INT32, MAX_INT64 = 2**31 - 1, 2**63 - 1
# The number of times from which their common step is estimated.
STEP_SAMPLE_SIZE = 16
# Below this, the difference of two integral floats is exact.
MAX_FLOAT_TIME = MAX_EXACT_INTEGER / 2


def check_time_eps(time_eps: Any) -> TimeEps | None:
    """Return `time_eps` as None, or as a number or a timedelta64 that is not negative."""
    if time_eps is None:
        return None
    if isinstance(time_eps, np.timedelta64) or (
        isinstance(time_eps, datetime.timedelta) and abs(time_eps) <= MAX_TIMEDELTA
    ):
        duration: np.timedelta64 = convert_time_scalar(time_eps)
        if np.datetime_data(duration.dtype)[0] in _ATTOSECONDS and duration.astype(np.int64) >= 0:
            return duration
        raise ParameterError("time_eps", "a timedelta from 0, in weeks or a shorter unit", time_eps)
    if is_number(time_eps) and 0 <= float(min(time_eps, 2**1023)) < 2.0**1023:
        return int(time_eps) if isinstance(time_eps, Integral) else float(time_eps)
    raise ParameterError("time_eps", "a finite number from 0, a timedelta or None", time_eps)


def check_has_both(times: Any, time_eps: TimeEps | None) -> None:
    """Raise if only one of `times` and `time_eps` is given."""
    if times is None and time_eps is not None:
        raise InputError("time_eps needs times, with one value for each row of X", "times")
    if times is not None and time_eps is None:
        raise ParameterError("time_eps", "set when times are given", time_eps)


def compute_time_threshold(dtype: np.dtype[Any], time_eps: TimeEps) -> int | float:
    """`time_eps` in the unit of times of `dtype`, rounded down unless they are floats."""
    if dtype.kind in "mM":
        if not isinstance(time_eps, np.timedelta64):
            expected = "a timedelta, since times holds timestamps or durations"
            raise ParameterError("time_eps", expected, time_eps)
        duration = int(time_eps.astype(np.int64)) * _get_tick_length(time_eps.dtype)
        return duration // _get_tick_length(dtype)
    if isinstance(time_eps, np.timedelta64):
        raise ParameterError("time_eps", "a number, since times holds numbers", time_eps)
    return float(time_eps) if dtype.kind == "f" else math.floor(time_eps)


def build_time_window(
    times: Array | None, time_eps: TimeEps | None, n_jobs: int | None = None
) -> TimeWindow | None:
    """The window of the result of `check_times`; None if it excludes no pair."""
    check_has_both(times, time_eps)
    if times is None or time_eps is None or len(times) == 0:
        return None
    threshold = compute_time_threshold(times.dtype, time_eps)
    if times.dtype.kind in "mM":
        times = times.view(np.int64)
    minimum, maximum = times.min().item(), times.max().item()
    if maximum - minimum <= threshold:
        return None
    if window := _build_int32_window(times, threshold, minimum, maximum, n_jobs):
        return window
    if times.dtype.kind != "f" and threshold > MAX_INT64:
        expected = "under 2^63 units of times, or at least their whole span"
        raise ParameterError("time_eps", expected, time_eps)
    if times.dtype.kind == "u":
        times = (times ^ np.uint64(2**63)).view(np.int64)  # subtracts 2^63
    return TimeWindow(times, threshold)


def concatenate_times(arrays: Sequence[Array], dtype: np.dtype[Any] | None = None) -> Array:
    """Join validated host arrays, in `dtype` or else in one of theirs. No value may change."""
    arrays = [array for array in arrays if len(array)] or [*arrays[:1]] or [np.empty(0)]
    dtypes = list(dict.fromkeys(array.dtype for array in arrays))
    candidates = dtypes if dtype is None else [dtype]
    kinds = {each.kind for each in (*dtypes, *candidates)}
    if len(kinds) == 1 or not kinds & {"m", "M"}:
        # A float or the finest unit goes first, in case the arrays are only samples.
        promoted = np.result_type(*candidates)
        for candidate in sorted(candidates, key=lambda each: each != promoted):
            if all(
                array.dtype == candidate or _is_cast_exact(array, candidate) for array in arrays
            ):
                converted = [array.astype(candidate, copy=False) for array in arrays]
                return converted[0] if len(arrays) == 1 else np.concatenate(converted)
    names = " and ".join(sorted({str(each) for each in (*dtypes, *candidates)}))
    raise InputError(f"times of dtypes {names} have no common dtype that keeps them", "times")


@np.errstate(invalid="ignore")
def _is_cast_exact(times: Array, dtype: np.dtype[Any]) -> bool:
    try:
        converted = times.astype(dtype)
    except OverflowError:
        return False
    has_wrapped = dtype.kind in "iu" and ((converted < 0) != (times < 0)).any()
    return not has_wrapped and np.array_equal(converted.astype(times.dtype), times)


def _get_tick_length(dtype: np.dtype[Any]) -> int:
    unit, count = np.datetime_data(dtype)
    if unit not in _ATTOSECONDS:
        raise InputError(f"times must have a unit; got dtype {dtype}", "times")
    return int(count * _ATTOSECONDS[unit])


def _build_int32_window(
    times: Array, threshold: float, minimum: float, maximum: float, n_jobs: int | None
) -> TimeWindow | None:
    """The times as counts of their common integer step from `minimum`, if those fit in int32.

    Most do: timestamps are stored in nanoseconds but recorded in seconds, and frames as floats.
    """
    xp, is_float = get_array_module(times), times.dtype.kind == "f"
    if maximum - minimum > MAX_INT64 or (is_float and max(-minimum, maximum) >= MAX_FLOAT_TIME):
        return None
    counts, origin, span = xp.empty(len(times), np.int32), int(minimum), int(maximum - minimum)
    step = 1 if span <= MAX_INT32 else span
    # The step is fitted to these times. Each pass adds some that contradict it, so few are needed.
    samples = [minimum, maximum, *times[:STEP_SAMPLE_SIZE].tolist()]

    def convert_block(rows: slice) -> None:
        integers = times[rows].astype(np.int64) if is_float else times[rows]
        offsets = integers - origin
        counts[rows] = quotients = offsets // step if step > 1 else offsets
        if is_float or step > 1:
            is_inexact = quotients * step + origin != times[rows]
            samples.extend(times[rows][is_inexact][:STEP_SAMPLE_SIZE].tolist())

    while samples:
        if is_float and not all(time.is_integer() for time in samples):
            return None
        step = math.gcd(step, *[int(time) - origin for time in samples])
        if span // step > MAX_INT32:
            return None
        samples.clear()
        run_on_blocks(convert_block, times[:, None], n_jobs)
    return TimeWindow(counts, int(threshold) // step)
