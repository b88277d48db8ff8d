"""List an HDF5 file's datasets without opening any other file."""

import posixpath
from collections import defaultdict
from typing import Any, NamedTuple

import h5py
import numpy as np

# The attributes by which the CF conventions, and so netCDF-4 and NASA products, encode values.
ENCODING_ATTRIBUTES = ("_FillValue", "missing_value", "scale_factor", "add_offset")


class Entry(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    encoding: dict[str, Any]
    """The dataset's `ENCODING_ATTRIBUTES`."""

    def decode_values(self, stored: Any) -> Any:
        """The values that `stored` stands for, masked where they are missing."""
        values, encoding = stored, self.encoding
        if encoding.keys() & {"scale_factor", "add_offset"}:
            values = values * np.float64(encoding.get("scale_factor", 1))
            values += encoding.get("add_offset", 0)
        is_missing = np.zeros(stored.shape, bool)
        for name in encoding.keys() & {"_FillValue", "missing_value"}:
            is_missing |= stored == encoding[name]
        return np.ma.array(values, mask=is_missing) if is_missing.any() else values

    @property
    def is_table(self) -> bool:
        return len(self.shape) == 1 and bool(self.dtype.names)

    @property
    def is_matrix(self) -> bool:
        return len(self.shape) == 2 and self.dtype.kind in "biuf"

    @property
    def is_field(self) -> bool:
        """Whether it has a number, a vector or a string for each row."""
        is_scalar = self.dtype.kind in "biuf" or h5py.check_string_dtype(self.dtype) is not None
        return self.is_matrix or (len(self.shape) == 1 and is_scalar)


class Catalogue(NamedTuple):
    datasets: dict[str, Entry]
    """By path, without the leading slash."""
    external_names: list[str]
    """The links and datasets whose data is in other files."""

    def group_fields(self) -> dict[str, dict[str, Entry]]:
        """The datasets that could be fields, by the path of their group."""
        groups: dict[str, dict[str, Entry]] = defaultdict(dict)
        for name, entry in self.datasets.items():
            if entry.is_field:
                groups[posixpath.dirname(name)][name] = entry
        return groups


def list_datasets(file: Any) -> Catalogue:
    """Only hard links are followed, since a soft link can lead to an external one."""
    catalogue, links = Catalogue({}, []), dict[str, Any]()
    file.visititems_links(lambda name, link: links.update({name: link}))
    for name, link in links.items():
        if isinstance(link, h5py.ExternalLink):
            catalogue.external_names.append(name)
        elif isinstance(link, h5py.HardLink) and isinstance(node := file[name], h5py.Dataset):
            # Even the shape of a virtual dataset opens its sources.
            if node.is_virtual or node.external:
                catalogue.external_names.append(name)
            elif node.shape:
                catalogue.datasets[name] = Entry(node.shape, node.dtype, _read_encoding(node))
    return catalogue


def _read_encoding(dataset: Any) -> dict[str, Any]:
    names = ENCODING_ATTRIBUTES if dataset.dtype.kind in "iuf" else ()
    values = {name: np.asarray(dataset.attrs[name]) for name in names if name in dataset.attrs}
    return {
        name: value.item()
        for name, value in values.items()
        if value.size == 1 and value.dtype.kind in "iuf" and not np.isnan(value)
    }
