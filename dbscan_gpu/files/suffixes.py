"""The format that each file name suffix denotes."""

from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from dbscan_gpu.errors import FileError, ParameterError


class FileFormat(Enum):
    LAS = auto()
    PLY = auto()
    PCD = auto()
    NUMPY = auto()
    RAW = auto()
    PARQUET = auto()
    TEXT = auto()
    GEOPACKAGE = auto()
    SHAPEFILE = auto()
    GEOJSON = auto()
    GPX = auto()
    HDF5 = auto()
    E57 = auto()


class SuffixSpec(NamedTuple):
    file_format: FileFormat
    output_suffix: str
    """The suffix of a labelled copy. If it differs from the input's, the input's is read-only."""


LABELS_ONLY_SUFFIX = ".npy"
SUFFIXES = {
    ".las": SuffixSpec(FileFormat.LAS, ".las"),
    ".laz": SuffixSpec(FileFormat.LAS, ".laz"),
    ".copc.laz": SuffixSpec(FileFormat.LAS, ".laz"),
    ".ply": SuffixSpec(FileFormat.PLY, ".ply"),
    ".pcd": SuffixSpec(FileFormat.PCD, ".pcd"),
    ".npy": SuffixSpec(FileFormat.NUMPY, LABELS_ONLY_SUFFIX),
    ".npz": SuffixSpec(FileFormat.NUMPY, LABELS_ONLY_SUFFIX),
    ".bin": SuffixSpec(FileFormat.RAW, LABELS_ONLY_SUFFIX),
    ".parquet": SuffixSpec(FileFormat.PARQUET, ".parquet"),
    ".geoparquet": SuffixSpec(FileFormat.PARQUET, ".geoparquet"),
    ".gpkg": SuffixSpec(FileFormat.GEOPACKAGE, ".gpkg"),
    ".shp": SuffixSpec(FileFormat.SHAPEFILE, ".shp"),
    ".geojson": SuffixSpec(FileFormat.GEOJSON, ".geojson"),
    ".gpx": SuffixSpec(FileFormat.GPX, ".gpkg"),
    ".e57": SuffixSpec(FileFormat.E57, ".ply"),
    **{suffix: SuffixSpec(FileFormat.HDF5, suffix) for suffix in (".h5", ".hdf5", ".hdf")},
    **{
        suffix + compression: SuffixSpec(FileFormat.TEXT, suffix + compression)
        for suffix in (".csv", ".tsv", ".xyz", ".extxyz", ".pts", ".asc", ".txt")
        for compression in ("", ".gz")
    },
}
MOLECULAR_SUFFIXES = (".xyz", ".extxyz")
SHAPEFILE_SIDECARS = (".shx", ".dbf", ".prj", ".cpg", ".qpj", ".qix", ".sbn", ".sbx", ".shp.xml")


def get_format_suffix(path: Path, advice: str = "") -> str:
    """The longest key of `SUFFIXES` that the name of `path` ends with, in any letter case."""
    matches = [suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)]
    if not matches:
        raise FileError(
            path, f"unknown format; the name must end in one of {_list_suffixes()}{advice}"
        )
    return max(matches, key=len)


def get_input_suffix(path: Path, explicit_suffix: str | None) -> str:
    """The format of an input: `explicit_suffix`, or else that of its name."""
    return explicit_suffix or get_format_suffix(path, ", or --input-format must name the format")


def parse_suffix(name: str, text: str) -> str:
    """The key of `SUFFIXES` for the value `text` of the parameter `name`."""
    if (suffix := f".{text.lower().lstrip('.')}") not in SUFFIXES:
        raise ParameterError(name, f"one of {_list_suffixes()}", text)
    return suffix


def find_sidecars(path: Path) -> dict[str, Path]:
    """The existing files that belong to the Shapefile `path`, by suffix; none for other formats."""
    if path.suffix.lower() != ".shp":
        return {}
    return {
        suffix: sidecar
        for suffix in SHAPEFILE_SIDECARS
        for sidecar in (path.with_suffix(suffix.upper()), path.with_suffix(suffix))
        if sidecar.exists()
    }


def _list_suffixes() -> str:
    return " ".join(suffix for suffix in SUFFIXES if suffix.count(".") == 1)


def check_writable(path: Path) -> None:
    """Raise FileError if the format of `path` is read-only."""
    suffix = get_format_suffix(path)
    if (output_suffix := SUFFIXES[suffix].output_suffix) != suffix:
        raise FileError(path, f"{suffix} files are read but not written; use {output_suffix}")
