"""Encode a Parquet file in parts, and concatenate them without decoding their pages.

PyArrow encodes a file on one thread, and cannot append an encoded row group. Pages do not depend on
their position, so only the offsets in the footer have to change.
"""

import struct
from collections.abc import Buffer, Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from dbscan_gpu.files.formats.thrift import I64, Struct, Tagged, decode_struct, encode_struct
from dbscan_gpu.files.parallel import run_in_order

MAX_GROUP_ROWS = 2**18
MAX_GROUP_BYTES = 2**27
# Row groups exceed those limits, up to PyArrow's default, so that the dictionaries of categorical
# columns add at most one byte for each row.
PYARROW_GROUP_ROWS = 2**20

MAGIC = b"PAR1"
TRAILER = struct.Struct("<I4s")  # The footer's size, and MAGIC.

# Field IDs from parquet.thrift. Parts have no page index or Bloom filter, which hold more offsets.
FILE_SCHEMA, FILE_ROW_COUNT, FILE_ROW_GROUPS = 2, 3, 4
GROUP_COLUMNS, GROUP_OFFSET, GROUP_ORDINAL = 1, 5, 7
COLUMN_OFFSET, COLUMN_METADATA = 2, 3
DATA_PAGE_OFFSET, DICTIONARY_PAGE_OFFSET = 9, 11


def write_table(table: Any, stream: BinaryIO, **options: Any) -> None:
    """`pq.write_table`, with each row group encoded on a thread."""
    options["write_page_index"] = False  # Also for one row group: the file may become a part.
    step = _choose_group_row_count(table)
    if len(table) <= step:
        pq.write_table(table, stream, **options)
        return

    def encode_part(start: int) -> Any:
        sink = pa.BufferOutputStream()
        pq.write_table(table.slice(start, step), sink, **options)
        return sink.getvalue()

    with concatenate_parts(stream) as append_part:
        run_in_order(encode_part, range(0, len(table), step), append_part)


@contextmanager
def concatenate_parts(stream: BinaryIO) -> Iterator[Callable[[Buffer], None]]:
    """A function that appends a Parquet file's rows to `stream`. The first sets the metadata."""
    footer: Struct = {}
    row_groups: list[Struct] = []
    row_count, position = 0, stream.write(MAGIC)

    def append_part(content: Buffer) -> None:
        nonlocal footer, row_count, position
        pages, part_footer = _split_file(memoryview(content))
        footer = footer or part_footer
        if part_footer[FILE_SCHEMA] != footer[FILE_SCHEMA]:
            raise ValueError("its row groups need different column types")
        if part_row_count := part_footer[FILE_ROW_COUNT].value:
            for row_group in _get_elements(part_footer, FILE_ROW_GROUPS):
                _move_row_group(row_group, position - len(MAGIC))
                row_groups.append(row_group)
            row_count, position = row_count + part_row_count, position + stream.write(pages)

    yield append_part
    footer[FILE_ROW_COUNT] = Tagged(I64, row_count)
    _get_elements(footer, FILE_ROW_GROUPS)[:] = row_groups
    stream.write(TRAILER.pack(stream.write(encode_struct(footer)), MAGIC))


def _choose_group_row_count(table: Any) -> int:
    row_count = min(MAX_GROUP_ROWS, MAX_GROUP_BYTES * len(table) // max(table.nbytes, 1))
    # Each row group repeats the whole dictionaries, which are all that an empty slice holds.
    dictionary_size: int = table.slice(0, 0).nbytes
    return max(row_count, min(dictionary_size, PYARROW_GROUP_ROWS), 1)


def _split_file(content: memoryview) -> tuple[memoryview, Struct]:
    """The pages and the footer."""
    footer_size, _ = TRAILER.unpack(content[-TRAILER.size :])
    footer_start = -TRAILER.size - footer_size
    return content[len(MAGIC) : footer_start], decode_struct(BytesIO(content[footer_start:]))


def _move_row_group(row_group: Struct, distance: int) -> None:
    row_group.pop(GROUP_ORDINAL, None)  # Only encryption needs it.
    offset_fields = [(row_group, GROUP_OFFSET)]
    for column in _get_elements(row_group, GROUP_COLUMNS):
        metadata = column[COLUMN_METADATA].value
        offset_fields += [
            (column, COLUMN_OFFSET),
            (metadata, DATA_PAGE_OFFSET),
            (metadata, DICTIONARY_PAGE_OFFSET),
        ]
    for fields, field_id in offset_fields:
        if field_id in fields and fields[field_id].value:  # 0 means unset.
            fields[field_id] = Tagged(I64, fields[field_id].value + distance)


def _get_elements(fields: Struct, field_id: int) -> list[Struct]:
    elements: list[Struct] = fields[field_id].value.value
    return elements
