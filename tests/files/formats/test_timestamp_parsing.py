"""Timestamps as people save them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from dbscan_gpu.files.errors import RowError
from dbscan_gpu.files.formats.timestamp_parsing import parse_timestamps

TIMES = pd.Timestamp("1999-11-05") + pd.to_timedelta(np.arange(2000) * 400_020, "s")


def parse_cells(cells, date_order=None):
    """In two chunks, of which the second has an offset into its buffers."""
    array = pa.array(cells, pa.string())
    return parse_timestamps(pa.chunked_array([array[:1], array[1:]]), date_order)


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M:%S",
        " %Y-%m-%d %H:%M ",
        "%Y/%m/%d %H:%M:%S.%f",
        "%Y%m%dT%H%M%S",
        "%Y-%m-%d_%H.%M.%S",
        "%d/%m/%Y %H:%M",
        "%d-%m-%Y %H:%M:%S",
        "%d.%m.%y, %H:%M:%S,000",
        "%m/%d/%Y %I:%M:%S %p",
        "%m/%d/%y %I:%M\u202f%p",
        "%d-%b-%y %H:%M",
        "%a, %d %b %Y %H:%M:%S",
        "%B %d, %Y %I:%M%p",
        "%d/%b/%Y:%H:%M:%S",
    ],
)
def test_spellings_give_the_same_times(pattern):
    actual, is_utc = parse_cells(list(TIMES.strftime(pattern)))
    assert_array_equal(actual, TIMES.to_numpy())
    assert not is_utc


@pytest.mark.parametrize(
    ("pattern", "date_order"), [("%d/%m/%y", None), ("%d.%m.%y", None), ("%y/%m/%d", "ymd")]
)
def test_a_year_of_two_digits_that_could_be_a_day(pattern, date_order):
    expected = pd.date_range("2024-01-01", "2025-12-31")
    assert_array_equal(parse_cells(list(expected.strftime(pattern)), date_order)[0], expected)


def test_fields_need_no_padding():
    cells = [f"{t.day}/{t.month}/{t.year} {t.hour}:{t.minute:02}" for t in TIMES]
    assert_array_equal(parse_cells(cells)[0], TIMES.to_numpy())


def test_offsets_are_applied():
    suffixes = ["12:00Z", "12:00 UTC", "14:00+02:00", "06:30-0530", "13:00+01", "13:00 GMT+1"]
    actual, is_utc = parse_cells([f"2024-02-29 {suffix}" for suffix in suffixes])
    assert_array_equal(actual, np.full(6, "2024-02-29T12:00", "M8[s]"))
    assert is_utc


def test_fractions_and_missing_values():
    cells = ["2024-01-01 00:00:00.5", "", None, "NaT", "NA", "2024-01-01 00:00:00.1234567891"]
    expected = ["2024-01-01T00:00:00.5", *["NaT"] * 4, "2024-01-01T00:00:00.123456789"]
    assert_array_equal(parse_cells(cells)[0], np.array(expected, "M8[ns]"), strict=True)


def test_times_without_dates_are_durations():
    expected = np.array([0, 13 * 3600 + 300, 25 * 3600 + 1], "m8[s]")
    assert_array_equal(parse_cells(["12:00 AM", "1:05 pm", "25:00:01"])[0], expected, strict=True)


@pytest.mark.parametrize(
    ("cell", "date_order", "expected"),
    [
        ("01/02/2024", "dmy", "2024-02-01"),
        ("01/02/2024", "mdy", "2024-01-02"),
        ("01-02-24", "ymd", "2001-02-24"),
        ("01.02.2024", None, "2024-02-01"),
        ("02/02/2024", None, "2024-02-02"),
        ("2024-01-02", "dmy", "2024-01-02"),
    ],
)
def test_the_date_order(cell, date_order, expected):
    assert parse_cells([cell], date_order)[0] == np.datetime64(expected)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2024", "01/02/2024"], "ambiguous date order; pass --date-order dmy or .* mdy"),
        (["13-02-13", "13-02-24"], "ambiguous date order; pass --date-order dmy or .* ymd"),
        (["24/01/24", "24/01/25"], "ambiguous date order; pass --date-order dmy or .* ymd"),
        (["24.01.24", "24.01.25"], "ambiguous date order; pass --date-order dmy or .* ymd"),
        (["24-Jan-24", "24-Jan-25"], "ambiguous date order; pass --date-order dmy or .* ymd"),
        (["13/01/2024", "01/13/2024"], "not a valid date in the order dmy"),
        (["2024-02-29", "2023-02-29"], "not a valid date"),
        (["1 May 2024", "1 Mai 2024"], "not a valid date"),
        (["2024-01-01 23:59", "2024-01-01 24:01"], "not a valid time"),
        (["2024-01-01 10:00Z", "2024-01-01 10:00"], "lacks a UTC offset"),
        (["2024-01-01 10:00", "10:00"], "lacks a date"),
        (["2024-01-01 10:00", "2024-01-01 10:00 EST"], "not a timestamp"),
        (["2024-01-01", "30:05.0"], "not a timestamp"),
    ],
)
def test_an_error_names_the_cell_and_the_cause(cells, message):
    with pytest.raises(RowError) as caught:
        parse_cells(cells)
    assert caught.value.reason.startswith(f"'{cells[1]}' in row 2 ")
    assert caught.match(message)
