"""For `bench.files`: a generated scan in each format, and a plain script on the format's library.

A script reads `input_path`, calls `compute_labels` and writes `output_path` with the labels.
"""

import json
from pathlib import Path

import numpy as np

METRES_PER_DEGREE = 111_195
OUTPUT_SUFFIXES = {"e57": ".ply", "gpx": ".gpkg"}

LAS_SCRIPT = """
import laspy
las = laspy.read(input_path)
labels = compute_labels(np.column_stack([las.x, las.y, las.z]))
las.add_extra_dim(laspy.ExtraBytesParams("ClusterID", "i4"))
las.ClusterID = labels
las.write(output_path)
"""
LABEL_TABLE = """
labels = compute_labels(np.column_stack([table[name].to_numpy() for name in "xyz"]))
table = table.append_column("ClusterID", [labels.astype("i4")])
"""
WRITE_PLY = """
from plyfile import PlyData, PlyElement
labels = compute_labels(np.column_stack([records[name] for name in "xyz"]))
labelled = np.empty(len(records), [*records.dtype.descr, ("ClusterID", "i4")])
labelled[list(records.dtype.names)], labelled["ClusterID"] = records, labels
PlyData([PlyElement.describe(labelled, "vertex")]).write(output_path)
"""
LAYER_SCRIPT = """
import pyogrio, shapely
is_gpx = input_path.endswith(".gpx")
metadata, table = pyogrio.read_arrow(input_path, "track_points" if is_gpx else None)
X = shapely.get_coordinates(shapely.from_wkb(table[-1].to_numpy()), include_z=not is_gpx)
labels = compute_labels(X[:, ::-1], metric="latlon") if is_gpx else compute_labels(X)
pyogrio.write_arrow(
    table.append_column("ClusterID", [labels.astype("i4")]), output_path, crs=metadata["crs"],
    geometry_name=table.column_names[-1], geometry_type=metadata["geometry_type"],
)
"""
TEXT_SCRIPT = """
from pyarrow import csv
options = csv.ReadOptions(skip_rows={header_size}, column_names={names})
table = csv.read_csv(input_path, options, csv.ParseOptions(delimiter=" "))
{label_table}
with open(input_path, "rb") as source, open(output_path, "wb") as stream:
    stream.writelines(source.readline() for _ in range({header_size}))
    options = csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
    csv.write_csv(table, stream, options)
"""
BASELINE_SCRIPTS = {
    "laz": LAS_SCRIPT,
    "las": LAS_SCRIPT,
    "parquet": f"""
import pyarrow.parquet as pq
table = pq.read_table(input_path)
{LABEL_TABLE}
pq.write_table(table, output_path)
""",
    "csv": f"""
from pyarrow import csv
table = csv.read_csv(input_path)
{LABEL_TABLE}
csv.write_csv(table, output_path)
""",
    "ply": f"""
from plyfile import PlyData
records = PlyData.read(input_path)["vertex"].data
{WRITE_PLY}
""",
    "npy": "np.save(output_path, compute_labels(np.load(input_path)).astype('i4'))",
    "gpkg": LAYER_SCRIPT,
    "shp": LAYER_SCRIPT,
    "geojson": LAYER_SCRIPT,
    "gpx": LAYER_SCRIPT,
    "geoparquet": """
import pyarrow.parquet as pq, shapely
table = pq.read_table(input_path)
X = shapely.get_coordinates(shapely.from_wkb(table["geometry"].to_numpy()), include_z=True)
pq.write_table(table.append_column("ClusterID", [compute_labels(X).astype("i4")]), output_path)
""",
    "h5": """
import h5py
with h5py.File(input_path) as file:
    records = file["points"][()]
labels = compute_labels(np.column_stack([records[name] for name in "xyz"]))
labelled = np.empty(len(records), [*records.dtype.descr, ("ClusterID", "i4")])
labelled[list(records.dtype.names)], labelled["ClusterID"] = records, labels
with h5py.File(output_path, "w") as file:
    file["points"] = labelled
""",
    "e57": f"""
import pye57
scan = pye57.E57(input_path).read_scan(0, intensity=True, ignore_missing_fields=True)
records = np.rec.fromarrays(list(scan.values()), names=[*"xyz", "intensity"])
{WRITE_PLY}
""",
    **{
        name: TEXT_SCRIPT.format(header_size=header_size, names=names, label_table=LABEL_TABLE)
        for name, header_size, names in (
            ("pts", 1, [*"xyz", "intensity"]),
            ("asc", 0, [*"xyz", "intensity"]),
            ("xyz", 2, ["element", *"xyz"]),
        )
    },
}


def generate_scan(point_count: int) -> np.ndarray:
    """Undulating terrain in scan-line order, with about 12 neighbours within one metre."""
    rng = np.random.default_rng()
    side_length = (point_count / 4) ** 0.5
    x = np.linspace(0, side_length, point_count) + rng.random(point_count)
    y = np.arange(point_count) / 4 % side_length + rng.random(point_count)
    z = 5 * np.sin(x / 40) * np.cos(y / 30) + rng.exponential(0.2, point_count)
    return (np.column_stack([x, y, z]) + np.array([500_000, 5_400_000, 100])).round(3)


def write_scan(path: Path, points: np.ndarray) -> None:
    """Write `points` and an intensity in the format of `path`."""
    intensity = np.random.default_rng().integers(4096, size=len(points), dtype=np.uint16)
    records = np.rec.fromarrays([*points.T, intensity], names=[*"xyz", "intensity"])
    match path.suffix:
        case ".las" | ".laz":
            import laspy

            header = laspy.LasHeader(version="1.4", point_format=6)
            header.scales, header.offsets = np.full(3, 0.001), points.min(axis=0).round()
            las = laspy.LasData(header)
            (las.x, las.y, las.z), las.intensity = points.T, intensity
            las.write(path)
        case ".npy":
            np.save(path, points)
        case ".ply":
            from plyfile import PlyData, PlyElement

            PlyData([PlyElement.describe(records, "vertex")]).write(path)
        case ".h5":
            import h5py

            with h5py.File(path, "w") as file:
                file["points"] = records
        case ".e57":
            import pye57

            # pye57 writes float32, so the map offset is the scan's pose.
            axes = dict(
                zip(("cartesianX", "cartesianY", "cartesianZ"), (points - points[0]).T, strict=True)
            )
            with pye57.E57(str(path), "w") as file:
                file.write_scan_raw({**axes, "intensity": intensity}, translation=points[0])
        case ".gpx":
            degrees = (points[:, :2] - points[0, :2]) / METRES_PER_DEGREE
            rows = "".join(
                f'<trkpt lat="{lat:.9f}" lon="{lon:.9f}"><ele>{z}</ele></trkpt>\n'
                for (lon, lat), z in zip(degrees.tolist(), points[:, 2].tolist(), strict=True)
            )
            path.write_text(f'<gpx version="1.1"><trk><trkseg>\n{rows}</trkseg></trk></gpx>')
        case ".gpkg" | ".shp" | ".geojson" | ".geoparquet":
            _write_layer(path, points, intensity)
        case _:
            _write_table(path, records)


def _write_layer(path: Path, points: np.ndarray, intensity: np.ndarray) -> None:
    import pyarrow as pa
    import pyogrio
    import pyproj
    import shapely
    from pyarrow import parquet

    geometry = shapely.to_wkb(shapely.points(points), flavor="iso")
    table, crs = pa.table({"intensity": intensity, "geometry": geometry}), pyproj.CRS(32631)
    if path.suffix == ".geoparquet":
        column = {"encoding": "WKB", "geometry_types": ["Point Z"], "crs": crs.to_json_dict()}
        geo = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}}
        parquet.write_table(table.replace_schema_metadata({"geo": json.dumps(geo)}), path)
    else:
        options = {"geometry_name": "geometry", "geometry_type": "Point Z", "crs": crs.to_wkt()}
        pyogrio.write_arrow(table, path, **options)


def _write_table(path: Path, records: np.ndarray) -> None:
    import pyarrow as pa
    from pyarrow import csv, parquet

    table = pa.table({name: records[name] for name in records.dtype.names})
    if path.suffix == ".parquet":
        parquet.write_table(table, path)
    elif path.suffix == ".csv":
        csv.write_csv(table, path)
    else:
        if path.suffix == ".xyz":
            table = table.select([*"xyz"]).add_column(0, "element", pa.repeat("Ar", len(table)))
        header = {".pts": f"{len(table)}\n", ".xyz": f"{len(table)}\nargon\n", ".asc": ""}
        with path.open("wb") as stream:
            stream.write(header[path.suffix].encode())
            csv.write_csv(
                table,
                stream,
                csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none"),
            )
