"""PCD, ASCII, binary and compressed, through pypcd4."""

import re
import struct
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from pypcd4 import Encoding, MetaData, PointCloud

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import (
    Array,
    Cloud,
    ParseOptions,
    RowSelector,
    RowWriter,
    append_labels,
)
from dbscan_gpu.files.errors import create_count_error
from dbscan_gpu.files.formats.ascii_records import (
    PACKED_COLOUR_FIELDS,
    LineCloud,
    parse_records,
    read_lines,
    select_cells,
    write_labelled_lines,
)
from dbscan_gpu.files.formats.binary_records import read_array

PADDING_PREFIX = "#$%&~~"  # pypcd4 starts its names for the fields called _ with this.
COMPRESSION_HEADER = struct.Struct("<II")
PER_FIELD_KEYS = ("fields", "size", "type", "count")
MAX_VALUES_PER_POINT = 16_384
PAGE_SIZE = 4096
MAX_LZF_RATIO = 88  # Three bytes encode a match of at most 264.


class PcdCloud(LineCloud):
    def __init__(self, path: Path, records: Array, metadata: Any, lines: Array | None) -> None:
        super().__init__(path, records, metadata.build_dtype(), lines)
        self.metadata = metadata
        self.names = [name for name in self.names if not name.startswith(PADDING_PREFIX)]

    def get_field(self, index: int) -> Array:
        values = super().get_field(index)
        # PCL packs a colour into the bits of a float, and some colours are NaN bit patterns.
        is_colour = self.names[index] in PACKED_COLOUR_FIELDS and values.dtype == np.float32
        return values.view(np.uint32) if is_colour else values


def read_cloud(path: Path, parse_options: ParseOptions) -> Cloud:
    with path.open("rb") as stream:
        metadata = _read_header(path, stream)
        dtype, declared_count, lines = metadata.build_dtype(), metadata.points, None
        file_size = path.stat().st_size
        remaining_size = file_size - stream.tell()
        if metadata.data == Encoding.ASCII:
            # pypcd4 would reject tabs and repeated spaces.
            lines = read_lines(stream)
            if len(lines) != declared_count:
                raise create_count_error(path, declared_count, f"{len(lines):,}")
            if declared_count * len(dtype) > remaining_size:
                raise create_count_error(
                    path, declared_count, f"only {remaining_size:,} bytes of data"
                )
            records = parse_records(lines, dtype)
        elif metadata.data == Encoding.BINARY:
            records = read_array(
                stream, dtype, min(remaining_size // dtype.itemsize, declared_count)
            )
            if len(records) < declared_count or _contains_points(stream.read(), records, file_size):
                raise create_count_error(
                    path, declared_count, f"{remaining_size / dtype.itemsize:,.12g}"
                )
        else:
            records = _read_compressed(path, stream, metadata, remaining_size)
    return PcdCloud(path, records, metadata, lines)


def _contains_points(trailing_bytes: bytes, records: Array, file_size: int) -> bool:
    """Whether the bytes after the counted `records` are more than padding or a line end."""
    if trailing_bytes.strip(b"\0"):
        return trailing_bytes not in (b"\n", b"\r\n")
    # PCL fills the header's page, or the last one, with zeros. Other zeros may be points.
    is_page_padding = file_size - records.nbytes == PAGE_SIZE or not file_size % PAGE_SIZE
    return (
        bool(trailing_bytes) and not is_page_padding and not len(trailing_bytes) % records.itemsize
    )


def _read_compressed(path: Path, stream: BinaryIO, metadata: Any, byte_count: int) -> Array:
    dtype, data = metadata.build_dtype(), stream.read()
    compressed_size, uncompressed_size = COMPRESSION_HEADER.unpack_from(
        data.ljust(COMPRESSION_HEADER.size, b"\0")
    )
    if (
        compressed_size > byte_count
        or uncompressed_size != metadata.points * dtype.itemsize
        or uncompressed_size > compressed_size * MAX_LZF_RATIO
        or data[COMPRESSION_HEADER.size + compressed_size :].strip(b"\0\r\n")
    ):
        raise create_count_error(path, metadata.points, f"{byte_count:,} bytes of compressed data")
    # pypcd4 would parse the file's own header again, and more strictly.
    source = BytesIO(metadata.compose_header().encode() + data)
    records: Array = PointCloud.from_fileobj(source).pc_data.view(dtype)
    _reorder_multivalue_fields(records, metadata)
    return records


def _read_header(path: Path, stream: BinaryIO) -> Any:
    lines = {}
    for line in stream:
        key, *values = line.decode(errors="replace").split() or [""]
        lines[key] = values
        if key == "DATA":
            break
    else:
        raise ValueError("the header has no DATA line")
    # Older versions differ only in what they may leave out, but pypcd4 rejects them.
    lines.pop("VERSION", None)
    fields = lines.get("FIELDS", [])
    lines.setdefault("COUNT", ["1"] * len(fields))
    for name in fields:
        if not re.fullmatch(r"[\w.+-]+", name):
            raise FileError(path, f"pypcd4 cannot read the field name '{name[:60]}'; rename it")
    metadata = MetaData.parse_header([" ".join([key, *values]) for key, values in lines.items()])
    if len({len(getattr(metadata, key)) for key in PER_FIELD_KEYS}) > 1:
        raise ValueError("FIELDS, SIZE, TYPE and COUNT differ in length")
    for type_code, size in zip(metadata.type, metadata.size, strict=True):
        if size not in ((4, 8) if type_code == "F" else (1, 2, 4, 8)):
            raise ValueError(f"TYPE {type_code} cannot have SIZE {size}")
    if (value_count := sum(metadata.count)) > MAX_VALUES_PER_POINT:
        cause = f"COUNT declares {value_count:,} values per point"
        raise FileError(path, f"{cause}, and the limit is {MAX_VALUES_PER_POINT:,}")
    return metadata


def _reorder_multivalue_fields(records: Array, metadata: Any) -> None:
    """In compressed data a field's values are adjacent; pypcd4 reads them as separate columns."""
    names = iter(records.dtype.names or ())
    for count in metadata.count:
        group = [next(names) for _ in range(count)]
        if count > 1:
            columns = np.stack([records[name] for name in group]).reshape(-1, count).T
            for name, column in zip(group, columns, strict=True):
                records[name] = column


def create_writer(cloud: Cloud, path: Path) -> RowWriter:
    if not isinstance(cloud, PcdCloud):
        raise FileError(path, "only PCD can be written as PCD; use .parquet, .csv or .ply")
    fields = zip(*(getattr(cloud.metadata, key) for key in PER_FIELD_KEYS), strict=True)
    columns = zip(
        *(field for field in fields if not cloud.is_label(field[0])),
        (cloud.label_field, 4, "I", 1),
        strict=True,
    )
    output_metadata = cloud.metadata.derive(**dict(zip(PER_FIELD_KEYS, columns, strict=True)))
    lines, old_names = cloud.lines, cloud.records.dtype.names or ()
    kept_indices = [index for index, name in enumerate(old_names) if not cloud.is_label(name)]
    if lines is not None and len(kept_indices) < len(old_names):
        lines = select_cells(map(bytes.split, lines), kept_indices)
    # Readers disagree on the order of compressed fields with COUNT above 1.
    is_compressible = output_metadata.data != Encoding.ASCII and max(output_metadata.count) == 1
    binary_encoding = output_metadata.data if is_compressible else Encoding.BINARY

    def write_rows(stream: BinaryIO, rows: RowSelector, labels: Array) -> None:
        point_count, is_all_rows = len(labels), isinstance(rows, slice)
        metadata = (
            output_metadata
            if is_all_rows
            else output_metadata.derive(points=point_count, width=point_count, height=1)
        )
        if lines is None:
            records = append_labels(cloud.records[rows], labels, cloud.label_field)
            PointCloud(metadata, records).save(stream, binary_encoding)
        else:
            stream.write(metadata.compose_header().encode())
            write_labelled_lines(stream, lines[rows], labels)

    return write_rows
