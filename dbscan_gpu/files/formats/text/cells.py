"""Split a text file into columns of cells. Bytes are never decoded, so any encoding survives."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import Array, ParseOptions
from dbscan_gpu.files.formats.arrow_tables import get_string_data, to_arrow, to_numpy
from dbscan_gpu.files.formats.number_parsing import is_number
from dbscan_gpu.files.formats.text.layout import Layout
from dbscan_gpu.files.parallel import map_in_order, split_rows

BLOCK_SIZE = 1 << 22
MAX_BLOCK_SIZE = 1 << 30
UNIT_SEPARATOR = "\x1f"
OPENING_QUOTE = re.compile(rb'"(?<![^\s\xbf]")')  # 0xBF ends a byte-order mark.
NON_BLANK = re.compile(rb"\S")


def read_content(path: Path, parse_options: ParseOptions, size: int | None = None) -> bytes:
    """The first `size` bytes of the decompressed file; by default all."""
    is_compressed = any(
        name.lower().endswith(".gz") for name in (path.name, str(parse_options.suffix))
    )
    with pa.input_stream(path, "gzip" if is_compressed else None) as stream:
        content: bytes = stream.read(size)
    return content


def read_cells(path: Path, content: bytes, layout: Layout) -> Any:
    """The rows below the header, as a table of text."""
    names = [str(index) for index in range(layout.column_count)]
    if not NON_BLANK.search(content, layout.data_offset):
        return pa.schema([(name, pa.string()) for name in names]).empty_table()
    if layout.separator == " " and (cells := read_single_spaced(content, layout, names)):
        return cells
    if layout.separator == " " and not OPENING_QUOTE.search(content, layout.data_offset):
        columns = split_at_spaces(path, _read_lines(path, content, layout), layout.column_count)
        return pa.Table.from_arrays(columns, names=names)
    cells = _read_table(path, content, layout, names)
    # After a quote that is never closed, Arrow reads the rest of the file as one cell.
    last_cell = cells.column(-1)[-1].as_buffer().to_pybytes() if len(cells) else b""
    unclosed = b'"' + last_cell.replace(b'"', b'""')
    cell_start = len(content) - len(unclosed)
    if content.endswith(unclosed) and (
        cell_start == layout.data_offset
        or chr(content[cell_start - 1]) in f"{layout.separator}\r\n"
    ):
        reason = f"row {len(cells):,} opens a quote that is never closed"
        raise FileError(path, reason, len(cells) - 1)
    _check_unbalanced_quotes(path, cells, layout.separator)
    return cells[: _count_unpadded_rows(cells)]


def read_row_lines(path: Path, content: bytes, layout: Layout, row_count: int) -> Any:
    """Each row's original line; None unless rows and lines correspond one to one."""
    try:
        lines = _read_lines(path, content, layout)
    except (FileError, pa.ArrowInvalid):
        return None
    padding = pc.binary_length(pc.ascii_trim(lines[row_count:], layout.separator))
    return lines[:row_count] if len(lines) >= row_count and not pc.max(padding).as_py() else None


def _read_lines(path: Path, content: bytes, layout: Layout) -> Any:
    """The lines below the header, without the blank ones."""
    lines = _read_table(path, content, layout._replace(separator=UNIT_SEPARATOR), ["line"]).column(
        0
    )
    blanks = " " if layout.separator == "\t" else " \t"

    def drop_blank_lines(chunk: Any) -> Any:
        sizes = pc.binary_length(pc.ascii_ltrim(chunk, blanks))
        return chunk if pc.min(sizes).as_py() else chunk.filter(sizes.cast(pa.bool_()))

    return pa.chunked_array(map_in_order(drop_blank_lines, lines.chunks), pa.string())


def _read_table(path: Path, content: bytes, layout: Layout, names: list[str]) -> Any:
    with suppress(pa.ArrowInvalid):
        return _read_csv(content, layout, names)
    invalid_rows = []

    def skip_if_blank(row: Any) -> str:
        if not row.text.strip(f" \t\x1a{layout.separator}"):
            return "skip"
        invalid_rows.append(row)
        return "error"

    try:
        # Arrow must decode a row to show it to the handler, and any bytes are valid Latin-1.
        _read_csv(content, layout, names, skip_if_blank, "latin-1")
    except pa.ArrowInvalid:
        if not invalid_rows:
            raise
        raise create_cell_count_error(
            path, invalid_rows[0].number, invalid_rows[0].actual_columns, len(names)
        ) from None
    return _read_csv(content, layout, names, skip_if_blank)


def _read_csv(
    content: bytes,
    layout: Layout,
    names: list[str],
    invalid_row_handler: Any = None,
    encoding: str = "utf8",
) -> Any:
    is_split = layout.separator != UNIT_SEPARATOR
    # Only a single thread counts the rows.
    read_options = csv.ReadOptions(
        use_threads=not invalid_row_handler,
        block_size=BLOCK_SIZE,
        column_names=names,
        encoding=encoding,
    )
    parse_options = csv.ParseOptions(
        delimiter=layout.separator,
        quote_char=is_split and '"',
        # Without quotes, Arrow finds the ends of its blocks without a serial pass over the rows.
        newlines_in_values=is_split and content.find(b'"', layout.data_offset) >= 0,
        invalid_row_handler=invalid_row_handler,
    )
    convert_options = csv.ConvertOptions(
        check_utf8=False, column_types=dict.fromkeys(names, pa.string())
    )
    # A copy: Arrow's threads need the GIL to release a Python buffer, which is unsafe at exit.
    rows = pa.allocate_buffer(len(content) - layout.data_offset)
    target, source = (
        np.frombuffer(rows, np.uint8),
        np.frombuffer(content, np.uint8)[layout.data_offset :],
    )
    map_in_order(lambda chunk: np.copyto(target[chunk], source[chunk]), split_rows(len(source), 1))
    while True:
        try:
            return csv.read_csv(pa.BufferReader(rows), read_options, parse_options, convert_options)
        except pa.ArrowInvalid as error:
            # Arrow has no other way to say that a row is longer than its block.
            if not re.search("straddling object|Empty CSV file or block", str(error)):
                raise
            if read_options.block_size >= MAX_BLOCK_SIZE:
                raise ValueError("a row is longer than the limit of 1 GB") from error
            read_options.block_size *= 4


def split_at_spaces(
    path: Path, lines: Any, column_count: int, row_indices: Array | None = None
) -> list[Any]:
    """The columns of `lines`. `row_indices` are their rows in the file, if they are a subset."""
    first_rows = np.cumsum([0, *map(len, lines.chunks)])

    def split_chunk(chunk_index: int) -> list[Any]:
        rows = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines.chunk(chunk_index)))
        lengths = to_numpy(pa.chunked_array([rows.value_lengths()]))
        for row in np.flatnonzero(lengths != column_count)[:1]:
            row_index = first_rows[chunk_index] + row
            row_index = row_index if row_indices is None else row_indices[row_index]
            raise create_cell_count_error(path, row_index + 1, lengths[row], column_count)
        cells = rows.flatten()
        return [
            cells.take(to_arrow(np.arange(index, len(cells), column_count)))
            for index in range(column_count)
        ]

    chunks = map_in_order(split_chunk, range(lines.num_chunks))
    return [
        pa.chunked_array([chunk[index] for chunk in chunks], pa.string())
        for index in range(column_count)
    ]


def read_single_spaced(content: bytes, layout: Layout, names: list[str]) -> Any:
    """The cells, if one space separates them: Arrow's parser is then faster. Otherwise None."""
    if all(content.find(byte, layout.data_offset) < 0 for byte in b'\t\v\f"'):
        with suppress(pa.ArrowInvalid):
            cells = _read_csv(content, layout, names)
            if all(pc.min(pc.binary_length(column)).as_py() for column in cells.columns):
                return cells
    return None


def create_cell_count_error(
    path: Path, row_number: int, cell_count: int, column_count: int
) -> FileError:
    cells = f"{cell_count} cell{'s' * int(cell_count != 1)}"
    reason = f"row {row_number:,} has {cells}, but the table has {column_count} columns"
    return FileError(path, reason, int(row_number) - 1)


def _check_unbalanced_quotes(path: Path, cells: Any, separator: str) -> None:
    """Two unbalanced quotes in a column, such as ditto marks, merge the rows between them."""
    for column in cells.columns:
        if not any(b"\n" in bytes(get_string_data(chunk)) for chunk in column.chunks):
            continue
        line_break_counts = to_numpy(pc.count_substring(column, "\n"))
        separator_counts = to_numpy(pc.count_substring(column, separator))
        is_table = (line_break_counts > 0) & (
            separator_counts == line_break_counts * (cells.num_columns - 1)
        )
        for row in np.flatnonzero(is_table).tolist():
            text = column[row].as_buffer().to_pybytes().decode(errors="replace")
            if sum(map(is_number, re.split(f"[{separator}\r\n]", text))) > 1:
                cause = "has an unbalanced quote, which joins it to the rows below; remove it"
                raise FileError(path, f"row {row + 1:,} {cause}", row)


def _count_unpadded_rows(cells: Any) -> int:
    """Spreadsheets pad a table with rows of bare separators."""
    if not len(cells) or any(column[-1].as_buffer().size for column in cells.columns):
        return len(cells)
    sizes = sum(to_numpy(pc.binary_length(column)) for column in cells.columns)
    return int(np.flatnonzero(sizes).max(initial=-1)) + 1
