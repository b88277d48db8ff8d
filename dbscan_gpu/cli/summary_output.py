"""`--summary`: the object table, in the units and the CRS of the input."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from dbscan_gpu.analysis.arguments import Table, format_column_names
from dbscan_gpu.analysis.summary.rows import Reducer
from dbscan_gpu.analysis.summary.table import Summary, SummaryOptions, build_summary
from dbscan_gpu.errors import FileError
from dbscan_gpu.files.atomic import Staging
from dbscan_gpu.files.cloud import Array
from dbscan_gpu.files.errors import translate_file_errors
from dbscan_gpu.files.groups import GroupKey
from dbscan_gpu.files.points import CoordinateSchema
from dbscan_gpu.metrics.column_order import is_latitude_first
from dbscan_gpu.parameters import Settings
from dbscan_gpu_kernels.common.arrays import split_into_blocks

if TYPE_CHECKING:
    from dbscan_gpu.files.crs import Crs

DELIMITERS = {".csv": ",", ".tsv": "\t"}
GIS_SUFFIXES = (".gpkg", ".geojson")
SUMMARY_SUFFIXES = (*DELIMITERS, ".parquet", *GIS_SUFFIXES)
COORDINATE_STATISTICS = ("centre", "min", "max")

# Text that a spreadsheet would evaluate as a formula.
FORMULA_PATTERN = re.compile(r"(?![+-]?[\d.]+([eE][+-]?\d+)?\Z)\s*[=+\-@]")


class SummaryOutput(NamedTuple):
    path: Path
    is_geometry_requested: bool
    has_weights: bool

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @property
    def has_geometry(self) -> bool:
        return self.is_geometry_requested or self.suffix in GIS_SUFFIXES

    @property
    def has_outlines(self) -> bool:
        return self.has_geometry and self.suffix not in DELIMITERS

    def check_format(self) -> None:
        """Raise FileError if the suffix is unsupported, or its library is missing."""
        if self.suffix not in SUMMARY_SUFFIXES:
            raise FileError(self.path, f"the name must end in one of {' '.join(SUMMARY_SUFFIXES)}")
        with translate_file_errors(self.path, "cannot be written"):
            if self.suffix not in DELIMITERS:
                import_module("pyarrow.parquet")
            if self.has_outlines:
                import_module("dbscan_gpu.files.formats.polygons")
            if self.suffix == ".gpkg":
                import_module("pyogrio")

    def check_columns(self, schema: CoordinateSchema) -> None:
        """Raise FileError if the coordinates have no geometry."""
        if self.has_geometry and schema.column_count < 2:
            cause = f"the only coordinate is {schema.names[0]}"
            raise FileError(self.path, f"geometry needs at least two coordinates, but {cause}")

    def write_summary(
        self,
        staging: Staging,
        reduce: Reducer,
        schema: CoordinateSchema,
        group_columns: Sequence[str],
        group_names: Sequence[GroupKey],
        settings: Settings,
    ) -> None:
        """Compute the table of the rows that `reduce` iterates over, and stage it."""
        names = format_column_names(schema.names, schema.column_count)
        summary = build_summary(
            reduce,
            SummaryOptions(
                names,
                settings.metric,
                settings.boxsize,
                self.has_weights,
                self.has_geometry,
                settings.n_jobs,
            ),
        )
        table = _convert_to_file_units(summary.table, names, schema.scales)
        if summary.group_codes is not None:
            keys = np.array(group_names, object).reshape(-1, len(group_columns))
            for column, values in zip(group_columns, keys[summary.group_codes].T, strict=True):
                table["group" if len(group_columns) == 1 else f"group_{column}"] = values
        is_utc = schema.times is not None and schema.times.is_utc
        with staging.open(self.path) as stream:
            if self.suffix in DELIMITERS:
                _write_text(stream, table, DELIMITERS[self.suffix], is_utc)
            elif self.has_outlines:
                from dbscan_gpu.files.formats.polygons import write_polygons

                outlines, crs = _georeference_outlines(summary, schema, settings)
                write_polygons(stream, self.path, _convert_to_arrow(table, is_utc), outlines, crs)
            else:
                import pyarrow.parquet as pq

                pq.write_table(_convert_to_arrow(table, is_utc), stream)


def _georeference_outlines(
    summary: Summary, schema: CoordinateSchema, settings: Settings
) -> tuple[Array, Crs | None]:
    """The hulls with x first, and their CRS if it is known."""
    import shapely

    from dbscan_gpu.files.crs import WGS84, parse_crs

    assert summary.build_outlines is not None
    outlines, crs = summary.build_outlines(), schema.crs
    if settings.metric.sphere is not None:
        return outlines, crs if crs and crs.is_latlon else parse_crs(WGS84)
    if list(schema.map_axes) == ["y", "x"] or is_latitude_first(schema.names):
        outlines = shapely.orient_polygons(shapely.transform(outlines, np.fliplr))
    return outlines, crs if sorted(schema.map_axes) == ["x", "y"] else None


def _convert_to_file_units(table: Table, names: Sequence[str], scales: Array | None) -> Table:
    """Undo the scaling of z in centres and bounds, and express durations in seconds."""
    table = dict(table)
    if scales is not None:
        for (name, scale), statistic in product(
            zip(names, scales, strict=True), COORDINATE_STATISTICS
        ):
            table[f"{statistic}_{name}"] = table[f"{statistic}_{name}"] / scale
    for name, column in table.items():
        if column.dtype.kind == "m":
            table[name] = column / np.timedelta64(1, "s")
        elif column.dtype.kind == "M":
            table[name] = _simplify_timestamps(column)
    return table


def _simplify_timestamps(column: Array) -> Array:
    """`column` in the coarsest unit, from seconds down, that holds it exactly."""
    candidates = (column.astype(f"M8[{unit}]") for unit in ("s", "ms", "us"))
    return next((each for each in candidates if (each == column).all()), column)


def _convert_to_arrow(table: Table, is_utc: bool) -> Any:
    import pyarrow as pa

    def convert_column(column: Array) -> Any:
        # The type of text is explicit, since an empty column of objects has none.
        data_type = pa.string() if column.dtype == object else None
        if column.dtype.kind == "M" and is_utc:
            data_type = pa.timestamp(np.datetime_data(column.dtype)[0], "UTC")
        return pa.array(column, data_type, from_pandas=True)

    return pa.table({name: convert_column(column) for name, column in table.items()})


def _write_text(stream: BinaryIO, table: Table, delimiter: str, is_utc: bool) -> None:
    text = io.TextIOWrapper(stream, "utf-8", "surrogateescape", newline="")
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(table)
    for rows in split_into_blocks(len(table["label"]), len(table)):
        columns = (_format_cells(column[rows], is_utc) for column in table.values())
        writer.writerows(zip(*columns, strict=True))
    text.detach()


def _format_cells(column: Array, is_utc: bool) -> Sequence[Any]:
    if column.dtype == object:
        return ["'" * bool(FORMULA_PATTERN.match(key)) + key for key in column]
    if column.dtype.kind == "M":
        column = np.datetime_as_string(column, timezone="UTC" if is_utc else "naive")
    cells: list[Any] = np.ma.array(column, mask=column != column).tolist()
    return cells
