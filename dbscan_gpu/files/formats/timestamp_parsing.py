"""Parse a text column of timestamps, or of times of day. An ambiguous date order is an error.

A cell's *template* is its text with every digit replaced by 0. A column has few templates, so a
regular expression locates the fields once for each, and NumPy reads the digits of all its cells.
"""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dbscan_gpu.files.cloud import Array
from dbscan_gpu.files.errors import RowError
from dbscan_gpu.files.formats.arrow_tables import get_string_data, to_numpy
from dbscan_gpu.files.formats.number_parsing import is_missing

MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
MISSING_TIMES = ("nat", "nan")
MAX_TEMPLATE_LENGTH = 100
# As in POSIX: a year of two digits is in the century that starts here.
FIRST_TWO_DIGIT_YEAR = 1969
MAX_SPAN_RATIO = 2
# datetime64[ns] covers these years.
NANOSECOND_YEARS = (1678, 2261)

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?"
_DATE = r"""(?P<first>0{1,4}|[a-z]{3,9})\.?(?P<separator>[-/.\ ])\ ?
    (?P<second>00?|[a-z]{3,9})(?:\.?,?(?P=separator)\ ?)(?P<third>0{1,4})"""
_CLOCK = r"""(?P<hour>00?)(?P<colon>[:.])(?P<minute>00?)
    (?:(?P=colon)(?P<seconds>00?)(?:[.,](?P<fraction>0+))?)?
    (?:\s*(?P<meridiem>[ap])\.?m\.?)?"""
_ZONE = r"""(?:\s*(?P<utc>z|utc|gmt))?
    (?:\s*(?P<sign>[-+])(?P<zone_hour>00?)(?::?(?P<zone_minute>00))?(?:\ utc|\[[^]]+\])?)?"""
_PATTERNS = [
    re.compile(rf"\s*(?:{pattern})\s*", re.VERBOSE | re.IGNORECASE | re.ASCII)
    for pattern in (
        rf"{_WEEKDAY}{_DATE}(?:(?:[t_:]|,?\s+){_CLOCK}{_ZONE})?",
        rf"""(?P<first>0000)(?P<second>00)(?P<third>00)[t_\ ]
            (?P<hour>00)(?P<minute>00)(?:(?P<seconds>00)(?:[.,](?P<fraction>0+))?)?{_ZONE}""",
        rf"(?=0+:){_CLOCK}{_ZONE}",
    )
]


class _Part(NamedTuple):
    """The cells of one template."""

    rows: Array
    # (row count, template length) bytes.
    cells: Array
    match: re.Match[str]

    def get_text(self, name: str) -> str:
        return (self.match.groupdict().get(name) or "").lower()

    def read_number(self, name: str, max_digits: int = 9) -> Array:
        """A field's integer in each cell, or 0 if the template lacks it."""
        values = np.zeros(len(self.rows), np.int32)
        for offset in range(min(len(self.get_text(name)), max_digits)):
            values *= 10
            values += self.cells[:, self.match.start(name) + offset] & 15
        return values

    def create_error(self, cause: str, is_invalid: Array | None = None) -> RowError:
        index = 0 if is_invalid is None else int(is_invalid.argmax())
        return _create_cell_error(self.cells[index].tobytes(), int(self.rows[index]), cause)


def parse_timestamps(column: Any, date_order: str | None) -> tuple[Array, bool]:
    """Return datetime64 values, or timedelta64 if there are no dates, and whether they are UTC.

    A missing value is NaT. `date_order` is "dmy", "mdy" or "ymd"; None infers it from the cells.
    """
    parts = list(_split_by_template(column))
    has_date = _check_uniform(parts, ("first",), "a date")
    has_zone = _check_uniform(parts, ("utc", "sign"), "a UTC offset")
    digit_count = max((len(part.get_text("fraction")) for part in parts), default=0)
    unit_index = min(-(-digit_count // 3), 3)
    unit = ("s", "ms", "us", "ns")[unit_index]
    values = np.full(len(column), "NaT", f"{'M' if has_date else 'm'}8[{unit}]")
    days: list[Any] = _read_dates(parts, date_order, unit) if has_date else [0] * len(parts)
    for part, part_days in zip(parts, days, strict=True):
        ticks = (part_days * 86400 + _read_seconds(part, has_date)) * 1000**unit_index
        missing_digits = max(3 * unit_index - len(part.get_text("fraction")), 0)
        values.view(np.int64)[part.rows] = ticks + part.read_number("fraction") * 10**missing_digits
    return values, has_zone


def _create_cell_error(cell: bytes, row_index: int, cause: str) -> RowError:
    text = cell[:60].decode(errors="replace")
    return RowError(f"'{text}' in row {row_index + 1:,} {cause}", row_index)


def _split_by_template(column: Any) -> Iterator[_Part]:
    column = column.fill_null("") if column.null_count else column
    column = column.cast(pa.binary())
    row_starts = accumulate(map(len, column.chunks), initial=0)
    for chunk, row_start in zip(column.chunks, row_starts, strict=False):
        data = np.frombuffer(get_string_data(chunk), np.uint8)
        offsets = np.frombuffer(chunk.buffers()[1], np.int32, len(chunk) + 1, 4 * chunk.offset)
        offsets = offsets - offsets[0]
        digits = data - ord("0")
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data - digits * (digits < 10))]
        templates = pa.Array.from_buffers(pa.binary(), len(chunk), buffers).dictionary_encode()
        codes = to_numpy(pa.chunked_array([templates.indices]))
        row_lists = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        for template, rows in zip(templates.dictionary, row_lists, strict=False):
            # One character for each byte. Spreadsheets put a no-break space before AM.
            text = template.as_py().decode("latin-1")
            text = re.sub("\xc2\xa0|\xe2\x80\xaf", lambda space: " " * len(space[0]), text)
            if is_missing(text) or text.strip().lower() in MISSING_TIMES:
                continue
            cells = np.lib.stride_tricks.sliding_window_view(data, len(text))[offsets[rows]]
            matches = (p.fullmatch(text) for p in _PATTERNS if len(text) <= MAX_TEMPLATE_LENGTH)
            if (match := next(filter(None, matches), None)) is None:
                cause = "is not a timestamp such as 2024-01-31 14:05:00+01:00 or 31/01/2024 14:05"
                raise _create_cell_error(cells[0].tobytes(), row_start + int(rows[0]), cause)
            yield _Part(rows + row_start, cells, match)


def _check_uniform(parts: list[_Part], fields: tuple[str, ...], description: str) -> bool:
    """Return whether the cells have one of `fields`; raise if only some do."""
    flags = [any(map(part.get_text, fields)) for part in parts]
    if any(flags) and not all(flags):
        raise parts[flags.index(False)].create_error(f"lacks {description}, which other rows have")
    return all(flags)


def _read_seconds(part: _Part, has_date: bool) -> Array:
    """The seconds since midnight, in UTC if there is an offset."""
    hours, minutes, seconds, zone_hours, zone_minutes = map(
        part.read_number, ("hour", "minute", "seconds", "zone_hour", "zone_minute")
    )
    # 60 is a leap second.
    is_invalid = (minutes > 59) | (seconds > 60) | (zone_hours > 18) | (zone_minutes > 59)
    if meridiem := part.get_text("meridiem"):
        is_invalid |= hours > 12
        hours = hours % 12 + 12 * (meridiem == "p")
    seconds = hours * 3600 + minutes * 60 + seconds
    if (is_invalid := is_invalid | (has_date & (seconds > 86400))).any():
        raise part.create_error("is not a valid time", is_invalid)
    sign = -1 if part.get_text("sign") == "-" else 1
    utc_seconds: Array = seconds - sign * (zone_hours * 3600 + zone_minutes * 60)
    return utc_seconds.astype(np.int64)


def _read_dates(parts: list[_Part], date_order: str | None, unit: str) -> list[Array]:
    """Each part's days since 1970, in the only order of fields that is valid for all."""
    candidates = [_list_date_orders(part, date_order) for part in parts]
    open_orders = {order for orders in candidates if len(orders) > 1 for order in orders}
    results: dict[str, list[Array]] = {}
    errors = []
    for order in sorted(open_orders) or [""]:
        try:
            results[order] = [
                _read_days(part, order if order in orders else orders[0], unit)
                for part, orders in zip(parts, candidates, strict=True)
            ]
        except RowError as error:
            errors.append(error)
    if not results:
        # The order that holds the longest is the file's.
        raise max(errors, key=lambda error: error.row_index)
    days = next(iter(results.values()))
    if parts and date_order is None and (year_first_days := _read_year_first(parts, days, unit)):
        results = {name or "dmy": each for name, each in results.items()} | {"ymd": year_first_days}
    _, *alternatives = results.values()
    for other_days in alternatives:
        for part, first, other in zip(parts, days, other_days, strict=True):
            if (first != other).any():
                advice = " or ".join(f"--date-order {order}" for order in results)
                raise part.create_error(
                    f"has an ambiguous date order; pass {advice}", first != other
                )
    return days


def _read_year_first(parts: list[_Part], days: list[Array], unit: str) -> list[Array] | None:
    """The days in the order ymd, if they span far less time than the conventional order's `days`.

    Read day first, 24/01/30 and 24/01/31 would be a year apart.
    """
    if any(len(part.get_text(name)) > 2 for part in parts for name in ("first", "third")):
        return None
    try:
        other_days = [_read_days(part, "ymd", unit) for part in parts]
    except RowError:
        return None
    span, other_span = (np.ptp(np.concatenate(each)) for each in (days, other_days))
    return other_days if span > MAX_SPAN_RATIO * other_span else None


def _list_date_orders(part: _Part, date_order: str | None) -> list[str]:
    """The orders of day, month and year that the template allows."""
    first, second, third, separator = map(part.get_text, ("first", "second", "third", "separator"))
    if first.isalpha():
        return ["mdy"]
    if len(first) > 2:
        return ["ymd"]
    orders = ["dmy"] if second.isalpha() else ["dmy", "mdy"]
    if date_order in (*orders, "ymd"):
        return [str(date_order)]
    # By convention the day comes first between points, and the year only between hyphens.
    if separator == "." or second.isalpha():
        return ["dmy"]
    return [*orders, "ymd"] if separator == "-" and len(third) <= 2 else orders


def _read_days(part: _Part, order: str, unit: str) -> Array:
    fields = dict(zip(order, ("first", "second", "third"), strict=True))
    years, months, days = (part.read_number(fields[letter]) for letter in "ymd")
    year_text, month_text, day_text = (part.get_text(fields[letter]) for letter in "ymd")
    if month_text.isalpha():
        is_named = [name.startswith(month_text) for name in MONTH_NAMES]
        months[:] = is_named.index(True) + 1 if any(is_named) else 0
    if len(year_text) == 2:
        years = (years - FIRST_TWO_DIGIT_YEAR) % 100 + FIRST_TWO_DIGIT_YEAR
    first_year, last_year = int(years.min()), int(years.max())
    # The first day of each month of those years, and of the next month.
    month_starts = np.arange((first_year - 1970) * 12, (last_year - 1969) * 12 + 1).astype("M8[M]")
    month_starts = month_starts.astype("M8[D]").astype(np.int64)
    month_indices = (years - first_year) * 12 + months.clip(1, 12) - 1
    is_invalid = (months < 1) | (months > 12) | (days < 1)
    is_invalid |= days > np.diff(month_starts)[month_indices]
    if unit == "ns":
        is_invalid |= (years < NANOSECOND_YEARS[0]) | (years > NANOSECOND_YEARS[1])
    if year_text not in ("00", "0000") or not day_text.isdecimal():
        is_invalid[:] = True
    if is_invalid.any():
        raise part.create_error(f"is not a valid date in the order {order}", is_invalid)
    result: Array = month_starts[month_indices] + (days - 1)
    return result
