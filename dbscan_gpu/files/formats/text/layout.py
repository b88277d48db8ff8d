"""Find a text file's header row and decimal separator, from its first lines."""

import codecs
import re
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple, NoReturn

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import ParseOptions
from dbscan_gpu.files.formats.number_parsing import find_decimal_separators, is_missing, is_number
from dbscan_gpu.files.formats.text.sampling import Line, find_modal_column_count, sample_lines

XY_NAMES = frozenset("xy")


class Layout(NamedTuple):
    separator: str = ","
    newline: bytes = b"\n"
    preamble: bytes = b""
    """What comes before the header, or before the rows if there is none."""
    header: bytes | None = None
    """The header as written, without its line end."""
    subheader: bytes = b""
    """Comments and a point count between the header and the rows."""
    count_lines: tuple[Line, ...] = ()
    """The lines above the rows that contain one integer, which should be the row count."""
    first_row_number: int = 0
    """The line number of the first row."""
    names: tuple[str, ...] = ()
    column_count: int = 0
    data_offset: int = 0
    decimal_separators: frozenset[str] = frozenset()
    """The decimal separators that occur in the first rows."""


def find_layout(path: Path, content: bytes, parse_options: ParseOptions) -> Layout:
    """The layout of a file, from the first lines of its `content`."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise FileError(path, "it is UTF-16; save it as UTF-8")
    separator, lines = sample_lines(content, parse_options.decimal)
    if not lines:
        raise FileError(path, "the file contains no table, only blank lines")
    column_count = find_modal_column_count(lines)
    header, rows = _split_header(path, lines, column_count, parse_options.header)
    if header is None:
        _check_headerless(path, lines[: -len(rows)], rows, separator, parse_options.header is False)
    elif header.is_comment:
        # More comments may follow a header that is one, and CloudCompare adds the point count.
        rows = list(
            dropwhile(lambda row: row.is_comment or (column_count > 1 and _is_count(row)), rows)
        )
    preceding_lines = lines[: len(lines) - len(rows)]
    if column_count == 1 and ".csv" in str(
        parse_options.suffix
    ):  # The label will need a separator.
        separator = ";" if any("," in row.cells[0] for row in rows if row.cells) else ","
    newline = re.compile(rb"\r\n?|\n").search(content, lines[0].start)
    layout = Layout(
        separator,
        newline[0] if newline else b"\n",
        count_lines=tuple(line for line in preceding_lines if column_count > 1 and _is_count(line)),
        first_row_number=rows[0].number if rows else 0,
        column_count=column_count,
        decimal_separators=_detect_decimal_separators(rows, separator),
    )
    if header is None:
        return layout._replace(preamble=content[: rows[0].start], data_offset=rows[0].start)
    names = [name.strip() for name in header.cells]
    unnamed_count = column_count - len(names)
    return layout._replace(
        preamble=content[: header.start],
        header=content[header.start : header.end].rstrip(b"\r\n")
        + separator.encode() * unnamed_count,
        subheader=content[header.end : preceding_lines[-1].end],
        names=(*names, *[""] * unnamed_count),
        data_offset=preceding_lines[-1].end,
    )


def _is_count(line: Line) -> bool:
    is_single_cell = len(line.cells) == 1 and not line.is_comment
    return is_single_cell and bool(re.fullmatch(r"[0-9]{1,18}", line.cells[0].strip()))


def _detect_decimal_separators(rows: list[Line], separator: str) -> frozenset[str]:
    cells = [cell for row in rows for cell in row.cells]
    seen_separators = find_decimal_separators(cells)
    if not seen_separators and separator in ";\t" and not any("," in cell for cell in cells):
        # 4.598 above 460 is how a spreadsheet with decimal commas writes whole numbers.
        for column in zip(*(row.cells for row in rows), strict=False):
            numbers = [cell for cell in column if is_number(cell) and cell[-1].isdigit()]
            if len({"." in number for number in numbers}) == 2:
                return frozenset(",")
    return frozenset(seen_separators)


def _split_header(
    path: Path, lines: list[Line], column_count: int, has_header: bool | None
) -> tuple[Line | None, list[Line]]:
    """The header, if there is one, and the rows. Anything above them is a title."""
    complete_lines = [line for line in lines if len(line.cells) == column_count]
    complete_lines = [line for line in complete_lines if not line.is_comment] or complete_lines
    numeric_indices = _find_numeric_columns(complete_lines)
    first = next((line for line in complete_lines if _is_data(line, numeric_indices)), None)
    preceding_lines = [line for line in lines if first is None or line.number < first.number]
    # Some programs end each row with a separator, but not the header.
    has_trailing_separator = first is not None and not first.cells[-1].strip()
    header_candidates = [
        line
        for line in preceding_lines
        if column_count - has_trailing_separator <= len(line.cells) <= column_count
        and _could_be_header(line, numeric_indices)
    ]
    first_row = next(
        (line for line in complete_lines if not _is_title(line) and line not in header_candidates),
        complete_lines[0],
    )
    if header_candidates and has_header is not False:
        header = max(
            reversed(header_candidates), key=lambda line: (line.words >= XY_NAMES, len(line.words))
        )
    elif has_header:
        header = first_row
    else:
        return None, lines[lines.index(first_row) :]
    return header, lines[lines.index(header) + 1 :]


def _check_headerless(
    path: Path, titles: list[Line], rows: list[Line], separator: str, is_explicit: bool
) -> None:
    """Raise FileError if a title could be a row or a header, or the first row a header."""
    first_row = rows[0]

    def raise_line_error(line: Line, cause: str) -> NoReturn:
        cells = ", ".join(cell[:60] for cell in line.cells[:6])
        raise FileError(path, f"line {line.number} ({cells}) {cause}")

    if first_row.is_comment:
        raise FileError(path, "the file contains no table, only comments")
    mismatch = f"does not have the {len(first_row.cells)} cells of the rows below it"
    numeric_indices = _find_numeric_columns(
        [row for row in rows if len(row.cells) == len(first_row.cells)]
    )
    for line in titles:
        if _could_be_point(line, numeric_indices):
            raise_line_error(line, f"{mismatch}; if it is a title, put # before it")
    if is_explicit:
        return
    if titles and (last := titles[-1]).number == first_row.number - 1:
        is_plain = not (separator == " " or last.is_comment or _is_title(last) or _is_count(last))
        if last.words >= XY_NAMES or is_plain:
            raise_line_error(last, f"{mismatch}; if it is a title, pass --no-header")
        is_pairs = all(re.fullmatch(r"-?\d+,\d+", ",".join(row.cells)) for row in rows)
        if separator == "," and is_pairs and len(last.cells) == 1 and not last.is_comment:
            advice = "pass --no-header or --decimal ,"
            raise_line_error(
                last, f"could be a title, or name one column with decimal commas; {advice}"
            )
    # pandas names columns 0, 1, 2, and so on.
    filled = [cell.strip() for cell in first_row.cells if cell.strip()]
    is_sequence = len(filled) > 1 and filled == [str(index) for index in range(len(filled))]
    has_fractions = any(find_decimal_separators(row.cells) for row in rows)
    if _count_words(first_row, numeric_indices) or (is_sequence and has_fractions):
        raise_line_error(first_row, "could be a header or a point; pass --header or --no-header")


def _find_numeric_columns(lines: list[Line]) -> list[int]:
    """The indices of the numeric columns, determined from the last half of `lines`."""
    columns = zip(*(line.cells for line in lines[len(lines) // 2 :]), strict=True)
    filled = ([cell for cell in cells if not is_missing(cell)] for cells in columns)
    return [
        index
        for index, cells in enumerate(filled)
        if 2 * sum(map(is_number, cells)) >= len(cells) > 0
    ]


def _count_words(line: Line, numeric_indices: list[int]) -> int:
    """The number of non-numeric cells in numeric columns."""
    cells = (line.cells[index] for index in numeric_indices if index < len(line.cells))
    return sum(not (is_number(cell) or is_missing(cell)) for cell in cells)


def _is_data(line: Line, numeric_indices: list[int]) -> bool:
    return any(is_number(line.cells[index]) for index in numeric_indices) and not _count_words(
        line, numeric_indices
    )


def _could_be_header(line: Line, numeric_indices: list[int]) -> bool:
    """A header may contain numbers, such as years, if it also contains several names."""
    min_name_count = 2 if any(map(is_number, line.cells)) else min(len(numeric_indices), 1)
    is_padded_title = len(line.cells) > 1 and _is_title(line)
    has_names = _count_words(line, numeric_indices) >= min_name_count
    return has_names and not (is_padded_title or _could_be_point(line, numeric_indices))


def _could_be_point(line: Line, numeric_indices: list[int]) -> bool:
    """Mostly numbers, in the whole line or where the rows have theirs, as in BM1,10.5,20.5,nail."""
    if line.is_comment or line.words >= XY_NAMES:
        return False
    aligned_number_count = sum(
        is_number(line.cells[index]) for index in numeric_indices if index < len(line.cells)
    )
    number_count = sum(map(is_number, line.cells))
    return (
        aligned_number_count >= max(_count_words(line, numeric_indices), 2)
        or 2 * number_count > len(line.cells) > 1
    )


def _is_title(line: Line) -> bool:
    """Words in the first cell and nothing in the others."""
    first, *others = line.cells or [""]
    return not (is_number(first) or is_missing(first) or "".join(others).strip())
