"""Text whose rows come in counted blocks: the frames of molecular XYZ, and the scans of PTS."""

import codecs
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import Array, ParseOptions
from dbscan_gpu.files.errors import create_count_error
from dbscan_gpu.files.formats.arrow_tables import get_string_data, to_arrow
from dbscan_gpu.files.formats.number_parsing import is_number
from dbscan_gpu.files.formats.text.cells import create_cell_count_error, split_at_spaces
from dbscan_gpu.files.formats.text.cloud import PTS_HEADER_PREFIX, TextCloud, generate_pts_names
from dbscan_gpu.files.formats.text.layout import Layout
from dbscan_gpu.files.parallel import map_in_order, split_rows

COUNT_LINE = re.compile(rb"(?:\xef\xbb\xbf)?[ \t]*(\d{1,18})[ \t]*(?:\r?\n|\Z)")
# The columns of extended XYZ, as name:type:count triples.
PROPERTIES = re.compile(rb"""(?<![^\s])(?i:properties) *= *["']?((?:[^\s:"']+:[A-Z]:\d{1,4}:?)+)""")
CELL = re.compile(rb'"(?:\\.|[^"\\])*"|\S+')
LINES_PER_CHUNK = 65_536


class Block(NamedTuple):
    comment: bytes
    """The line after the count, with its end. In PTS it is a header, and optional."""
    row_count: int
    names: tuple[str, ...]


class BlockCloud(TextCloud):
    blocks: list[Block]
    lines: Any
    """The original line of each row, without trailing white space."""

    def check_default_columns(self, indices: Sequence[int], X: Array) -> None:
        return

    def concatenate_clouds(self, others: Sequence[Self]) -> Self:
        clouds = self, *others
        return (
            super()
            .concatenate_clouds(others)
            .replace_attributes(
                blocks=[block for cloud in clouds for block in cloud.blocks],
                lines=pa.chunked_array(
                    [chunk for cloud in clouds for chunk in cloud.lines.chunks], pa.string()
                ),
            )
        )


class Lines:
    """Random access to the lines of a file."""

    def __init__(self, content: bytes) -> None:
        self.content = content = normalize_newlines(content)
        codes = np.frombuffer(content, np.uint8)
        ends = map_in_order(
            lambda chunk: np.flatnonzero(codes[chunk] == ord("\n")) + chunk.start + 1,
            split_rows(len(codes), 1),
        )
        self.offsets = np.concatenate(
            [[0], *ends, [len(content)][: not content.endswith(b"\n")]],
            dtype=np.int64,
            casting="unsafe",
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> bytes:
        return (
            self.content[self.offsets[index] : self.offsets[index + 1]]
            if index < len(self)
            else b""
        )

    def skip_blank(self, index: int) -> int:
        while index < len(self) and not self[index].strip(b" \t\r\n\x1a"):
            index += 1
        return index

    def select_lines(self, indices: Array) -> Any:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.content)]
        lines = pa.Array.from_buffers(pa.large_string(), len(self), buffers)

        def select_chunk(start: int) -> Any:
            chunk = lines.take(to_arrow(indices[start : start + LINES_PER_CHUNK]))
            return pc.ascii_rtrim_whitespace(chunk.cast(pa.string()))

        starts = range(0, len(indices), LINES_PER_CHUNK)
        return pa.chunked_array(map_in_order(select_chunk, starts), pa.string())


def normalize_newlines(content: bytes) -> bytes:
    """`content` with LF for CR, if CR alone ends its lines."""
    return content if b"\n" in content else content.replace(b"\r", b"\n")


def has_several_blocks(content: bytes, *, has_comments: bool) -> bool:
    """Whether a count line follows the first block."""
    count_match = COUNT_LINE.match(normalize_newlines(content))
    if not count_match:
        return False
    lines = Lines(content)
    end = _find_first_row(lines, 0, has_comments) + int(count_match[1])
    return bool(COUNT_LINE.match(lines[lines.skip_blank(end)]))


def _find_first_row(lines: Lines, count_index: int, has_comments: bool) -> int:
    """The index of the first row of the block whose count is line `count_index`."""
    return count_index + 1 + (has_comments or lines[count_index + 1].startswith(PTS_HEADER_PREFIX))


def is_molecular(content: bytes) -> bool:
    """Whether an XYZ file is a count, a comment and atoms, and not a table with a count line."""
    match = re.match(COUNT_LINE.pattern + rb"(.*)\n(.*)", normalize_newlines(content))
    if not match:
        return False
    comment, cells = (line.decode(errors="replace").lower().split() for line in match.group(2, 3))
    if PROPERTIES.search(match[2]):
        return True
    # The second line of a table is its header or its first row.
    is_table = len(comment) == len(cells) and (
        {"x", "y"} <= set(comment)
        or (
            all(map(is_number, comment[1:4]))
            and list(map(is_number, comment[:1])) == list(map(is_number, cells[:1]))
        )
    )
    if len(cells) < 4 or not all(map(is_number, cells[1:4])) or is_table:
        return False
    # LAMMPS writes each atom's type number in place of its element.
    is_typed = cells[0].isdecimal() and (
        "timestep:" in comment or has_several_blocks(content, has_comments=True)
    )
    return (cells[0][0].isalpha() and not is_number(cells[0])) or is_typed


def read_blocks(
    path: Path, content: bytes, parse_options: ParseOptions, *, has_comments: bool
) -> BlockCloud:
    lines = Lines(content)
    blocks, line_indices = _find_blocks(path, lines, has_comments)
    row_lines = lines.select_lines(line_indices)
    block_indices = np.repeat(np.arange(len(blocks)), [block.row_count for block in blocks])
    columns = _split_rows(path, blocks, block_indices, row_lines)
    index_name = "frame" if has_comments else "scan"
    if index_name in columns:
        columns[f"{index_name}_"] = columns.pop(index_name)
    columns[index_name] = (
        to_arrow(np.arange(len(blocks))).cast(pa.string()).take(to_arrow(block_indices))
    )
    newline = b"\r\n" if lines[0].endswith(b"\r\n") else b"\n"
    if b"\n" not in content and b"\r" in content:
        newline = b"\r"
        blocks = [each._replace(comment=each.comment.replace(b"\n", newline)) for each in blocks]
    layout = Layout(
        " ",
        newline,
        preamble=codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b"",
        header=b"",
        names=tuple(columns),
        column_count=len(columns),
    )
    cloud = BlockCloud(path, b"", pa.table(columns), layout, parse_options)
    cloud.blocks, cloud.lines, cloud.default_columns = blocks, row_lines, ()
    return cloud


def _find_blocks(path: Path, lines: Lines, has_comments: bool) -> tuple[list[Block], Array]:
    """The blocks, and the line index of each row."""
    blocks, ranges, index = [], [], 0
    while (index := lines.skip_blank(index)) < len(lines):
        if not (count_match := COUNT_LINE.match(lines[index])):
            cause = f"line {index + 1:,} should be the point count of the next block"
            raise FileError(path, f"{cause}; the count above it does not match its rows")
        start, row_count = _find_first_row(lines, index, has_comments), int(count_match[1])
        comment = lines[start - 1] if start > index + 1 else b""
        if (index := start + row_count) > len(lines):
            raise create_count_error(
                path, row_count, f"{max(len(lines) - start, 0):,} below that line"
            )
        list_names = _list_molecular_names if has_comments else _list_pts_names
        blocks.append(
            Block(comment, row_count, list_names(comment, lines[start]) if row_count else ())
        )
        ranges.append(np.arange(start, index))
    return blocks, np.concatenate(ranges)


def _list_pts_names(header: bytes, first_row: bytes) -> tuple[str, ...]:
    names = header.removeprefix(PTS_HEADER_PREFIX).decode(errors="replace").split()
    return tuple(names or generate_pts_names(len(CELL.findall(first_row))))


def _list_molecular_names(comment: bytes, first_row: bytes) -> tuple[str, ...]:
    if match := PROPERTIES.search(comment):
        parts = match[1].decode(errors="replace").split(":")
        return tuple(
            "xyz"[index]
            if (name.lower(), count) == ("pos", "3")
            else name
            if count == "1"
            else f"{name}_{index}"
            for name, count in zip(parts[::3], parts[2::3], strict=False)
            for index in range(int(count))
        )
    cell_count = len(CELL.findall(first_row))
    return "element", *"xyz", *(f"column{number}" for number in range(5, cell_count + 1))


def _split_rows(
    path: Path, blocks: list[Block], block_indices: Array, lines: Any
) -> dict[str, Any]:
    """The columns of all blocks, by name. A cell is empty where its block lacks the column."""
    schemas: dict[tuple[str, ...], int] = {}
    schema_indices = np.array([schemas.setdefault(block.names, len(schemas)) for block in blocks])[
        block_indices
    ]
    all_names = dict.fromkeys(name for names in schemas for name in names) or dict.fromkeys("xyz")
    chunks: dict[str, list[Any]] = defaultdict(list)
    for names, index in schemas.items():
        if len(set(names)) < len(names):
            raise FileError(path, f"a block's header repeats a name: {', '.join(names)}")
        rows = np.flatnonzero(schema_indices == index)
        selected = lines if len(schemas) == 1 else lines.take(rows)
        columns = dict(zip(names, _split_cells(path, selected, len(names), rows), strict=True))
        for name in all_names:
            chunks[name] += columns[name].chunks if name in columns else [pa.repeat("", len(rows))]
    table = {name: pa.chunked_array(chunks[name], pa.string()) for name in all_names}
    if len(schemas) == 1:
        return table
    order = np.argsort(np.argsort(schema_indices, kind="stable"))
    return {name: column.take(order) for name, column in table.items()}


def _split_cells(path: Path, lines: Any, column_count: int, row_indices: Array) -> list[Any]:
    if not any(b'"' in bytes(get_string_data(chunk)) for chunk in lines.chunks):
        return split_at_spaces(path, lines, column_count, row_indices)
    rows = [
        [cell.strip(b'"') for cell in CELL.findall(line)]
        for line in lines.cast(pa.binary()).to_pylist()
    ]
    for row_index, cells in zip(row_indices, rows, strict=True):
        if len(cells) != column_count:
            raise create_cell_count_error(path, row_index + 1, len(cells), column_count)
    return [
        pa.chunked_array([pa.array(cells, pa.binary()).view(pa.string())])
        for cells in zip(*rows, strict=True)
    ]
