"""E57, through pye57's bindings of libE57Format. Read only.

pye57's own reader drops invalid points and unknown fields, and truncates colours to eight bits.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn
from xml.parsers import expat

import numpy as np
from pye57 import libe57
from pye57.utils import get_node
from pyquaternion import Quaternion

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import Array, Cloud, ParseOptions
from dbscan_gpu.files.errors import create_count_error
from dbscan_gpu.files.formats.numpy_arrays import ArchiveCloud, concatenate_arrays
from dbscan_gpu_kernels.common.arrays import MAX_EXACT_INTEGER

# Signature, file size, offset and length of the XML section, page size.
HEADER = struct.Struct("<8s8x4Q")
PAGE_SIZE, CHECKSUM_SIZE = 1024, 4
CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
# The names that point cloud viewers recognise in a PLY.
FIELD_NAMES = {"colorRed": "red", "colorGreen": "green", "colorBlue": "blue"}


class E57Cloud(ArchiveCloud):
    def get_deleted_mask(self) -> Array | None:
        is_invalid = np.zeros(len(self), bool)
        for name, values in zip(self.names, self.arrays, strict=True):
            if name in ("cartesianInvalidState", "sphericalInvalidState"):
                is_invalid |= np.ma.filled(values, 0) != 0
        return is_invalid


def read_cloud(path: Path, parse_options: ParseOptions) -> Cloud:
    _check_xml_section(path)
    try:
        file = libe57.ImageFile(str(path), "r")
        try:
            root = file.root()
            scan_nodes = root["data3D"]
            scans = [
                _read_scan(path, file, scan_nodes[index], index) for index in range(len(scan_nodes))
            ]
            has_crs = root.isDefined("coordinateMetadata")
            crs_definition = root["coordinateMetadata"].value() if has_crs else ""
        finally:
            file.close()
    except libe57.E57Exception as error:
        # The lines after the first are the library's source locations.
        raise ValueError(str(error).strip().partition("\n")[0]) from error
    if not scans:
        raise FileError(path, "it contains no scan")
    names = dict.fromkeys(name for scan in scans for name in scan)
    cloud = E57Cloud(path, {name: _concatenate_field(scans, name) for name in names})
    if crs_definition:
        from dbscan_gpu.files.crs import parse_crs

        cloud.crs = parse_crs(crs_definition)
    return cloud


def _check_xml_section(path: Path) -> None:
    """The library's XML parser would load the DTDs, entities and schemas that the section names."""

    def reject_reference(*details: object) -> NoReturn:
        raise FileError(path, "its XML names a DTD or a schema, which is never opened")

    def check_element(name: str, attributes: dict[str, str]) -> None:
        if any(key.endswith(("schemaLocation", "SchemaLocation")) for key in attributes):
            reject_reference()

    with path.open("rb") as stream:
        signature, file_size, offset, length, page_size = HEADER.unpack(stream.read(HEADER.size))
        if (signature, file_size, page_size) != (b"ASTM-E57", path.stat().st_size, PAGE_SIZE):
            raise ValueError("its header does not match the file")
        parser = expat.ParserCreate(namespace_separator=" ")
        parser.StartDoctypeDeclHandler, parser.StartElementHandler = reject_reference, check_element
        stream.seek(offset)
        while length and (page := stream.read(PAGE_SIZE - stream.tell() % PAGE_SIZE)):
            parser.Parse(data := page[:-CHECKSUM_SIZE][:length])
            length -= len(data)
        parser.Parse(b"", True)


def _read_scan(path: Path, file: Any, scan: Any, scan_index: int) -> dict[str, Array]:
    """A scan's fields, with x, y and z in the file's coordinate system."""
    points = scan["points"]
    point_count, fields = points.childCount(), {}
    nodes = dict(_list_leaves(libe57.StructureNode(points.prototype())))
    buffers = libe57.VectorSourceDestBuffer()
    for name, node in nodes.items():
        dtype = _select_dtype(path, name, node)
        # The bindings do not take 32-bit and 64-bit integers on every platform.
        fields[name] = np.empty(
            point_count, np.float64 if dtype.kind != "f" and dtype.itemsize > 2 else dtype
        )
        if point_count:
            buffers.append(
                libe57.SourceDestBuffer(file, name, fields[name], point_count, True, True)
            )
    if point_count:
        reader = points.reader(buffers)
        read_count = reader.read()
        reader.close()
        if read_count != point_count:
            raise create_count_error(path, point_count, f"{read_count:,} in scan {scan_index}")
    for name, node in nodes.items():
        dtype = _select_dtype(path, name, node)
        if dtype == np.int64 and abs(fields[name]).max(initial=0) >= MAX_EXACT_INTEGER:
            raise FileError(path, f"its point field '{name}' has integers that pye57 would round")
        fields[name] = fields[name].astype(dtype, copy=False)
    axes = _apply_pose(scan, _pop_coordinates(path, fields))
    return {
        **dict(zip("xyz", axes, strict=True)),
        **{FIELD_NAMES.get(name, name): values for name, values in fields.items()},
        "scan": np.full(point_count, scan_index, np.int32),
    }


def _list_leaves(structure: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for index in range(structure.childCount()):
        node = get_node(structure, index)
        if isinstance(node, libe57.StructureNode | libe57.VectorNode):
            yield from _list_leaves(node, f"{prefix}{node.elementName()}/")
        else:
            yield prefix + node.elementName(), node


def _select_dtype(path: Path, name: str, node: Any) -> np.dtype[Any]:
    """The smallest type for every value that the prototype `node` allows."""
    if isinstance(node, libe57.StringNode):
        raise FileError(path, f"its point field '{name}' is text, which pye57 cannot read")
    if isinstance(node, libe57.FloatNode) and node.precision() == libe57.E57_SINGLE:
        return np.dtype(np.float32)
    if isinstance(node, libe57.IntegerNode):
        for dtype in map(np.dtype, ("u1", "i1", "u2", "i2", "i4", "u4")):
            if np.iinfo(dtype).min <= node.minimum() and node.maximum() <= np.iinfo(dtype).max:
                return dtype
        return np.dtype(np.int64)
    return np.dtype(np.float64)


def _pop_coordinates(path: Path, fields: dict[str, Array]) -> list[Array]:
    if fields.keys() >= set(CARTESIAN):
        return [fields.pop(name) for name in CARTESIAN]
    if not fields.keys() >= set(SPHERICAL):
        raise FileError(path, "a scan has neither Cartesian nor spherical coordinates")
    distance, azimuth, elevation = (fields[name].astype(np.float64) for name in SPHERICAL)
    horizontal = distance * np.cos(elevation)
    return [
        horizontal * np.cos(azimuth),
        horizontal * np.sin(azimuth),
        distance * np.sin(elevation),
    ]


def _apply_pose(scan: Any, axes: list[Array]) -> list[Array]:
    def get_components(name: str, keys: str, default: list[int]) -> list[float]:
        if not (scan.isDefined("pose") and scan["pose"].isDefined(name)):
            return list(default)
        return [scan["pose"][name][key].value() for key in keys]

    quaternion = get_components("rotation", "wxyz", [1, 0, 0, 0])
    translation = get_components("translation", "xyz", [0, 0, 0])
    # Some writers store an all-zero quaternion for no rotation.
    if any(quaternion[1:]):
        axes = list(Quaternion(quaternion).rotation_matrix @ np.array(axes, np.float64))
    if any(translation):
        axes = [
            values + np.float64(offset) for values, offset in zip(axes, translation, strict=True)
        ]
    return axes


def _concatenate_field(scans: list[dict[str, Array]], name: str) -> Array:
    """A field of all scans, masked in those that lack it."""
    dtype = next(scan[name].dtype for scan in scans if name in scan)
    parts = [
        scan[name] if name in scan else np.ma.array(np.zeros(len(scan["x"]), dtype), mask=True)
        for scan in scans
    ]
    return concatenate_arrays(parts) if len(parts) > 1 else parts[0]
