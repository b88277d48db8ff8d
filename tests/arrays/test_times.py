"""Validation of a `times` argument."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from dbscan_gpu import DBSCAN, dbscan
from dbscan_gpu.arrays.time_windows import build_time_window
from dbscan_gpu.arrays.times import check_times
from dbscan_gpu.errors import InputError

# The second and third are 02:30 in Paris, before and after the clocks go back.
INSTANTS = np.array(["2024-01-01T00:00", "2024-10-27T00:30", "2024-10-27T01:30"], "datetime64[us]")
PARIS = pd.Series(INSTANTS).dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")


@pytest.mark.parametrize(
    "times",
    [
        INSTANTS,
        INSTANTS.astype(">M8[s]"),
        INSTANTS.tolist(),
        list(INSTANTS),
        pd.Series(INSTANTS),
        PARIS,
        PARIS.array,
        pd.DatetimeIndex(PARIS),
        PARIS.tolist(),
        [timestamp.to_pydatetime() for timestamp in PARIS],
        PARIS.astype(pd.ArrowDtype(pa.timestamp("us", "Europe/Paris"))),
        pl.from_pandas(PARIS),
        pa.array(PARIS),
        pa.chunked_array([pa.array(PARIS[:1]), pa.array(PARIS[1:])]),
    ],
    ids=lambda times: type(times).__name__,
)
def test_timestamps_become_utc(times):
    actual = check_times(times, 3)
    assert actual.dtype.kind == "M"
    assert actual.dtype.isnative
    assert_array_equal(actual, INSTANTS)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([2**62 + 1, 0], np.array([2**62 + 1, 0])),
        (np.array([2**62 + 1, 0], object), np.array([2**62 + 1, 0])),
        (pd.Series([2**62 + 1, 0], dtype="Int64"), np.array([2**62 + 1, 0])),
        (np.array([2**63 + 1, 0], np.uint64), np.array([2**63 + 1, 0], np.uint64)),
        (np.array([1, 2], np.uint8), np.array([1, 2])),
        (np.array([0.5, 2], np.float32), np.array([0.5, 2])),
        (np.array(["2024-02", "2024-03"], "M8[M]"), np.array([19754, 19783], "M8[D]")),
        (pl.Series([dt.date(1970, 1, 2), dt.date(1970, 1, 4)]), np.array([1, 3], "M8[D]")),
        ([dt.timedelta(seconds=1), dt.timedelta(0)], np.array([10**6, 0], "m8[us]")),
        ([pd.Timestamp(1), pd.Timestamp(2)], np.array([1, 2], "M8[ns]")),
    ],
)
def test_values_are_kept_exactly(times, expected):
    assert_array_equal(check_times(times, 2), expected, strict=True)


@pytest.mark.parametrize("convert", [pd.Series, pd.PeriodIndex, pd.array, pd.Categorical, list])
@pytest.mark.parametrize(
    ("frequency", "starts"),
    [("M", ["2024-02-01", "2024-03-01"]), ("h", ["2024-02-14T05", "2024-02-14T06"])],
)
def test_a_period_is_its_start(convert, frequency, starts):
    periods = list(pd.period_range("2024-02-14 05:30", periods=2, freq=frequency))
    assert_array_equal(check_times(convert(periods), 2), np.array(starts, "M8[s]"))
    with pytest.raises(InputError, match="missing or infinite value, first in row 1"):
        check_times(convert([periods[0], pd.NaT]), 2)


@pytest.mark.parametrize("value", [pd.Interval(0, 1), pd.offsets.Day(), pd.Period("2024"), {}])
def test_an_object_that_is_no_time_is_an_input_error(value):
    with pytest.raises(InputError, match=r"timestamps or durations; got .* in row 1"):
        check_times([0.5, value], 2)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([0, np.nan], "missing or infinite value, first in row 1"),
        ([0, None], "missing or infinite value, first in row 1"),
        (np.array([0, "NaT"], "M8[s]"), "missing or infinite value, first in row 1"),
        (pd.Series([PARIS[0], pd.NaT]), "missing or infinite value, first in row 1"),
        (pl.Series([dt.date(2024, 1, 1), None]), "missing or infinite value, first in row 1"),
        (pa.array([0, None], pa.timestamp("s")), "missing or infinite value, first in row 1"),
        (["2024-01-01", "2024-01-02"], "got text"),
        (pd.Series(["2024-01-01", "2024-01-02"]), "got text"),
        ([True, False], "got dtype bool"),
        ([PARIS[0], pd.Timestamp(0)], "with and without a time zone, first in row 1"),
        ([dt.date(2024, 1, 1), 3], "mixes date with 3, first in row 1"),
        ([2**70, 0], "fit in 64 bits"),
        (np.array([1, 2], "m8[M]"), "fixed length"),
        ([1, 2, 3], r"one value for each row of X, shape \(2,\)"),
    ],
)
def test_invalid_times_raise(times, message):
    with pytest.raises(InputError, match=message):
        check_times(times, 2)


SECOND = dt.timedelta(seconds=1)


@pytest.mark.parametrize(
    ("times", "time_eps", "message"),
    [
        ([0, 1, 2], None, "time_eps must be set when times are given"),
        (None, 1, "time_eps needs times"),
        (INSTANTS, 600, "time_eps must be a timedelta, since times holds timestamps"),
        ([0, 1, 2], SECOND, "time_eps must be a number, since times holds numbers"),
        *(([0, 1, 2], eps, "a finite number from 0") for eps in (-1, np.nan, np.inf, "1s", True)),
        (INSTANTS, -SECOND, "a timedelta from 0"),
        (INSTANTS, np.timedelta64("NaT", "s"), "a timedelta from 0"),
        (INSTANTS, np.timedelta64(1, "M"), "in weeks or a shorter unit"),
        ([-(2**63), 0, 2**63 - 1], 2**63, "under 2\\^63 units"),
    ],
)
def test_times_and_time_eps_must_agree(times, time_eps, message):
    with pytest.raises(ValueError, match=message):
        dbscan(np.zeros((3, 2)), times=times, time_eps=time_eps)


@pytest.mark.parametrize(
    ("fitted_times", "times", "message"),
    [
        (None, [0, 1, 2], "the fit had none"),
        ([0, 1, 2], None, "the fit had them"),
        ([0, 1, 2], INSTANTS, "no common dtype"),
        ([0, 1, 2**60 + 1], [0.5, 1, 2], "no common dtype"),
    ],
)
def test_predict_needs_times_like_those_of_the_fit(fitted_times, times, message):
    model = DBSCAN(min_samples=1, time_eps=fitted_times and 2**61)
    with pytest.raises(InputError, match=message):
        model.fit(np.zeros((3, 2)), times=fitted_times).predict(np.zeros((3, 2)), times)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.float64])
def test_times_on_a_common_step_become_int32(dtype):
    times = (np.arange(1000) * 10**9 + 10**15).astype(dtype)
    actual = build_time_window(times, 2.5e9)
    assert_array_equal(actual.times, np.arange(1000, dtype=np.int32), strict=True)
    assert actual.threshold == 2
    times[500] += 5 * 10**8  # beyond the first sample
    actual = build_time_window(times, 2.5e9)
    assert (actual.times[499:502].tolist(), actual.threshold) == ([998, 1001, 1002], 5)
    times[500] += 1
    assert build_time_window(times, 2.5e9).times.itemsize == 8
