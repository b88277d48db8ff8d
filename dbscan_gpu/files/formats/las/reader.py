"""Read LAS, LAZ and COPC, through laspy."""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import laspy
import numpy as np

from dbscan_gpu.files.cloud import Array, Cloud, ParseOptions, RecordCloud, create_join_error
from dbscan_gpu.files.crs import parse_las_crs
from dbscan_gpu.files.formats.binary_records import read_array
from dbscan_gpu.files.formats.las import records as las_records
from dbscan_gpu.files.formats.las.point_count import check_point_count
from dbscan_gpu.files.parallel import map_in_order, split_rows

HEADER_START = struct.Struct("<4s90xHII")
ADJUSTED_GPS_TIME_OFFSET = 1000  # In units of 1e6 seconds, as in the LAS 1.5 header.


class LasCloud(RecordCloud):
    def __init__(
        self,
        path: Path,
        records: Array,
        header: Any,
        vlrs: list[Any],
        evlrs: list[Any],
        trailing_bytes: bytes,
    ) -> None:
        super().__init__(path, records)
        self.header, self.vlrs, self.evlrs, self.trailing_bytes = (
            header,
            vlrs,
            evlrs,
            trailing_bytes,
        )
        self.names = ["x", "y", "z", *list(header.point_format.dimension_names)[3:]]
        self.crs = parse_las_crs(vlrs + evlrs)
        self.no_data_values = {
            entry.format_name(): entry.no_data
            for entry in las_records.parse_extra_bytes(vlrs)
            if entry.data_type != las_records.UNDOCUMENTED and entry.no_data is not None
        }

    def get_field(self, index: int) -> Array:
        header = self.header
        points = laspy.ScaleAwarePointRecord(
            self.records, header.point_format, header.scales, header.offsets
        )
        name = self.names[index]
        values = np.asarray(points[name])
        if name in self.no_data_values:
            # The no_data value is compared before the scale and offset are applied.
            return np.ma.array(values, mask=self.records[name] == self.no_data_values[name])
        return values

    def get_float_matrix(self, indices: Sequence[int]) -> Array | None:
        if max(indices) > 2:
            return None
        X = np.empty((len(self), len(indices)))

        def fill_chunk(rows: slice) -> None:
            for column, axis in enumerate(indices):
                scaled = self.records["XYZ"[axis]][rows] * self.header.scales[axis]
                np.add(scaled, self.header.offsets[axis], out=X[rows, column])

        map_in_order(fill_chunk, split_rows(len(X), self.records.itemsize))
        return X

    def get_deleted_mask(self) -> Array | None:
        # In LAS 1.0, that bit is part of the class.
        return (
            self.get_field(self.names.index("withheld")) != 0 if self.header.version.minor else None
        )

    def concatenate_clouds(self, others: Sequence[Self]) -> Self:
        return self.concatenate_records([self.records, *map(self._convert_offsets, others)], others)

    def _convert_offsets(self, other: Self) -> Array:
        """The records of `other` with this file's offsets; FileError if a point would change."""
        if "wavepacket_index" in self.names:
            raise create_join_error(self, other, "waveform records")
        for property_name, encoding in self._get_field_encodings().items():
            if other._get_field_encodings()[property_name] != encoding:
                raise create_join_error(self, other, property_name)
        steps = (other.header.offsets - self.header.offsets) / self.header.scales
        if (other.header.scales != self.header.scales).any() or not np.allclose(
            steps, steps.round(), rtol=0, atol=1e-4
        ):
            raise create_join_error(self, other, "scales or offsets")
        records = other.records.copy()
        for axis, step in zip("XYZ", steps.round().astype(np.int64), strict=True):
            records[axis] = shifted = records[axis] + step
            if (records[axis] != shifted).any():
                raise create_join_error(self, other, "offsets")
        return records

    def _get_field_encodings(self) -> dict[str, object]:
        """The header values that define the meaning of the stored numbers."""
        point_format = self.header.point_format
        return {
            "extra fields' scales or offsets": [
                (np.asarray(extra.scales).tolist(), np.asarray(extra.offsets).tolist())
                for extra in point_format.extra_dimensions
            ],
            "extra fields' no_data values": {
                name: value.tobytes() for name, value in self.no_data_values.items()
            },
            "GPS time offsets": "gps_time" in self.names and self._get_gps_time_offset(),
        }

    def _get_gps_time_offset(self) -> int | None:
        """What was subtracted from standard GPS time, or None for GPS week time."""
        encoding = self.header.global_encoding
        if encoding.gps_time_offset:
            return int(self.header.gps_time_offset)
        return ADJUSTED_GPS_TIME_OFFSET if encoding.gps_time_type else None


def read_cloud(path: Path, parse_options: ParseOptions) -> Cloud:
    size = path.stat().st_size
    with path.open("rb") as stream:
        if size < HEADER_START.size:
            raise ValueError("it is shorter than a LAS header")
        signature, header_size, points_offset, vlr_count = HEADER_START.unpack(
            stream.read(HEADER_START.size)
        )
        if signature != b"LASF":
            raise ValueError("it does not start with LASF")
        if not header_size <= points_offset <= size:
            raise ValueError(f"its points start at byte {points_offset:,} of {size:,}")
        stream.seek(header_size)
        vlrs = las_records.read_records(stream, las_records.VLR_HEADER, vlr_count, points_offset)

        stream.seek(0)
        reader = laspy.LasReader(stream, read_evlrs=False)
        header = reader.header
        if header.version.major != 1:
            raise ValueError(f"its version is {header.version}")
        if not (np.isfinite([header.scales, header.offsets]).all() and header.scales.all()):
            raise ValueError(f"its scales are {header.scales} and its offsets {header.offsets}")
        points_end, evlrs, trailing_bytes = size, [], b""
        if header.number_of_evlrs:
            points_end = stream.seek(min(header.start_of_first_evlr, size))
        elif points_offset < header.start_of_waveform_data_packet_record < size:
            # In LAS 1.3, the waveforms are all that follows the points.
            points_end = stream.seek(header.start_of_waveform_data_packet_record)
            trailing_bytes = stream.read()
        if check_point_count(path, stream, header, points_end) < 2:
            # The parallel decoder allocates the declared chunk size, however few points there are.
            reader.laz_backend = laspy.LazBackend.Lazrs
        stream.seek(points_end)
        evlrs = las_records.read_records(
            stream, las_records.EVLR_HEADER, header.number_of_evlrs, size
        )

        stream.seek(points_offset)
        if header.are_points_compressed:
            records = reader.read_points(-1).array
        else:  # laspy would first fill its buffer with zeros, which takes longer than reading.
            records = read_array(stream, header.point_format.dtype(), header.point_count)
        return LasCloud(path, records, header, vlrs, evlrs, trailing_bytes)
