"""Write LAS and LAZ, through laspy."""

import filecmp
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any, BinaryIO, Self

import laspy
import lazrs
import numpy as np

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import (
    Array,
    Cloud,
    RowSelector,
    RowWriter,
    append_labels,
)
from dbscan_gpu.files.formats.las import records as las_records
from dbscan_gpu.files.formats.las.reader import LasCloud
from dbscan_gpu.files.parallel import map_in_order, split_rows

POINTS_PER_WRITE = 1_000_000
MINOR_VERSION_OFFSET, LEGACY_COUNTS_OFFSET = 25, 107
LEGACY_COUNTS = struct.Struct("<6I")
MAX_LEGACY_FORMAT = 5
WAVEFORM_SUFFIXES = (".wdp", ".WDP", ".wdz")


class _SharedPointFormat(laspy.PointFormat):  # type: ignore[misc]
    """laspy copies the header for each file. Copying this part would dominate a small file."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


def create_writer(cloud: Cloud, path: Path) -> RowWriter:
    if not isinstance(cloud, LasCloud):
        raise FileError(path, "only LAS and LAZ can be written as LAS; use .parquet, .csv or .ply")
    _check_waveforms(cloud, path)
    old_format = cloud.header.point_format
    if any(map(cloud.is_label, old_format.standard_dimension_names)):
        raise FileError(path, f"the labels cannot replace the standard field '{cloud.label_field}'")
    description, old_label = las_records.build_label_descriptor(
        cloud.vlrs + cloud.evlrs, old_format.num_extra_bytes, cloud.label_field
    )
    header = _build_labelled_header(
        cloud, old_format.num_extra_bytes - len(old_label) + 4, description
    )
    label_offset = old_format.num_standard_bytes + old_label.start
    size = old_format.size
    kept_bytes = (
        slice(None) if not old_label else np.r_[:label_offset, label_offset + len(old_label) : size]
    )
    old_bytes = cloud.records.view(np.uint8).reshape(-1, size)

    def write_rows(stream: BinaryIO, rows: RowSelector, labels: Array) -> None:
        compress = path.suffix.lower() == ".laz"
        with (
            _translate_write_errors(stream),
            laspy.LasWriter(
                stream, header, compress, closefd=False, encoding_errors="ignore"
            ) as las,
        ):
            starts = range(0, len(labels), POINTS_PER_WRITE)
            for batch in (slice(start, start + POINTS_PER_WRITE) for start in starts):
                old_records = (
                    old_bytes[rows][batch] if isinstance(rows, slice) else old_bytes[rows[batch]]
                )
                points = _build_points(old_records[:, kept_bytes], labels[batch], header)
                _grow_header(las.header, points)
                las.point_writer.write_points(points)
        _finalize_file(stream, las.header, cloud)

    return write_rows


def _build_points(old_bytes: Array, labels: Array, header: Any) -> Any:
    """laspy's records for the rows of `old_bytes`, each followed by its label."""
    records = np.ascontiguousarray(old_bytes).view([("record", np.void, old_bytes.shape[1])])
    labelled = append_labels(records.ravel(), labels, "label")
    return laspy.PackedPointRecord(labelled.view(header.point_format.dtype()), header.point_format)


def _grow_header(header: Any, points: Any) -> None:
    """Like `header.grow`, on threads. It takes longer than writing uncompressed points does."""

    def summarize_chunk(rows: slice) -> Any:
        summary = copy(header)
        summary.partial_reset()
        summary.grow(points[rows])
        return summary

    for summary in map_in_order(summarize_chunk, split_rows(len(points), header.point_format.size)):
        header.mins, header.maxs = (
            np.fmin(header.mins, summary.mins),
            np.fmax(header.maxs, summary.maxs),
        )
        header.min_gps_time = min(header.min_gps_time, summary.min_gps_time)
        header.max_gps_time = max(header.max_gps_time, summary.max_gps_time)
        header.number_of_points_by_return += summary.number_of_points_by_return
        header.point_count += summary.point_count


def _check_waveforms(cloud: LasCloud, path: Path) -> None:
    """Readers find external waveforms by the LAS file's own name, so a copy would lose them."""
    if not cloud.header.global_encoding.waveform_data_packets_external:
        return
    for suffix in WAVEFORM_SUFFIXES:
        source_waveforms, target_waveforms = (
            cloud.path.with_suffix(suffix),
            path.with_suffix(suffix),
        )
        if source_waveforms.exists() and not (
            target_waveforms.exists() and filecmp.cmp(source_waveforms, target_waveforms)
        ):
            is_split = "*" in path.name
            advice = (
                "use another --format"
                if is_split
                else f"first copy or link it to {target_waveforms}"
            )
            raise FileError(path, f"it would lack the waveforms in {source_waveforms}; {advice}")


@contextmanager
def _translate_write_errors(stream: BinaryIO) -> Iterator[None]:
    """lazrs hides the OSError of a failed write, so write again to raise it."""
    try:
        yield
    except lazrs.LazrsError:
        stream.write(bytes(1 << 16))
        stream.flush()
        raise


def _build_labelled_header(cloud: LasCloud, extra_byte_count: int, description: Any) -> Any:
    header = cloud.header.copy()
    point_format = _SharedPointFormat(header.point_format.id)
    point_format.add_extra_dimension(laspy.ExtraBytesParams("extra", f"{extra_byte_count}u1"))
    # laspy cannot write 1.0, whose layout is that of 1.1. `_finalize_file` restores the version.
    version = max(header.version, laspy.header.Version(1, 1))
    header.set_version_and_point_format(version, point_format)
    header.vlrs[:] = [
        *(
            record
            for record in cloud.vlrs
            if las_records.get_record_key(record) != las_records.EXTRA_BYTES
        ),
        description,
    ]
    return header


def _finalize_file(stream: BinaryIO, header: Any, cloud: LasCloud) -> None:
    """Append the waveforms and extended records, and update their offsets in the header."""
    evlrs = [
        record
        for record in cloud.evlrs
        if las_records.get_record_key(record) != las_records.EXTRA_BYTES
    ]
    end = stream.seek(0, 2)
    header.number_of_evlrs, header.start_of_first_evlr = len(evlrs), end if evlrs else 0
    header.start_of_waveform_data_packet_record = end if cloud.trailing_bytes else 0
    stream.write(cloud.trailing_bytes)
    for record in evlrs:
        if las_records.get_record_key(record) == las_records.WAVEFORMS:
            header.start_of_waveform_data_packet_record = stream.tell()
        las_records.write_extended_record(stream, record)
    stream.seek(0)
    header.write_to(stream, ensure_same_size=True, encoding_errors="ignore")
    stream.seek(MINOR_VERSION_OFFSET)
    stream.write(bytes([cloud.header.version.minor]))
    if header.point_format.id <= MAX_LEGACY_FORMAT and header.point_count < 2**32:
        # laspy zeroes these in LAS 1.4, so readers of LAS 1.3 would see no points.
        stream.seek(LEGACY_COUNTS_OFFSET)
        stream.write(LEGACY_COUNTS.pack(header.point_count, *header.number_of_points_by_return[:5]))
