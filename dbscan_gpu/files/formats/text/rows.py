"""Write an Arrow table as lines of text."""

from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dbscan_gpu.files.formats.arrow_tables import get_string_data
from dbscan_gpu.files.formats.arrow_types import is_number
from dbscan_gpu.files.parallel import run_in_order

ROWS_PER_WRITE = 65_536


def write_rows(
    stream: BinaryIO, table: Any, separator: str, newline: bytes = b"\n", *, quote: bool = True
) -> None:
    """Write each row on a line."""
    format_rows(
        table, separator, newline, lambda lines: stream.write(get_string_data(lines)), quote=quote
    )


def format_rows(
    table: Any, separator: str, newline: bytes, consume: Callable[[Any], object], *, quote: bool
) -> None:
    """Pass each batch of lines to `consume`. Numbers get the fewest digits that read back the same.

    Arrow's own CSV writer would put quotes around all text, and so around every cell that was
    read as text. Here a cell is quoted only if it must be.
    """
    separator_scalar, newline_scalar, empty_scalar = map(
        _create_scalar, (separator.encode(), newline, b"")
    )

    def format_batch(batch: Any) -> Any:
        cells = [column.cast(pa.string()) for column in batch.columns]
        if quote:
            cells = [
                text
                if is_number(column.type) and not column.null_count
                else _quote_cells(text, separator)
                for column, text in zip(batch.columns, cells, strict=True)
            ]
        cells[-1] = _join_elementwise([cells[-1], newline_scalar], empty_scalar)
        return _join_elementwise(cells, separator_scalar)

    run_in_order(format_batch, list(filter(len, table.to_batches(ROWS_PER_WRITE))), consume)


def join_cells(cells: Sequence[bytes], separator: str) -> bytes:
    """One line, without its end."""
    quoted = _quote_cells(pa.concat_arrays([_create_array(cell) for cell in cells]), separator)
    return separator.encode().join(quoted.cast(pa.binary()).to_pylist())


def _quote_cells(cells: Any, separator: str) -> Any:
    # With a space as the separator, an unquoted empty cell would be lost.
    has_empty_cells = separator == " " and (
        cells.null_count or not pc.min(pc.binary_length(cells)).as_py()
    )
    text = bytes(get_string_data(cells))
    if not has_empty_cells and not any(special in text for special in f'{separator}"\r\n'.encode()):
        return cells
    pattern = f'[{separator}"\r\n]' + ("|^$" if has_empty_cells else "")
    cells = cells.fill_null(_create_scalar(b""))
    quote = _create_scalar(b'"')
    quoted = _join_elementwise(
        [quote, pc.replace_substring(cells, '"', '""'), quote], _create_scalar(b"")
    )
    return pc.if_else(pc.match_substring_regex(cells, pattern), quoted, cells)


def _join_elementwise(parts: list[Any], separator_scalar: Any) -> Any:
    return pc.binary_join_element_wise(*parts, separator_scalar, null_handling="replace")


def _create_scalar(text: bytes) -> Any:
    return _create_array(text)[0]


def _create_array(text: bytes) -> Any:
    """One cell, in whatever encoding."""
    offsets = pa.py_buffer(np.array([0, len(text)], np.int32))
    return pa.StringArray.from_buffers(1, offsets, pa.py_buffer(text))
