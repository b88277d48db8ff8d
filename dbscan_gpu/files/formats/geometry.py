"""Tables with a geometry column, whose points become the fields x, y, z and m."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import Array
from dbscan_gpu.files.columns import find_first_named
from dbscan_gpu.files.formats.arrow_tables import TableCloud, append_column, to_arrow, to_numpy
from dbscan_gpu.files.formats.arrow_types import decode_column

Coordinates = dict[str, Array]
"""float64 values by axis, in the order x, y, z, m. A missing point is NaN."""

WKB_POINT_TYPES = {"xy": 1, "xyz": 1001, "xym": 2001, "xyzm": 3001}
LITTLE_ENDIAN = 1


class GeometryTypeError(ValueError):
    """A geometry is not a single point."""

    def __init__(self, row_index: int, type_name: str) -> None:
        super().__init__(f"row {row_index + 1:,} is a {type_name}, not a point")


class GeometryCloud(TableCloud):
    """A table that may have a geometry column. The decoded coordinates are its last fields."""

    geometry_name: str | None = None
    axis_names = ""
    derived_names: Sequence[str] = ()
    """The columns that only repeat the geometry, such as bounding boxes."""
    geometry_error: str | None = None

    def decode_geometry(
        self, name: str, derived_names: Sequence[str] = (), *, keep_column: bool = True
    ) -> None:
        """Add the coordinates of the column `name`, if it contains points."""
        self.geometry_name, self.derived_names = name, derived_names
        try:
            coordinates = decode_points(self.columns[name])
        except GeometryTypeError as error:
            self.geometry_error = str(error)
            return
        if not keep_column:
            self.columns = self.columns.drop_columns(name)
        self.add_coordinates(coordinates)

    def add_coordinates(self, coordinates: Coordinates) -> None:
        """An axis z or m is omitted if no point has a value for it, as after a cast from 2-D."""
        coordinates = {
            axis: values
            for axis, values in coordinates.items()
            if axis in "xy" or not (len(values) and np.isnan(values).all())
        }
        taken_names = {name.strip().casefold() for name in self.names}
        prefix = ""
        while taken_names & {prefix + axis for axis in coordinates}:
            prefix += "geometry_"
        stored_count = self.columns.num_columns
        for axis, values in coordinates.items():
            self.columns = append_column(self.columns, prefix + axis, to_arrow(values))
        self.names, self.axis_names = list(self.columns.column_names), "".join(coordinates)
        self.geometry_axes = range(stored_count, stored_count + 2 + ("z" in coordinates))

    def check_has_points(self) -> None:
        has_axis_columns = all(find_first_named(self, axis) is not None for axis in "xy")
        if self.geometry_error and not has_axis_columns:
            advice = "convert the geometries to points, or select attributes with --columns"
            raise FileError(self.path, f"{self.geometry_error}; {advice}")

    def check_default_columns(self, indices: Sequence[int], X: Array) -> None:
        if self.geometry_axes[2:] and self.geometry_axes[2] in indices:
            coordinates = self.get_coordinates()
            is_2d = np.isnan(coordinates["z"]) & ~np.isnan(coordinates["x"])
            for row_index in np.flatnonzero(is_2d)[:1].tolist():
                x, y, z = (self.names[index] for index in self.geometry_axes)
                cause = f"row {row_index + 1:,} lacks z, which other points have"
                advice = f"pass --columns {x},{y}, or {x},{y},{z} to leave out such points"
                raise FileError(self.path, f"{cause}; {advice}", row_index)

    def get_coordinates(self) -> Coordinates:
        axes = enumerate(self.axis_names, self.geometry_axes[0])
        return {axis: self.get_field(index) for index, axis in axes}

    def get_stored_table(self) -> Any:
        """The columns of the file, without the decoded coordinates."""
        return self.columns.select(range(len(self.names) - len(self.axis_names)))

    def get_attributes(self) -> Any:
        """The columns of the file, without the geometry."""
        return self.drop_geometry(self.get_stored_table())

    def to_table(self, *, keep_text: bool = True) -> Any:
        stored_count = len(self.names) - len(self.axis_names)
        order = [*range(stored_count, len(self.names)), *range(stored_count)]
        return self.drop_geometry(self.columns.select(order))

    def drop_geometry(self, table: Any) -> Any:
        if not self.geometry_axes:
            return table
        dropped = {self.geometry_name, *self.derived_names}
        return table.select([i for i, name in enumerate(table.column_names) if name not in dropped])


def decode_points(column: Any) -> Coordinates:
    """The coordinates of a column of WKB or of GeoArrow's point structs."""
    column = decode_column(column)
    if pa.types.is_struct(column.type):
        children = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
        return {
            axis: np.ma.filled(to_numpy(children[axis]), np.nan)
            for axis in "xyzm"
            if axis in children
        }
    if pa.types.is_nested(column.type):
        raise GeometryTypeError(0, "list of coordinates")
    return _view_uniform_points(column) or _decode_with_shapely(column)


def encode_points(coordinates: Coordinates) -> Any:
    """An Arrow array of ISO WKB points, null where x and y are both missing."""
    axis_names = "".join(coordinates)
    records = np.empty(len(coordinates["x"]), _build_wkb_dtype(axis_names))
    records["byte_order"], records["type"] = LITTLE_ENDIAN, WKB_POINT_TYPES[axis_names]
    for axis, values in coordinates.items():
        records[axis] = values
    is_present = ~(np.isnan(coordinates["x"]) & np.isnan(coordinates["y"]))
    validity = pa.py_buffer(np.packbits(is_present, bitorder="little"))
    offsets = np.arange(len(records) + 1, dtype=np.int64) * records.itemsize
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(records.view(np.uint8))]
    return pa.Array.from_buffers(pa.large_binary(), len(records), buffers)


def _build_wkb_dtype(axis_names: str) -> np.dtype[Any]:
    return np.dtype(
        [("byte_order", "u1"), ("type", "<u4"), *((axis, "<f8") for axis in axis_names)]
    )


def _view_uniform_points(column: Any) -> Coordinates | None:
    """Decode WKB without an object for each row, if all rows are points with the same header."""
    if column.null_count or not len(column):
        return None
    type_code = int.from_bytes(column[0].as_py()[1:5], "little")
    axis_names = next((name for name, code in WKB_POINT_TYPES.items() if code == type_code), "xy")
    dtype, parts = _build_wkb_dtype(axis_names), []
    for chunk in filter(len, column.chunks):
        _, offset_buffer, data = chunk.buffers()
        offset_type = np.int64 if pa.types.is_large_binary(chunk.type) else np.int32
        offsets = np.frombuffer(offset_buffer, offset_type, chunk.offset + len(chunk) + 1)
        if (np.diff(offsets[chunk.offset :]) != dtype.itemsize).any():
            return None
        records = np.frombuffer(data, dtype, len(chunk), int(offsets[chunk.offset]))
        is_other_type = records["type"] != WKB_POINT_TYPES[axis_names]
        if is_other_type.any() or (records["byte_order"] != LITTLE_ENDIAN).any():
            return None
        parts.append(records)
    return {axis: np.concatenate([part[axis] for part in parts]) for axis in axis_names}


def _decode_with_shapely(column: Any) -> Coordinates:
    import shapely

    geometries = shapely.from_wkb(column.to_numpy())
    is_present = ~(shapely.is_missing(geometries) | shapely.is_empty(geometries))
    # Some GIS programs store each point as a MultiPoint with one member.
    is_other = is_present & (shapely.get_num_coordinates(geometries) != 1)
    for row_index in np.flatnonzero(is_other)[:1].tolist():
        raise GeometryTypeError(row_index, geometries[row_index].geom_type)
    values = np.full((len(geometries), 4), np.nan)
    values[is_present] = shapely.get_coordinates(geometries, include_z=True, include_m=True)
    return dict(zip("xyzm" if len(values) else "xy", values.T, strict=False))
