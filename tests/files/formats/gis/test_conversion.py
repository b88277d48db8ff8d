"""Conversion to and from the GIS formats."""

import json
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyproj
import pytest
import shapely

from dbscan_gpu.files.registry import read_cloud
from tests.files.formats.gis.samples import (
    LAYER_SUFFIXES,
    LON_LAT,
    UTM,
    read_layer,
    write_layer,
)
from tests.files.samples import CSV, LABELS, POINTS, make_las, write_file


@pytest.mark.parametrize("suffix", LAYER_SUFFIXES)
def test_tables_and_scans_become_layers(cli, suffix):
    rows = "".join(f"{lat},{lon},007\n" for lon, lat in LON_LAT)
    write_file("a.csv", f"lat,lon,fid\n{rows}")
    cli.run_cluster(f"a.csv --lat lat --lon lon -o a.{suffix}")
    crs, points, attributes = read_layer(f"a.{suffix}")
    assert (crs, points, attributes["fid"]) == ("EPSG:4326", LON_LAT.tolist(), ["007"] * 5)
    write_file("b.csv", CSV)
    cli.run_cluster(f"b.csv -o b.{suffix}")
    assert cli.compute_labels(f"b.{suffix}") == LABELS


def test_a_scan_becomes_a_geopackage_and_then_geoparquet(cli):
    make_las(epsg=32631).write("a.las")
    assert "at most 10 bytes" in cli.run_failing_command("a.las -o b.shp")
    cli.run_cluster("a.las -o b.gpkg")
    cli.run_cluster("b.gpkg -o c.parquet --overwrite")
    table = pq.read_table("c.parquet")
    description = json.loads(table.schema.metadata[b"geo"])["columns"]["geometry"]
    assert pyproj.CRS(description["crs"]) == pyproj.CRS(UTM)
    assert shapely.from_wkb(table["geometry"].to_numpy()).tolist() == list(shapely.points(POINTS))
    assert table.column_names[-3:] == ["gps_time", "geometry", "ClusterID"]


@pytest.mark.parametrize(
    ("suffix", "values"),
    [
        ("shp", ["é" * 128] * 5),
        ("shp", [1e-20] * 5),
        ("shp", [2**62 + 1] * 5),
        ("gpkg", pa.array([2**63 + 1] * 5, pa.uint64())),
        ("geojson", [np.inf] * 5),
    ],
)
def test_a_value_that_would_change_is_rejected(cli, suffix, values):
    pq.write_table(pa.table({"x": POINTS[:, 0], "y": POINTS[:, 1], "value": values}), "a.parquet")
    assert "cannot store the field 'value'" in cli.run_failing_command(f"a.parquet -o b.{suffix}")


@pytest.mark.parametrize("microsecond", [123_000, 123_456])
@pytest.mark.parametrize("time_zone", [None, UTC])
@pytest.mark.parametrize("suffix", LAYER_SUFFIXES)
def test_times_keep_their_digits_and_time_zone(cli, suffix, time_zone, microsecond):
    time = datetime(2024, 5, 6, 7, 8, 9, microsecond, time_zone)
    pq.write_table(pa.table({"x": [0], "y": [0], "time": [time]}), "a.parquet")
    cli.run_cluster(f"a.parquet -o b.{suffix}")
    [actual] = read_cloud(Path(f"b.{suffix}")).columns["time"].to_pylist()
    assert datetime.fromisoformat(str(actual)) == time


@pytest.mark.parametrize("options", ["--lat lat --lon lon", "--columns lat,lon"])
@pytest.mark.parametrize("suffix", ["geoparquet", "geojson"])
def test_a_table_becomes_points_with_the_longitude_as_x(cli, options, suffix):
    write_file("a.csv", "lat,lon\n60.5,10.5\n")
    cli.run_cluster("a.csv", options, f"-o b.{suffix}")
    cloud = read_cloud(Path(f"b.{suffix}"))
    assert [values.tolist() for values in cloud.get_coordinates().values()] == [[10.5], [60.5]]
    assert {"lat", "lon", "ClusterID"} <= set(cloud.names)
    assert bool(cloud.crs and cloud.crs.is_latlon) == options.startswith("--lat")


def test_the_labels_do_not_replace_the_geometry(cli):
    write_layer("a.gpkg")
    cli.run_cluster("a.gpkg --label-field geometry -o b.parquet")
    assert cli.compute_labels("b.parquet") == LABELS
