"""The in-memory form of a file, common to all formats."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu.errors import FileError, ParameterError
from dbscan_gpu.files.parallel import map_in_order, split_rows

if TYPE_CHECKING:
    from dbscan_gpu.files.crs import Crs

LABEL_FIELD = "ClusterID"
NOISE, NOT_CLUSTERED = -1, -2

Array = NDArray[Any]
RowSelector = Array | slice
RowWriter = Callable[[BinaryIO, RowSelector, Array], Mapping[str, bytes] | None]
"""Writes the given rows of a cloud to a stream, with one label for each of those rows.

It returns the content of the format's sidecar files by suffix, if there are any.
"""


class ParseOptions(NamedTuple):
    """The options that resolve ambiguities in a file's content."""

    decimal: str | None = None
    header: bool | None = None
    fields: tuple[str, ...] = ()
    """The values of one point in a raw `.bin` file."""
    suffix: str | None = None
    """The format, if it is not that of the file's name."""
    dataset: str | None = None
    """An HDF5 dataset or group, or a GIS layer."""
    label_field: str = LABEL_FIELD


class Cloud(ABC):
    """The content of one file: rows of named fields, and the format's metadata."""

    path: Path
    names: list[str]
    suffix = ""
    """The key in `SUFFIXES` of the format that was read."""
    label_field = LABEL_FIELD
    """The field that a labelled copy gains or replaces."""
    crs: Crs | None = None
    geometry_axes: Sequence[int] = ()
    """The fields x, y and optionally z that were decoded from point geometries."""
    clustered_axes: Sequence[int] = ()
    """The coordinates that `extract_points` selected, with longitude before latitude."""
    is_clustered_in_degrees = False
    default_columns: Sequence[int] = ()
    """The coordinates, where the format implies them and no fields are called x and y."""
    unwritable_types: Sequence[str] = ()
    """Descriptions of the type annotations that every output loses. The values are unaffected."""
    has_header = False
    """Whether a text file names its columns, so that their order has no meaning."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def get_field(self, index: int) -> Array:
        """One field, with a value or a vector for each row. Missing values are NaN or masked."""

    @abstractmethod
    def concatenate_clouds(self, others: Sequence[Self]) -> Self:
        """This cloud followed by the rows of `others`, which have the same field names."""

    def get_values(self, index: int) -> Array:
        """One field of any type: also text, and timestamps as datetime64."""
        return self.get_field(index)

    def get_numeric_field(self, index: int) -> Array:
        """A field that must contain numbers."""
        values = self.get_field(index)
        if values.dtype.kind not in "biuf":
            raise self.create_type_error(index, values.dtype)
        return values

    def get_arrow_column(self, index: int) -> Any:
        """A field as a plain Arrow column, if the cloud stores it as one; otherwise None."""
        return None

    def get_float_matrix(self, indices: Sequence[int]) -> Array | None:
        """These fields as one floating-point matrix, if the format has a direct way to it."""
        return None

    def check_scalars(self, index: int, values: Array) -> Array:
        """`values`, which come from field `index` and must be one per row."""
        if values.ndim > 1:
            raise FileError(self.path, f"column '{self.names[index]}' has several values a row")
        return values

    def can_be_axis(self, index: int) -> bool:
        """Whether a field named x, y or z is one coordinate, not a matrix of features."""
        return True

    def is_label(self, name: str) -> bool:
        """Whether a labelled copy replaces the field `name`."""
        return is_label(name, self.label_field)

    def has_labels(self, index: int) -> bool:
        """Whether a field contains the labels of an earlier run."""
        return self.is_label(self.names[index]) or is_label(self.names[index], LABEL_FIELD)

    def check_default_columns(self, indices: Sequence[int], X: Array) -> None:
        """Raise FileError if the values `X` of the default columns may not be coordinates."""
        return

    def check_has_points(self) -> None:
        """Raise FileError if the file has geometries, but they are not points."""
        return

    def get_deleted_mask(self) -> Array | None:
        """The rows that the format marks as deleted, which are copied but not clustered."""
        return None

    def encode_categories(self, index: int) -> tuple[Array, list[str | None]]:
        """Each row's index among a field's distinct values, and their names.

        A missing value has the index -1 or the name None.
        """
        values = self.get_field(index)
        is_present, values = np.ma.filled(values == values, False), np.asarray(values)
        distinct = np.unique(values[is_present])
        codes = np.where(is_present, np.searchsorted(distinct, values), -1)
        return codes, [format_category(value) for value in distinct.tolist()]

    def replace_attributes(self, **changes: object) -> Self:
        """A shallow copy with some attributes replaced."""
        result = copy(self)
        vars(result).update(changes)
        return result

    def create_type_error(self, index: int, data_type: object) -> FileError:
        return FileError(
            self.path, f"column '{self.names[index]}' contains {data_type}, not numbers"
        )


class RecordCloud(Cloud):
    """A cloud whose rows are a structured array."""

    def __init__(self, path: Path, records: Array) -> None:
        self.path = path
        self.records = records
        self.names = list(records.dtype.names or ())

    def __len__(self) -> int:
        return len(self.records)

    def get_field(self, index: int) -> Array:
        return self.records[self.names[index]]

    def can_be_axis(self, index: int) -> bool:
        dtype, name = self.records.dtype, self.names[index]
        return not (name in (dtype.names or ()) and dtype[name].shape)

    def concatenate_clouds(self, others: Sequence[Self]) -> Self:
        return self.concatenate_records(
            [self.records, *(other.records for other in others)], others
        )

    def concatenate_records(self, records: Sequence[Array], others: Sequence[Self]) -> Self:
        """A copy of this cloud that contains `records`: its own, then one array from each other."""
        for other in others:
            if other.records.dtype != self.records.dtype:
                raise create_join_error(self, other, "field types")
        return self.replace_attributes(records=np.concatenate(records, dtype=self.records.dtype))


def create_join_error(first: Cloud, other: Cloud, property_name: str) -> FileError:
    """The error for files whose points cannot be stored together without loss."""
    cause = f"its {property_name} differ from those of {first.path}"
    return FileError(other.path, f"{cause}, so their points cannot share a cluster's file")


def format_category(value: object) -> str | None:
    """The name that matches a value across files, of which one may store 7 and another 7.0."""
    if isinstance(value, float | Decimal) and math.isfinite(value) and value == int(value):
        return str(int(value))
    return str(value) if value == value else None


def is_label(name: str, label_field: str) -> bool:
    return name.strip().casefold() == label_field.casefold()


def check_label_field(parameter_name: str, label_field: str) -> None:
    """Raise ParameterError unless `label_field` is a valid name in every format."""
    if not re.fullmatch(r"(?![xyzXYZ]$)[A-Za-z_][A-Za-z0-9_]{0,31}", label_field):
        expected = "up to 32 letters, digits and underscores, not x, y, z or starting with a digit"
        raise ParameterError(parameter_name, expected, label_field)


def generate_column_names(column_count: int, *, starts_with_xyz: bool = False) -> list[str]:
    """Names for unnamed columns. Up to three columns are assumed to be coordinates."""
    names = [f"column{number}" for number in range(1, column_count + 1)]
    if starts_with_xyz or column_count <= 3:
        names[:3] = "xyz"[:column_count]
    return names


def append_labels(records: Array, labels: Array, label_field: str) -> Array:
    """A packed copy of a structured array, with the labels as its last field."""
    kept_names = [name for name in records.dtype.names or () if not is_label(name, label_field)]
    fields = [(name, records.dtype[name]) for name in kept_names]
    labelled = np.empty(len(records), [*fields, (label_field, "<i4")])
    source, target = records[kept_names], labelled[kept_names]
    if records.dtype == np.dtype(fields) and not records.dtype.hasobject:
        # One copy for each record, not one for each field.
        record_type = np.dtype((np.void, records.itemsize))
        source, target = records.view(record_type), labelled.getfield(record_type)

    def fill_chunk(rows: slice) -> None:
        target[rows], labelled[label_field][rows] = source[rows], labels[rows]

    map_in_order(fill_chunk, split_rows(len(records), labelled.itemsize))
    return labelled
