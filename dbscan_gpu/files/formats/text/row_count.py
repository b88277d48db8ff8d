"""Check a text file's parsed rows against its bytes, without the parser."""

from pathlib import Path
from typing import Any

import numpy as np

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import Array
from dbscan_gpu.files.formats.arrow_tables import get_string_data
from dbscan_gpu.files.formats.text.layout import Layout
from dbscan_gpu.files.parallel import map_in_order, split_rows


def check_row_count(path: Path, content: bytes, layout: Layout, cells: Any) -> None:
    """Raise FileError if `cells` omits a line that contains data, or contradicts a point count."""
    data, row_count = memoryview(content)[layout.data_offset :], len(cells)
    if _count_lines(data) > row_count:
        # Blank lines and bare separators are no rows, and a quoted cell may span several lines.
        line_count = _count_lines(data, ignored=f' \t\x1a"{layout.separator}'.encode())
        texts = (
            bytes(get_string_data(chunk)) for column in cells.columns for chunk in column.chunks
        )
        break_count = sum(
            text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n") for text in texts
        )
        if line_count > row_count + break_count:
            cause = f"{line_count:,} lines contain data, but only {row_count:,} rows were parsed"
            raise FileError(path, f"{cause}; check its quotes and line ends")
    counts = [int(line.cells[0]) for line in layout.count_lines]
    if counts and row_count not in counts:
        cause = f"line {layout.count_lines[0].number} declares {counts[0]:,} points"
        advice = "if it is a title, put # before it"
        raise FileError(path, f"{cause}, but the file contains {row_count:,}; {advice}")


def _count_lines(data: memoryview, ignored: bytes = b"") -> int:
    """The number of lines that contain a byte other than those in `ignored`."""

    def count_chunk(chunk: slice) -> tuple[int, Array]:
        """The lines that start after the chunk's first byte, and whether its ends are breaks."""
        text = bytes(data[chunk]).translate(None, ignored) if ignored else data[chunk]
        codes = np.frombuffer(text, np.uint8)
        is_break = (codes == ord("\n")) | (codes == ord("\r"))
        start_count = int(np.count_nonzero(is_break[:-1] > is_break[1:]))
        return start_count, np.concatenate([is_break[:1], is_break[-1:]])

    line_count, is_at_line_start = 0, True
    for start_count, ends in map_in_order(count_chunk, split_rows(len(data), 1)):
        if len(ends):
            line_count += start_count + (is_at_line_start and not ends[0])
            is_at_line_start = bool(ends[1])
    return line_count
