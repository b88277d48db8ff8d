"""Read a compound table, an (n, d) array or a group of columns from HDF5, through h5py."""

import math
import posixpath
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import h5py
import numpy as np

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import (
    Array,
    Cloud,
    ParseOptions,
    create_join_error,
    generate_column_names,
    is_label,
)
from dbscan_gpu.files.errors import translate_file_errors
from dbscan_gpu.files.formats.datasets import select_dataset
from dbscan_gpu.files.formats.hdf5.catalogue import Catalogue, Entry, list_datasets

AXIS_NAMES = ("x", "y", "z")
MIN_TRANSPOSED_POINT_COUNT = 10
PYTABLES_INDEX = re.compile(r"(^|/)_i_")

_READ_LOCK = threading.Lock()  # Otherwise each field's thread would read the whole table.


class Field(NamedTuple):
    dataset: str
    key: str | int | None = None
    """A table's member or an array's column; None for the whole dataset."""


class Hdf5Cloud(Cloud):
    """Fields from the datasets of one group. A dataset is read when a field first needs it."""

    def __init__(
        self, path: Path, fields: list[Field], names: list[str], entries: dict[str, Entry]
    ) -> None:
        self.path, self.fields, self.names = path, fields, names
        self.entries = {field.dataset: entries[field.dataset] for field in fields}
        self.arrays: dict[str, Array] = {}
        self.row_count = entries[fields[0].dataset].shape[0]

    def __len__(self) -> int:
        return self.row_count

    def get_array(self, dataset: str) -> Array:
        with _READ_LOCK, translate_file_errors(self.path, f"'{dataset}' cannot be read"):
            if dataset not in self.arrays:
                with h5py.File(self.path) as file:
                    self.arrays[dataset] = _read_dataset(file[dataset])
        return self.arrays[dataset]

    def get_field(self, index: int) -> Array:
        dataset, key = self.fields[index]
        values = self.get_array(dataset)
        if key is not None:
            values = values[key] if isinstance(key, str) else values[:, key]
        if self.entries[dataset].encoding:
            values = self.entries[dataset].decode_values(values)
        if values.dtype.names:
            raise self.create_type_error(index, "nested records")
        if values.dtype.kind == "S":  # A C program may leave any bytes after the terminator.
            codes = np.ascontiguousarray(values)[..., None].view(np.uint8)
            codes = codes * np.logical_and.accumulate(codes != 0, axis=-1)
            values = codes.view(f"S{values.itemsize}")[..., 0]
        if h5py.check_string_dtype(values.dtype):
            return np.strings.decode(values.astype(bytes), errors="backslashreplace")
        return values

    def get_float_matrix(self, indices: Sequence[int]) -> Array | None:
        datasets, keys = zip(*(self.fields[index] for index in indices), strict=True)
        if (
            not all(isinstance(key, int) for key in keys)
            or self.entries[datasets[0]].dtype.kind != "f"
            or self.entries[datasets[0]].encoding
        ):
            return None
        matrix = self.get_array(datasets[0])
        return matrix if keys == tuple(range(matrix.shape[1])) else matrix.take(keys, axis=1)

    def can_be_axis(self, index: int) -> bool:
        dataset, key = self.fields[index]
        entry = self.entries[dataset]
        if key is None:  # Beside a selected array, x and y are other data.
            return self.fields[0].key is None and math.prod(entry.shape[1:]) == 1
        return isinstance(key, int) or not entry.dtype[key].shape

    def check_default_columns(self, indices: Sequence[int], X: Array) -> None:
        if len(self) in (2, 3) and X.shape[1] >= MIN_TRANSPOSED_POINT_COUNT:
            cause = f"its array has {len(self)} rows of {X.shape[1]:,} values"
            advice = "transpose it if a row is an axis, as MATLAB writes it, or else pass --columns"
            raise FileError(self.path, f"{cause}; {advice}")

    def concatenate_clouds(self, others: Sequence[Self]) -> Self:
        def list_types(cloud: Self) -> list[object]:
            return [(each.dtype, each.shape[1:], each.encoding) for each in cloud.entries.values()]

        for other in others:
            if other.fields != self.fields or list_types(other) != list_types(self):
                raise create_join_error(self, other, "datasets or field types")
        arrays = {
            name: np.concatenate(
                [cloud.get_array(name) for cloud in (self, *others)], dtype=entry.dtype
            )
            for name, entry in self.entries.items()
        }
        return self.replace_attributes(arrays=arrays, row_count=sum(map(len, (self, *others))))


def read_cloud(path: Path, parse_options: ParseOptions) -> Cloud:
    with h5py.File(path) as file:
        catalogue = list_datasets(file)
        source = _select_source(path, catalogue, parse_options.dataset)
        datasets = _list_whole_fields(catalogue, source, parse_options.label_field)
        names = list(map(posixpath.basename, datasets))
        if source in catalogue.datasets:
            keys, key_names, default_columns = _list_members(file, catalogue, source, names)
        else:
            _check_axes(path, catalogue, source, datasets)
            matrices = [i for i, name in enumerate(datasets) if catalogue.datasets[name].is_matrix]
            keys, key_names, default_columns = [], [], matrices if len(matrices) == 1 else []
    fields = [*(Field(source, key) for key in keys), *map(Field, datasets)]
    cloud = Hdf5Cloud(path, fields, key_names + names, catalogue.datasets)
    cloud.default_columns = default_columns
    return cloud


def can_copy_bytes(dataset: Any) -> bool:
    """Whether NumPy has the file's layout. Conversion shortens strings and rejects bit fields."""
    dtype = dataset.dtype
    return not dtype.hasobject and bool(dtype.itemsize == dataset.id.get_type().get_size())


def _read_dataset(dataset: Any) -> Array:
    properties = dataset.id.get_create_plist()
    for code, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            cause = f"it needs the filter {code} ({name.decode(errors='replace')})"
            raise ValueError(f"{cause}; set HDF5_PLUGIN_PATH to a directory that has it")
    values: Array = np.zeros(dataset.shape, dataset.dtype)
    is_raw = dataset.dtype.names and can_copy_bytes(dataset)
    dataset.id.read(h5py.h5s.ALL, h5py.h5s.ALL, values, dataset.id.get_type() if is_raw else None)
    return values


def _select_source(path: Path, catalogue: Catalogue, requested: str | None) -> str:
    """The path of the dataset or group that contains the points. The root group's is empty."""
    groups = catalogue.group_fields()
    arrays = [name for name, each in catalogue.datasets.items() if each.is_table or each.is_matrix]
    xy_groups = [group for group in groups if _find_axes(groups[group]).keys() >= {"x", "y"}]
    axes = {name for group in xy_groups for name in _find_axes(groups[group]).values()}
    candidates = [name for name in arrays if name not in axes and not PYTABLES_INDEX.search(name)]
    candidates = xy_groups + candidates or list(groups)
    requested = None if requested is None else "/" + requested.strip("/")
    for name in catalogue.external_names:
        if f"{requested}/".startswith(f"/{name}/") or not candidates:
            cause = f"the data of '{name}' is in another file, which is never opened"
            raise FileError(path, f"{cause}; name that file as the input")
    if len(candidates) == 1:
        candidates += catalogue.external_names  # The points could be in any of these.
    names, candidates = ([f"/{name}" for name in each] for each in ([*arrays, *groups], candidates))
    return select_dataset(path, requested, names, candidates, "dataset")[1:]


def _find_axes(fields: dict[str, Entry]) -> dict[str, str]:
    """The paths of a group's x, y and z, by axis."""
    return {
        axis: name
        for name, entry in fields.items()
        if (axis := posixpath.basename(name).lower()) in AXIS_NAMES
        and entry.shape[1:] in ((), (1,))
    }


def _list_whole_fields(catalogue: Catalogue, source: str, label_field: str) -> list[str]:
    """The datasets in or beside `source` that have a value for each point, with the labels last."""
    entry = catalogue.datasets.get(source)
    fields = catalogue.group_fields()[posixpath.dirname(source) if entry else source]
    labels = [name for name in fields if is_label(posixpath.basename(name), label_field)]
    # A table is complete in itself, but an array's weights or classes are stored beside it.
    others = [] if entry and entry.is_table else [name for name in fields if name not in labels]
    if entry is None:
        x_name = _find_axes(fields).get("x")
        entry = fields[x_name or max(fields, key=lambda name: math.prod(fields[name].shape))]
    row_count = entry.shape[0]
    return [
        name for name in others + labels if name != source and fields[name].shape[0] == row_count
    ]


def _list_members(
    file: Any, catalogue: Catalogue, name: str, sibling_names: list[str]
) -> tuple[Sequence[str | int], list[str], Sequence[int]]:
    """The keys, names and default coordinates of the fields in the dataset `name`."""
    entry = catalogue.datasets[name]
    if entry.dtype.names:
        return entry.dtype.names, list(entry.dtype.names), []
    columns = range(entry.shape[1])
    # pandas stores the names of the columns of block0_values in block0_items.
    items_name = re.sub(r"(block\d+)_values$", r"\1_items", name)
    items = catalogue.datasets.get(items_name)
    if items and items.shape == entry.shape[1:] and items.dtype.kind == "S":
        return columns, [item.decode(errors="replace") for item in file[items_name][()]], []
    if any(sibling.lower() in AXIS_NAMES for sibling in sibling_names):
        return columns, [f"column{index + 1}" for index in columns], columns
    return columns, generate_column_names(len(columns)), columns


def _check_axes(path: Path, catalogue: Catalogue, group: str, field_names: list[str]) -> None:
    """With x, y and an unusable z, the default columns would silently omit z."""
    for name in (*catalogue.datasets, *catalogue.external_names):
        parent, base_name = posixpath.split(name)
        if parent == group and base_name.lower() in AXIS_NAMES and name not in field_names:
            raise FileError(path, f"'{name}' is in another file, or does not have one number a row")
