"""Write CSV, TSV, XYZ, PTS, ASC and TXT."""

import re
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import (
    Array,
    Cloud,
    RowSelector,
    RowWriter,
)
from dbscan_gpu.files.formats import arrow_tables, arrow_types
from dbscan_gpu.files.formats.text.block_writer import create_block_writer
from dbscan_gpu.files.formats.text.blocks import BlockCloud
from dbscan_gpu.files.formats.text.cloud import PTS_HEADER_PREFIX, TextCloud, needs_pts_header
from dbscan_gpu.files.formats.text.compression import open_gzip
from dbscan_gpu.files.formats.text.layout import Layout
from dbscan_gpu.files.formats.text.rows import join_cells, write_rows
from dbscan_gpu.files.formats.text.sampling import COMMENT_PATTERN
from dbscan_gpu.files.suffixes import MOLECULAR_SUFFIXES, get_format_suffix

DEFAULT_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def create_writer(cloud: Cloud, path: Path) -> RowWriter:
    suffix, source_suffix = (
        each.removesuffix(".gz") for each in (get_format_suffix(path), cloud.suffix)
    )
    if isinstance(cloud, BlockCloud) and (
        suffix == source_suffix or {suffix, source_suffix} == set(MOLECULAR_SUFFIXES)
    ):
        write_text = create_block_writer(cloud)
    elif suffix in (".pts", ".extxyz") and suffix != source_suffix:
        raise FileError(path, f"only {suffix} can be written as {suffix}; use .xyz, .csv or .ply")
    else:
        write_text = _create_table_writer(
            cloud, path, suffix, is_same_format=suffix == source_suffix
        )

    def write_file(stream: BinaryIO, rows: RowSelector, labels: Array) -> None:
        with open_gzip(stream) if path.suffix.lower() == ".gz" else nullcontext(stream) as text:
            write_text(text, rows, labels)

    return write_file


def _create_table_writer(
    cloud: Cloud, path: Path, suffix: str, *, is_same_format: bool
) -> RowWriter:
    label_field = cloud.label_field
    if isinstance(cloud, TextCloud):
        table = arrow_tables.drop_label_column(
            cloud.columns.rename_columns(cloud.names), label_field
        )
        names = [
            name
            for name in cloud.encoded_names
            if not cloud.is_label(name.decode(errors="replace"))
        ]
    else:
        table = arrow_tables.drop_label_column(
            arrow_tables.flatten_list_columns(arrow_tables.convert_to_table(cloud)), label_field
        )
        names = [name.encode() for name in table.column_names]
    for field in table.schema:
        if not _has_text_form(field.type):
            raise arrow_tables.create_field_error(path, field.name, field.type)
    layout, lines = Layout(DEFAULT_SEPARATORS.get(suffix, " ")), None
    header: bytes | None = join_cells(names, layout.separator)
    if isinstance(cloud, TextCloud) and is_same_format:
        layout, header = cloud.layout, _build_original_header(cloud, names)
        if names == cloud.encoded_names and (lines := cloud.read_original_lines()) is not None:
            table = pa.Table.from_arrays([lines], names=["line"])
    label_rows = arrow_tables.LabelAppender(table, label_field)
    # Scanners write the point count on a line above the rows.
    point_count = cloud.sources[0][-1] if isinstance(cloud, TextCloud) else 0
    count_line = re.compile(
        rb"((?:\A|[\r\n]|\xef\xbb\xbf)[ \t]*)0*%d(?=[ \t]*[\r\n])" % point_count
    )

    def write_text(stream: BinaryIO, rows: RowSelector, labels: Array) -> None:
        separator, newline = layout.separator, layout.newline
        new_count = rb"\g<1>%d" % len(labels)
        stream.write(count_line.sub(new_count, layout.preamble))
        if header is not None:
            stream.write(header + (separator + label_field).encode() + newline)
        stream.write(count_line.sub(new_count, layout.subheader))
        write_rows(stream, label_rows(rows, labels), separator, newline, quote=lines is None)

    return write_text


def _build_original_header(cloud: TextCloud, names: list[bytes]) -> bytes | None:
    """The header of a copy in the file's own style, which has `names` before the label."""
    header, separator = cloud.layout.header, cloud.layout.separator
    if header is None and cloud.is_pts:
        is_needed = needs_pts_header(cloud.names)
        return PTS_HEADER_PREFIX + join_cells(names, separator) if is_needed else None
    if header is None:
        # Without names, a label in the second or third column would be read as a coordinate.
        is_needed = len(cloud.default_columns) in (1, 2)
        return b"# " * (separator == " ") + join_cells(names, separator) if is_needed else None
    if names == cloud.encoded_names:
        return header
    comment_match = COMMENT_PATTERN.match(header.decode(errors="replace"))
    start = comment_match[0] if comment_match and not COMMENT_PATTERN.match(cloud.names[0]) else ""
    return start.encode() + join_cells(names, separator)


def _has_text_form(data_type: Any) -> bool:
    data_type = data_type.value_type if pa.types.is_dictionary(data_type) else data_type
    # A duration would be written as a count, without its unit.
    is_other = pa.types.is_temporal(data_type) and not pa.types.is_duration(data_type)
    checks = (arrow_types.is_text, arrow_types.is_number, pa.types.is_boolean, pa.types.is_decimal)
    return is_other or pa.types.is_null(data_type) or any(check(data_type) for check in checks)
