"""The sample points as layers of each GIS format."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import shapely

from tests.files.samples import POINTS

UTM = "EPSG:32631"
# At 60 degrees north, the pairs are 0.56 m and 0.89 m apart, and the noise point 1.1 m from one.
LON_LAT = np.array([[10, 60], [10.00001, 60], [10, 60.00001], [11, 60], [11.000016, 60]])
ATTRIBUTES = {"name": ["a", "é", None, "d", "e"], "height": [1.5, 2.25, None, 4, 5]}
LAYER_SUFFIXES = ["gpkg", "shp", "geojson"]


def write_layer(name, points=POINTS, crs=UTM, attributes=ATTRIBUTES, geometry_type=None, **options):
    geometries = points if points.dtype == object else shapely.points(points)
    pyogrio.write_arrow(
        pa.table({**attributes, "geometry": shapely.to_wkb(geometries, flavor="iso")}),
        name,
        geometry_name="geometry",
        geometry_type=geometry_type or ("Point Z" if points.shape[-1] == 3 else "Point"),
        crs=crs,
        **options,
    )


def read_layer(name, **options):
    metadata, table = pyogrio.read_arrow(name, **options)
    geometries = shapely.from_wkb(table[-1].to_pylist())
    points = shapely.get_coordinates(geometries, include_z=shapely.has_z(geometries).any())
    return metadata["crs"], points.tolist(), table.remove_column(table.num_columns - 1).to_pydict()


def write_geoparquet(name, geometry, attributes=ATTRIBUTES, **description):
    geo = {
        "primary_column": "geometry",
        "columns": {"geometry": {"encoding": "WKB", **description}},
    }
    table = pa.table({**attributes, "geometry": geometry}, metadata={"geo": json.dumps(geo)})
    pq.write_table(table, name)


def build_collection(points=LON_LAT, **members):
    features = [
        {"type": "Feature", "properties": {}, "geometry": {"type": "Point", "coordinates": point}}
        for point in points.tolist()
    ]
    return {"type": "FeatureCollection", **members, "features": features}


def build_gpx(contents, prologue=""):
    points = "".join(
        f'<trkpt lat="{lat}" lon="{lon}">{content}</trkpt>'
        for (lon, lat), content in zip(LON_LAT, contents, strict=True)
    )
    track = f'<wpt lat="1" lon="2"/><trk><trkseg>{points}</trkseg></trk>'
    return f'<?xml version="1.0"?>{prologue}<gpx version="1.1">{track}</gpx>'


def query_database(name, statement):
    with closing(sqlite3.connect(name)) as database, database:
        return database.execute(statement).fetchall()
