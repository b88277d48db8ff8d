"""Elements whose rows all have one layout, such as triangles, as plain structured arrays.

plyfile reads and writes a list property with Python calls for each row. Here a list is two fields:
its length, and a subarray.
"""

from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

import numpy as np
from plyfile import PlyListProperty

from dbscan_gpu.files.cloud import Array
from dbscan_gpu.files.errors import RowError
from dbscan_gpu.files.formats.ascii_records import parse_records
from dbscan_gpu.files.formats.binary_records import read_array

# No property's name contains a space.
LENGTH_SUFFIX = " length"
# Longer lists, such as triangle strips, have few rows.
MAX_LIST_LENGTH = 255


def read_binary_elements(stream: BinaryIO, ply: Any, counts: Mapping[str, int], end: int) -> bool:
    """Fill the elements of `ply` from `stream`, whose size is `end`.

    Return False if a list's length varies, the vertices have lists, or the data is truncated.
    """
    if ply["vertex"].dtype().hasobject:
        return False
    for element in ply:
        data = _read_binary_element(stream, element, ply.byte_order, counts[element.name], end)
        if data is None:
            return False
        element.data = data
    return True


def parse_ascii_element(element: Any, lines: Array) -> Array | None:
    """The rows of an element, or None if a list's length varies or a line is invalid."""
    cells = lines[0].split() if len(lines) else []

    def read_length(preceding: np.dtype[Any], _: str) -> int:
        index = sum(int(np.prod(preceding[name].shape)) for name in preceding.names or ())
        return int(cells[index]) if index < len(cells) and cells[index].isdigit() else 0

    dtype = _build_row_dtype(element, "=", read_length)
    try:
        return None if dtype is None else _check_lengths(parse_records(lines, dtype))
    except RowError:
        return None


def is_uniform(element: Any) -> bool:
    """Whether `write_binary_element` can write `element`."""
    return all(
        each.name + LENGTH_SUFFIX in element.data.dtype.names
        for each in element.properties
        if isinstance(each, PlyListProperty)
    )


def write_binary_element(stream: BinaryIO, element: Any, byte_order: str) -> None:
    data, declared_dtype = element.data, element.dtype(byte_order)
    # An element with lists still has the types of the file that was read.
    data = data if declared_dtype.hasobject else data.astype(declared_dtype, copy=False)
    stream.write(data.view(np.uint8).data if data.nbytes else b"")


def _read_binary_element(
    stream: BinaryIO, element: Any, byte_order: str, row_count: int, end: int
) -> Array | None:
    start = stream.tell()

    def read_length(preceding: np.dtype[Any], length_type: str) -> int:
        stream.seek(start + preceding.itemsize)
        return int(np.fromfile(stream, length_type, min(row_count, 1)).sum())

    dtype = _build_row_dtype(element, byte_order, read_length)
    if dtype is None or not dtype.itemsize or row_count * dtype.itemsize > end - start:
        return None
    stream.seek(start)
    return _check_lengths(read_array(stream, dtype, row_count))


def _build_row_dtype(
    element: Any, byte_order: str, read_length: Callable[[np.dtype[Any], str], int]
) -> np.dtype[Any] | None:
    """The layout of the first row. `read_length` takes the preceding fields and a type."""
    fields: list[Any] = []
    for each in element.properties:
        if isinstance(each, PlyListProperty):
            length_type, item_type = each.list_dtype(byte_order)
            length = read_length(np.dtype(fields), length_type)
            if not 0 <= length <= MAX_LIST_LENGTH:
                return None
            fields += [(each.name + LENGTH_SUFFIX, length_type), (each.name, item_type, (length,))]
        else:
            fields.append((each.name, each.dtype(byte_order)))
    return np.dtype(fields)


def _check_lengths(data: Array) -> Array | None:
    """`data`, if every row declares the lengths of its dtype."""
    for name in data.dtype.names or ():
        if data.dtype[name].shape and (data[name + LENGTH_SUFFIX] != data[name].shape[1]).any():
            return None
    return data
