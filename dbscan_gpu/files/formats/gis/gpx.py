"""GPX, through the standard library's XML parser, which loads no external entity. Read only.

GDAL would drop the values of extensions, such as heart rates, and points with invalid coordinates.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, fromstring

import numpy as np
import pyarrow as pa

from dbscan_gpu.files.cloud import Cloud, ParseOptions
from dbscan_gpu.files.crs import WGS84, Crs, parse_crs
from dbscan_gpu.files.formats.arrow_tables import to_arrow, to_numpy
from dbscan_gpu.files.formats.arrow_types import cast_iso_times
from dbscan_gpu.files.formats.datasets import select_dataset
from dbscan_gpu.files.formats.geometry import GeometryCloud
from dbscan_gpu.files.formats.gis.garbage_collection import pause_garbage_collector
from dbscan_gpu.files.formats.number_parsing import parse_numbers

# The elements from the root to a point, in order of preference. The names are GDAL's.
LAYERS = {
    "track_points": ("trk", "trkseg", "trkpt"),
    "waypoints": ("wpt",),
    "route_points": ("rte", "rtept"),
}
PARENT_FIELDS = {"trk": "track", "trkseg": "segment", "rte": "route"}
TEXT_FIELDS = ("name", "cmt", "desc", "src", "sym", "type", "fix")


@pause_garbage_collector()
def read_cloud(path: Path, parse_options: ParseOptions) -> Cloud:
    root = fromstring(path.read_bytes().lstrip())
    if _get_local_name(root.tag) != "gpx":
        raise ValueError("its root element is not <gpx>")
    namespace = root.tag.removesuffix("gpx")
    layers = {name: list(_find_runs(root, namespace, tags, {})) for name, tags in LAYERS.items()}
    default_name = next(filter(layers.get, layers), "track_points")
    runs = layers[
        select_dataset(path, parse_options.dataset, list(layers), [default_name], "layer")
    ]
    points = [point for _, run in runs for point in run]
    run_indices = to_arrow(np.repeat(np.arange(len(runs)), [len(run) for _, run in runs]))
    columns = {
        name: pa.array([fields.get(name) for fields, _ in runs]).take(run_indices)
        for name in dict.fromkeys(name for fields, _ in runs for name in fields)
    }
    for tag, texts in _collect_texts(points).items():
        name = _get_local_name(tag)
        while name in columns:
            name += "_"
        columns[name] = _convert_texts(name, texts)
    cloud = GeometryCloud(path, pa.table(columns))
    coordinates = {}
    for axis, name in (("x", "lon"), ("y", "lat")):
        cells = pa.chunked_array([[point.get(name) for point in points]], pa.string())
        values = to_numpy(parse_numbers(cells, path, name, "."))
        coordinates[axis] = np.ma.filled(values.astype(np.float64), np.nan)
    cloud.add_coordinates(coordinates)
    cloud.crs = parse_crs(WGS84)
    return cloud


def read_geometry_crs(path: Path, parse_options: ParseOptions) -> Crs | None:
    return parse_crs(WGS84)


def _get_local_name(tag: str) -> str:
    return tag.rpartition("}")[2]


def _find_runs(
    parent: Element, namespace: str, tags: tuple[str, ...], fields: dict[str, Any]
) -> Iterator[tuple[dict[str, Any], list[Element]]]:
    """The points that share a parent, with the indices and names of their ancestors."""
    children = parent.findall(namespace + tags[0])
    if len(tags) == 1:
        yield from [(fields, children)] * bool(children)
        return
    field = PARENT_FIELDS[tags[0]]
    for index, child in enumerate(children):
        name = child.findtext(f"{namespace}name")
        child_fields = {**fields, field: index, **({f"{field}_name": name} if name else {})}
        yield from _find_runs(child, namespace, tags[1:], child_fields)


def _collect_texts(points: list[Element]) -> dict[str, list[str | None]]:
    """For each tag at any depth, its text or link in each point. Repeats are joined by spaces."""
    texts: dict[str, list[str | None]] = defaultdict(lambda: [None] * len(points))
    for row_index, point in enumerate(points):
        for element in point.iter():
            if text := (element.text or "").strip() or element.get("href"):
                column = texts[element.tag]
                previous = column[row_index]
                column[row_index] = text if previous is None else f"{previous} {text}"
    return texts


def _convert_texts(name: str, texts: list[str | None]) -> Any:
    cells = pa.array(texts, pa.string())
    if name == "time":
        return cast_iso_times(cells)
    for data_type in () if name in TEXT_FIELDS else (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            cells[:100].cast(data_type)  # Arrow continues slowly after a cell that it cannot cast.
            return cells.cast(data_type)
    return cells
