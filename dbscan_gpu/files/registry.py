"""Dispatch reading and writing to the module of a file's format."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import Cloud, ParseOptions, RowWriter
from dbscan_gpu.files.errors import translate_file_errors
from dbscan_gpu.files.suffixes import (
    MOLECULAR_SUFFIXES,
    SUFFIXES,
    FileFormat,
    check_writable,
    get_format_suffix,
    get_input_suffix,
)

if TYPE_CHECKING:
    from dbscan_gpu.files.crs import Crs

GEOMETRY_FORMATS = (
    FileFormat.PARQUET,
    FileFormat.GEOPACKAGE,
    FileFormat.SHAPEFILE,
    FileFormat.GEOJSON,
    FileFormat.GPX,
)
DEFAULT_PARSE_OPTIONS = ParseOptions()


def read_cloud(path: Path, parse_options: ParseOptions = DEFAULT_PARSE_OPTIONS) -> Cloud:
    """Read a whole file."""
    with _open_format(path, parse_options) as (module, suffix):
        cloud: Cloud = module.read_cloud(path, parse_options._replace(suffix=suffix))
    cloud.suffix, cloud.label_field = suffix, parse_options.label_field
    return cloud


def read_geometry_crs(path: Path, parse_options: ParseOptions) -> Crs | None:
    """The CRS of a file's geometry column, from its metadata. None if it has no such column."""
    _check_regular_file(path)
    if SUFFIXES[get_input_suffix(path, parse_options.suffix)].file_format not in GEOMETRY_FORMATS:
        return None
    with _open_format(path, parse_options) as (module, _):
        crs: Crs | None = module.read_geometry_crs(path, parse_options)
    return crs


def is_trajectory(path: Path, parse_options: ParseOptions) -> bool:
    """Whether a file has frames, which are clustered separately."""
    _check_regular_file(path)
    if not get_input_suffix(path, parse_options.suffix).startswith(MOLECULAR_SUFFIXES):
        return False
    with _open_format(path, parse_options) as (module, suffix):
        return bool(module.is_trajectory(path, parse_options._replace(suffix=suffix)))


def _check_regular_file(path: Path) -> None:
    if path.is_dir():
        raise FileError(path, "this is a directory; name the files in it")
    if path.exists() and not path.is_file():
        raise FileError(path, "it is a pipe or a device; save its content as a regular file first")


@contextmanager
def _open_format(path: Path, parse_options: ParseOptions) -> Iterator[tuple[ModuleType, str]]:
    """The module and suffix of an input's format. The block's errors become FileError."""
    _check_regular_file(path)
    suffix = get_input_suffix(path, parse_options.suffix)
    with translate_file_errors(path, f"truncated, damaged or not a {suffix} file"):
        if path.stat().st_size == 0:
            raise FileError(path, "the file is empty (0 bytes)")
        yield _import_format(SUFFIXES[suffix].file_format), suffix


def create_writer(cloud: Cloud, path: Path) -> RowWriter:
    """Create the writer of `cloud` in the format of `path`. Nothing is written yet."""
    check_writable(path)
    with translate_file_errors(path, "cannot be written"):
        module = _import_format(SUFFIXES[get_format_suffix(path)].file_format)
        write_rows: RowWriter = module.create_writer(cloud, path)
    return write_rows


def release_memory() -> None:
    """Return the unused memory of Arrow's pool to the system, so that the fit can use it."""
    if pyarrow := sys.modules.get("pyarrow"):
        pyarrow.default_memory_pool().release_unused()


def _import_format(file_format: FileFormat) -> ModuleType:
    """Import lazily, since the libraries are optional, and by statement, for import-linter."""
    match file_format:
        case FileFormat.LAS:
            from dbscan_gpu.files.formats import las

            return las
        case FileFormat.PLY:
            from dbscan_gpu.files.formats import ply

            return ply
        case FileFormat.PCD:
            from dbscan_gpu.files.formats import pcd

            return pcd
        case FileFormat.NUMPY:
            from dbscan_gpu.files.formats import numpy_arrays

            return numpy_arrays
        case FileFormat.RAW:
            from dbscan_gpu.files.formats import raw

            return raw
        case FileFormat.PARQUET:
            from dbscan_gpu.files.formats import parquet

            return parquet
        case FileFormat.TEXT:
            from dbscan_gpu.files.formats import text

            return text
        case FileFormat.GEOPACKAGE:
            from dbscan_gpu.files.formats.gis import geopackage

            return geopackage
        case FileFormat.SHAPEFILE:
            from dbscan_gpu.files.formats.gis import shapefile

            return shapefile
        case FileFormat.GEOJSON:
            from dbscan_gpu.files.formats.gis import geojson

            return geojson
        case FileFormat.GPX:
            from dbscan_gpu.files.formats.gis import gpx

            return gpx
        case FileFormat.HDF5:
            from dbscan_gpu.files.formats import hdf5

            return hdf5
        case FileFormat.E57:
            from dbscan_gpu.files.formats import e57

            return e57
