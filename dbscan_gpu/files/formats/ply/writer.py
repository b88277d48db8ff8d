"""Write PLY, ASCII and binary, through plyfile."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from plyfile import PlyData, PlyElement, PlyProperty

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import (
    Array,
    Cloud,
    RowSelector,
    RowWriter,
    append_labels,
)
from dbscan_gpu.files.formats.ascii_records import (
    loses_digits,
    select_cells,
    write_labelled_lines,
)
from dbscan_gpu.files.formats.ply import ascii_elements, uniform_elements
from dbscan_gpu.files.formats.ply.mesh import FaceIndex
from dbscan_gpu.files.formats.ply.reader import CRS_COMMENT, VERTEX_REFERENCES, PlyCloud

# An ASCII float is declared double if float32 would move it by this fraction of its field's range.
SIGNIFICANT_RANGE_FRACTION = 1e-6


def create_writer(cloud: Cloud, path: Path) -> RowWriter:
    source = cloud if isinstance(cloud, PlyCloud) else _convert_cloud(cloud, path)
    ply, records, lines = source.ply, source.records, source.lines
    old_properties = ply["vertex"].properties
    kept_indices = [
        index
        for index, ply_property in enumerate(old_properties)
        if not cloud.is_label(ply_property.name)
    ]
    properties = [_widen_property(old_properties[index], records) for index in kept_indices]
    properties.append(PlyProperty(cloud.label_field, "int"))
    if lines is not None and len(kept_indices) < len(old_properties):
        lines = select_cells(ascii_elements.split_properties(ply["vertex"], lines), kept_indices)

    @cache
    def get_face_index(name: str) -> FaceIndex:
        return FaceIndex(ply[name].data, _get_references(ply[name], path), len(records))

    def select_element(element: Any, rows: RowSelector) -> tuple[Any, Array | None]:
        """The element and its lines, without the rows that refer to vertices outside `rows`."""
        element_lines = source.element_lines.get(element.name)
        if isinstance(rows, slice) or not element.count or not _get_references(element, path):
            return element, element_lines
        face_index = get_face_index(element.name)
        indices, data = face_index.select_faces(rows)
        if element_lines is not None:
            names = face_index.references
            element_lines = ascii_elements.format_lines(
                element, element_lines[indices], data, names
            )
        return _copy_element(element, element.properties, data), element_lines

    def write_rows(stream: BinaryIO, rows: RowSelector, labels: Array) -> None:
        labelled = append_labels(records[rows], labels, cloud.label_field)
        vertex = _copy_element(ply["vertex"], properties, labelled)
        element_pairs = [
            (vertex, None) if element.name == "vertex" else select_element(element, rows)
            for element in ply
        ]
        elements = [element for element, _ in element_pairs]
        output = PlyData(elements, lines is not None, ply.byte_order, ply.comments, ply.obj_info)
        if lines is None:
            _write_binary(stream, output)
            return
        stream.write(f"{output.header}\n".encode())
        for _, element_lines in element_pairs:
            if element_lines is None:
                write_labelled_lines(stream, lines[rows], labels)
            else:
                stream.writelines(line + b"\n" for line in element_lines)

    return write_rows


def _write_binary(stream: BinaryIO, ply: Any) -> None:
    if all(map(uniform_elements.is_uniform, ply)):
        stream.write(f"{ply.header}\n".encode())
        for element in ply:
            uniform_elements.write_binary_element(stream, element, ply.byte_order)
        return
    if any(map(_needs_native_order, ply)):
        ply.byte_order = "="
    ply.write(stream)


def _convert_cloud(cloud: Cloud, path: Path) -> PlyCloud:
    from dbscan_gpu.files.formats.ply.conversion import convert_to_records

    wkt = cloud.crs and cloud.crs.wkt
    # A header is lines of ASCII, but WKT may contain degree signs and line breaks.
    comments = [CRS_COMMENT + " ".join(wkt.split())] if wkt else []
    comments = [text.encode("ascii", "xmlcharrefreplace").decode() for text in comments]
    vertex = PlyElement.describe(convert_to_records(cloud, path), "vertex")
    return PlyCloud(path, PlyData([vertex], byte_order="<", comments=comments), {})


def _widen_property(declared: Any, records: Array) -> Any:
    values = records[declared.name]
    is_widened = values.dtype == np.float64 and declared.val_dtype == "f4"
    if is_widened and loses_digits(values, SIGNIFICANT_RANGE_FRACTION):
        return PlyProperty(declared.name, "double")
    return declared


def _needs_native_order(element: Any) -> bool:
    """plyfile writes the scalars of an element with lists in native order, whatever the header."""
    dtype = element.dtype()
    scalar_sizes = [dtype[name].itemsize for name in dtype.names if not dtype[name].hasobject]
    return bool(dtype.hasobject and max(scalar_sizes, default=1) > 1)


def _copy_element(template: Any, properties: Sequence[Any], data: Array) -> Any:
    element = PlyElement(template.name, properties, len(data), template.comments)
    element.data = data
    return element


def _get_references(element: Any, path: Path) -> list[str]:
    """The properties that contain vertex indices. Raises FileError if they may have other names."""
    references = [name for name in VERTEX_REFERENCES.get(element.name, ()) if name in element]
    if not references and (
        element.name in VERTEX_REFERENCES or ascii_elements.get_list_names(element)
    ):
        raise FileError(
            path, f"the element '{element.name}' cannot be renumbered for a subset of the vertices"
        )
    return references
