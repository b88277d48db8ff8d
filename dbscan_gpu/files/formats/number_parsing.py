"""Parse numbers with either decimal separator. An ambiguous value is an error."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.parallel import map_in_order

MISSING_VALUES = ("", "na", "n/a", "#n/a", "null", "none")
NOT_FINITE = r"[-+]?(?i:nan|inf|infinity)"
# Python and Arrow both understand these patterns.
THOUSANDS_SEPARATORS = {".": "[,' \u00a0\u202f]", ",": "[.' \u00a0\u202f]"}
NUMBER_PATTERNS = {
    separator: rf"[-+]?(([0-9]+([{separator}][0-9]*)?|[{separator}][0-9]+)([eE][-+]?[0-9]+)?"
    rf"|[1-9][0-9]{{0,2}}({thousands}[0-9]{{3}})+([{separator}][0-9]*)?)"
    for separator, thousands in THOUSANDS_SEPARATORS.items()
}
ANY_NUMBER = re.compile(f"{NUMBER_PATTERNS['.']}|{NUMBER_PATTERNS[',']}|{NOT_FINITE}")
CELLS_PER_CAST = 65_536
MAX_SAMPLED_LENGTH = 1000  # A longer cell counts as text when the layout is chosen.
SPACES = " \t\u00a0"


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal separator."""
    return bool(ANY_NUMBER.fullmatch(_normalize_cell(cell)))


def is_missing(cell: str) -> bool:
    return _normalize_cell(cell).lower() in MISSING_VALUES


def find_decimal_separators(cells: Iterable[str]) -> set[str]:
    """The decimal separators of the unambiguous cells."""
    patterns = {separator: re.compile(pattern) for separator, pattern in NUMBER_PATTERNS.items()}
    candidates = (
        [separator for separator in NUMBER_PATTERNS if patterns[separator].fullmatch(cell)]
        for cell in map(_normalize_cell, cells)
    )
    return {separators[0] for separators in candidates if len(separators) == 1}


def parse_numbers(
    cells: Any,
    path: Path,
    name: str,
    seen_separators: Collection[str] = (),
    decimal: str | None = None,
) -> Any:
    """A column of text as int64 or float64, null where a value is missing.

    `seen_separators` occur elsewhere in the file; `decimal` is the value of --decimal.
    """
    known_separator = decimal or (
        "." if "," not in seen_separators else "," if "." not in seen_separators else None
    )
    with suppress(pa.ArrowInvalid):
        return _cast_numbers(cells, known_separator)
    trimmed = pc.ascii_trim_whitespace(cells)
    is_empty = pc.is_in(pc.ascii_lower(trimmed), pa.array(MISSING_VALUES, trimmed.type))
    trimmed = pc.if_else(is_empty, pa.scalar(None, trimmed.type), trimmed)
    with suppress(pa.ArrowInvalid):
        return _cast_numbers(trimmed, known_separator)

    for typeset, plain in (("\u2212", "-"), ("\u00a0", " ")):
        trimmed = pc.ascii_trim_whitespace(pc.replace_substring(trimmed, typeset, plain))
    match_masks = {
        separator: _match_pattern(trimmed, f"{NUMBER_PATTERNS[separator]}|{NOT_FINITE}")
        for separator in NUMBER_PATTERNS
    }

    def raise_at_first(is_invalid: Any, cause: str) -> None:
        if (row_index := pc.index(is_invalid, True).as_py()) >= 0:
            cell = cells[row_index].as_buffer().to_pybytes()[:60].decode(errors="replace")
            raise FileError(
                path, f"row {row_index + 1:,}, column '{name}': '{cell}' {cause}", row_index
            )

    raise_at_first(pc.invert(pc.or_(*match_masks.values())), "is not a number")
    possible = [
        separator
        for separator in NUMBER_PATTERNS
        if pc.all(match_masks[separator], min_count=0).as_py()
    ]
    if decimal is None and len(possible) == 2:
        # Only integers and values such as 1,234 and 1.234 match both separators.
        decimal = "," if set(seen_separators) == {","} else "."
        other = "." if decimal == "," else ","
        is_ambiguous = pc.match_substring(trimmed, other if len(seen_separators) < 2 else ",")
        raise_at_first(
            is_ambiguous, "could be a fraction or thousands; pass --decimal . or --decimal ,"
        )
    separator = decimal or (
        possible[0] if possible else "," if set(seen_separators) == {","} else "."
    )
    raise_at_first(
        pc.invert(match_masks[separator]),
        f"is not a number with '{separator}' as its decimal separator",
    )
    plain = pc.replace_substring_regex(trimmed, rf"^\+|{THOUSANDS_SEPARATORS[separator]}", "")
    return _cast_numbers(plain, separator)


def _cast_numbers(cells: Any, separator: str | None) -> Any:
    """The fast path; raises `ArrowInvalid` for anything but digits, signs and `separator`."""
    if separator != "." and pc.any(pc.match_substring(cells, ".")).as_py():
        raise pa.ArrowInvalid("a point that may separate thousands")
    if separator == ",":
        cells = pc.replace_substring(cells, ",", ".")
    # Integers stay integers, since a float64 would round long ones.
    for data_type in (pa.int64(), pa.uint64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            return _cast_in_batches(cells, data_type)
    raise pa.ArrowInvalid("not a plain number")


def _cast_in_batches(cells: Any, data_type: Any) -> Any:
    """Cast in batches, because Arrow continues slowly after a cell that it cannot cast."""
    if len(cells) <= 100:
        return cells.cast(data_type)
    cells[:100].cast(data_type)
    batches = [
        cells[start : start + CELLS_PER_CAST] for start in range(0, len(cells), CELLS_PER_CAST)
    ]
    parts = map_in_order(lambda batch: batch.cast(data_type), batches)
    return pa.chunked_array([chunk for part in parts for chunk in part.chunks], data_type)


def _match_pattern(cells: Any, pattern: str) -> Any:
    return pc.match_substring_regex(cells, f"^({pattern})$")


def _normalize_cell(cell: str) -> str:
    if len(cell) > MAX_SAMPLED_LENGTH:
        return "text"
    return cell.strip(SPACES).replace("\u2212", "-")
