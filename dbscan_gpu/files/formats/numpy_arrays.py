"""NumPy's NPY and NPZ. An NPY output contains the labels alone."""

import math
from collections.abc import Sequence
from io import BufferedReader
from pathlib import Path
from typing import IO, BinaryIO, Self
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import (
    Array,
    Cloud,
    ParseOptions,
    RecordCloud,
    RowSelector,
    RowWriter,
    create_join_error,
    generate_column_names,
)
from dbscan_gpu.files.errors import create_count_error
from dbscan_gpu.files.formats.binary_records import read_array


class MatrixCloud(RecordCloud):
    """A plain 2-D array."""

    def __init__(self, path: Path, matrix: Array) -> None:
        super().__init__(path, matrix)
        self.names = generate_column_names(matrix.shape[1])
        self.default_columns = range(matrix.shape[1])

    def get_field(self, index: int) -> Array:
        return self.records[:, index]

    def get_float_matrix(self, indices: Sequence[int]) -> Array | None:
        if self.records.dtype.kind != "f":
            return None
        is_whole_matrix = list(indices) == list(self.default_columns)
        return self.records if is_whole_matrix else self.records.take(indices, axis=1)


class ArchiveCloud(Cloud):
    """Several arrays. Those as long as the largest are fields; others, such as a pose, are not."""

    def __init__(self, path: Path, arrays: dict[str, Array]) -> None:
        if not arrays:
            raise FileError(path, "it contains no array")
        row_count = len(max(arrays.values(), key=np.size))
        self.path = path
        self.names = [name for name, array in arrays.items() if len(array) == row_count]
        self.arrays = [arrays[name] for name in self.names]
        # With x, y and a z of another length, the default would silently omit z.
        for name in arrays.keys() - self.names:
            if name.lower() in ("x", "y", "z"):
                raise FileError(
                    path, f"'{name}' has length {len(arrays[name]):,}, not {row_count:,}"
                )
        matrices = [name for name, array in arrays.items() if array.ndim >= 2]
        if len(matrices) == 1 and matrices[0] in self.names and matrices[0] != "y":
            self.default_columns = [self.names.index(matrices[0])]

    def __len__(self) -> int:
        return len(self.arrays[0])

    def get_field(self, index: int) -> Array:
        return self.arrays[index]

    def can_be_axis(self, index: int) -> bool:
        # By scikit-learn's convention, X beside y contains the features and y the target.
        is_features = self.names[index] == "X" and "y" in self.names
        return math.prod(self.arrays[index].shape[1:]) == 1 and not is_features

    def concatenate_clouds(self, others: Sequence[Self]) -> Self:
        for other in others:
            for array, other_array in zip(self.arrays, other.arrays, strict=True):
                # Within one kind, the wider type contains every value of the other.
                if (array.dtype.kind, array.shape[1:]) != (
                    other_array.dtype.kind,
                    other_array.shape[1:],
                ):
                    raise create_join_error(self, other, "field types")
        parts = zip(self.arrays, *(other.arrays for other in others), strict=True)
        arrays = dict(zip(self.names, map(concatenate_arrays, parts), strict=True))
        return type(self)(self.path, arrays)


def concatenate_arrays(arrays: Sequence[Array]) -> Array:
    """Like `np.concatenate`, which would drop masks."""
    is_masked = any(map(np.ma.isMaskedArray, arrays))
    joined: Array = np.ma.concatenate(arrays) if is_masked else np.concatenate(arrays)
    return joined


def read_cloud(path: Path, parse_options: ParseOptions) -> Cloud:
    if parse_options.suffix == ".npy":
        with path.open("rb") as stream:
            return _create_cloud(path, _read_npy(path, stream, path.stat().st_size))
    arrays = {}
    with ZipFile(path) as archive:
        for member in archive.infolist():
            with archive.open(member) as member_stream:
                array = _read_npy(path, member_stream, member.file_size)
            if array.ndim:
                arrays[member.filename.removesuffix(".npy")] = array
    return _create_cloud(path, *arrays.values()) if len(arrays) == 1 else ArchiveCloud(path, arrays)


def _read_npy(path: Path, stream: IO[bytes], size: int) -> Array:
    """Like `np.load`, but checks the header's shape before allocating it."""
    is_first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_fortran_order, dtype = read_header(stream)
    if dtype.hasobject:
        raise FileError(path, "it contains pickled Python objects, not numbers")
    row_size = math.prod(shape[1:]) * dtype.itemsize
    if shape and shape[0] * row_size > (remaining_size := size - stream.tell()):
        raise create_count_error(path, shape[0], f"{remaining_size // row_size:,}")
    if math.prod(shape) * dtype.itemsize < size - stream.tell():
        raise FileError(path, "more data follows its array, as after several calls of np.save")
    if isinstance(stream, BufferedReader) and not dtype.names:
        values = read_array(stream, dtype, math.prod(shape))
        return values.reshape(shape, order="F" if is_fortran_order else "C")
    # An archive's member has no path, and only NumPy decodes the UTF-8 names of format 3.0.
    stream.seek(0)
    return npy.read_array(stream)


def _create_cloud(path: Path, array: Array) -> Cloud:
    if array.ndim == 1:
        return RecordCloud(path, array) if array.dtype.names else MatrixCloud(path, array[:, None])
    if array.ndim != 2:
        raise FileError(path, f"expected one row a point, but the array has shape {array.shape}")
    return MatrixCloud(path, array)


def create_writer(cloud: Cloud, path: Path) -> RowWriter:
    def write_rows(stream: BinaryIO, rows: RowSelector, labels: Array) -> None:
        # np.save would bypass the stream, and report a full disk without naming it.
        npy.write_array_header_1_0(stream, npy.header_data_from_array_1_0(labels))
        stream.write(np.ascontiguousarray(labels).data)

    return write_rows
