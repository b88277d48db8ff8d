"""Read PLY, ASCII and binary, through plyfile."""

import re
from collections.abc import Sequence
from html import unescape
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
from plyfile import PlyData

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import (
    Array,
    Cloud,
    ParseOptions,
    create_join_error,
)
from dbscan_gpu.files.errors import create_count_error
from dbscan_gpu.files.formats.ascii_records import (
    LineCloud,
    read_lines,
)
from dbscan_gpu.files.formats.ply import ascii_elements, uniform_elements

MAX_HEADER_SIZE = 1 << 20
# The header's last line ends as the line before it does; a binary body may start with any byte.
HEADER_END = re.compile(rb"(\r\n|\n|\r)end_header\1")
# A str pattern, so that white space means what it does to plyfile.
ELEMENT_PATTERN = re.compile(r"([\r\n][^\S\r\n]*element\s+(\S+)\s+)([-+_\d]+)")
VERTEX_REFERENCES = {"face": ("vertex_indices", "vertex_index"), "edge": ("vertex1", "vertex2")}
CRS_COMMENT = "crs: "


class PlyCloud(LineCloud):
    def __init__(self, path: Path, ply: Any, element_lines: dict[str, Array]) -> None:
        vertex = ply["vertex"]
        super().__init__(path, vertex.data, vertex.dtype(), element_lines.get("vertex"))
        self.ply, self.element_lines = ply, element_lines
        if comment := next((text for text in ply.comments if text.startswith(CRS_COMMENT)), None):
            from dbscan_gpu.files.crs import parse_crs

            self.crs = parse_crs(unescape(comment.removeprefix(CRS_COMMENT)))

    def parse_lines(self, lines: Array) -> Array:
        return ascii_elements.parse_element(self.ply["vertex"], lines)

    def concatenate_clouds(self, others: Sequence[Self]) -> Self:
        for other in others:
            if any(
                element.count and element.name in VERTEX_REFERENCES
                for element in (*self.ply, *other.ply)
            ):
                raise create_join_error(self, other, "faces")
            if str(other.ply["vertex"].properties) != str(self.ply["vertex"].properties):
                raise create_join_error(self, other, "field types")
            # The result has only this file's other elements, and vertices may index a material.
            if other._list_other_elements() != self._list_other_elements():
                raise create_join_error(self, other, "non-vertex elements")
        return super().concatenate_clouds(others)

    def _list_other_elements(self) -> dict[str, tuple[str, list[list[Any]]]]:
        """The properties and values of each element, except PCL's camera, which is per file."""
        return {
            element.name: (
                str(element.properties),
                [[value.tolist() for value in element[name]] for name in element.dtype().names],
            )
            for element in self.ply
            if element.count and element.name not in ("vertex", "camera")
        }


def read_cloud(path: Path, parse_options: ParseOptions) -> Cloud:
    with path.open("rb") as stream:
        ply, counts = _read_header(path, stream)
        if "vertex" not in ply or not ply["vertex"].properties:
            raise FileError(path, "it has no element named vertex, or that has no properties")
        size = path.stat().st_size
        declared_count, remaining_size = counts["vertex"], size - stream.tell()
        if (
            sum(counts[element.name] * max(len(element.properties), 1) for element in ply)
            > remaining_size
        ):
            raise create_count_error(path, declared_count, f"only {remaining_size:,} bytes of data")
        if ply.text:
            return PlyCloud(path, ply, _read_ascii_elements(path, stream, ply, counts))
        if not uniform_elements.read_binary_elements(stream, ply, counts, size):
            stream.seek(0)
            ply = PlyData.read(stream)
            for element in ply:  # A mapped file could not be replaced on Windows.
                element.data = np.array(element.data)
        # Zero bytes could be uncounted points at the origin.
        trailing_bytes = stream.read().removesuffix(b"\n").removesuffix(b"\r")
        if (
            trailing_bytes.strip(b"\0\r\n\t ")
            or len(trailing_bytes) >= ply["vertex"].dtype().itemsize
        ):
            raise create_count_error(path, declared_count, "more data than that")
    return PlyCloud(path, ply, {})


def _read_ascii_elements(
    path: Path, stream: BinaryIO, ply: Any, counts: dict[str, int]
) -> dict[str, Array]:
    """Fill the elements of `ply` with data, and return the lines of each."""
    lines = read_lines(stream)
    if surplus := len(lines) - sum(counts.values()):
        raise create_count_error(
            path, counts["vertex"], f"{'more' if surplus > 0 else 'less'} data than that"
        )
    ends = np.cumsum(list(counts.values()))
    element_lines = dict(zip(counts, np.split(lines, ends[:-1]), strict=True))
    for element in ply:
        lines, data = element_lines[element.name], None
        if element.name == "face":
            data = uniform_elements.parse_ascii_element(element, lines)
        element.data = ascii_elements.parse_element(element, lines) if data is None else data
    return element_lines


def _read_header(path: Path, stream: BinaryIO) -> tuple[Any, dict[str, int]]:
    """The file with empty elements, and their counts, which plyfile would allocate unchecked."""
    end = HEADER_END.search(leading_bytes := stream.read(MAX_HEADER_SIZE))
    if not end:
        raise ValueError("the header has no end_header line")
    header = leading_bytes[: stream.seek(end.end())]
    if not header.isascii():
        raise FileError(path, "its header contains non-ASCII characters, which PLY does not allow")
    counts = {name: int(count) for _, name, count in ELEMENT_PATTERN.findall(header.decode())}
    if min(counts.values(), default=0) < 0:
        raise ValueError("an element has a negative count")
    empty_header = ELEMENT_PATTERN.sub(r"\g<1>0", header.decode()).encode()
    return PlyData.read(BytesIO(empty_header), mmap=False), counts
