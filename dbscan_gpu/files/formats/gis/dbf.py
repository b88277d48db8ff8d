"""Add a column to a Shapefile's dBASE table. GDAL would rewrite the other columns' digits."""

import struct

import numpy as np

from dbscan_gpu.files.cloud import Array, is_label

HEADER = struct.Struct("<4sIHH20s")  # Version and date, record count, header size, record size.
DESCRIPTOR = struct.Struct("<11sc4xBB14x")  # Name, type, width, decimals.
HEADER_END, FILE_END = b"\r", b"\x1a"
LABEL_WIDTH = 9  # Readers take wider columns for 64-bit integers.


def count_records(content: bytes) -> int:
    """The number of records, which the header and the file's size must agree on."""
    _, declared_count, header_size, record_size, _ = HEADER.unpack_from(content)
    actual_count = (len(content.removesuffix(FILE_END)) - header_size) // record_size
    if actual_count != declared_count:
        raise ValueError(f"its .dbf declares {declared_count:,} records, but has {actual_count:,}")
    return int(declared_count)


def append_labels(content: bytes, record_indices: Array, labels: Array, label_field: str) -> bytes:
    """The table with `labels` as its last column. Deleted records have no label."""
    start, record_count, header_size, record_size, reserved = HEADER.unpack_from(content)
    descriptors, position, field_offset = (
        [],
        HEADER.size,
        1,
    )  # A record starts with a deletion flag.
    is_kept = np.arange(record_size) == 0
    while position + DESCRIPTOR.size <= header_size and not content.startswith(
        HEADER_END, position
    ):
        name, _, width, _ = DESCRIPTOR.unpack_from(content, position)
        if not is_label(name.partition(b"\0")[0].decode("latin-1"), label_field):
            descriptors.append(content[position : position + DESCRIPTOR.size])
            is_kept[field_offset : field_offset + width] = True
        position, field_offset = position + DESCRIPTOR.size, field_offset + width
    descriptors.append(DESCRIPTOR.pack(label_field.encode(), b"N", LABEL_WIDTH, 0))
    old_records = np.frombuffer(content, np.uint8, record_count * record_size, header_size)
    cells = np.full(record_count, b" " * LABEL_WIDTH)
    if labels.max(initial=0) >= 10**LABEL_WIDTH:
        raise ValueError(f"a Shapefile's labels have at most {LABEL_WIDTH} digits")
    if len(labels):
        cells[record_indices] = np.strings.rjust(labels.astype(cells.dtype), LABEL_WIDTH)
    records = np.hstack(
        [
            old_records.reshape(record_count, record_size).compress(is_kept, axis=1),
            cells.view(np.uint8).reshape(record_count, LABEL_WIDTH),
        ]
    )
    declarations = b"".join(descriptors) + content[position:header_size]
    header = HEADER.pack(
        start, record_count, HEADER.size + len(declarations), records.shape[1], reserved
    )
    return b"".join([header, declarations, records.data, FILE_END])
