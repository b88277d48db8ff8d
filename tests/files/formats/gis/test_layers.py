"""What all GIS formats share: points, attributes and the CRS."""

import shutil
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pyproj
import pytest
import shapely

from dbscan_gpu.files.registry import read_cloud
from tests.files.formats.gis.samples import (
    ATTRIBUTES,
    LAYER_SUFFIXES,
    LON_LAT,
    UTM,
    build_gpx,
    read_layer,
    write_geoparquet,
    write_layer,
)
from tests.files.samples import LABELS, POINTS, write_file


@pytest.mark.parametrize("output_suffix", LAYER_SUFFIXES)
@pytest.mark.parametrize("suffix", LAYER_SUFFIXES)
def test_a_layer_keeps_its_points_attributes_and_crs(cli, suffix, output_suffix):
    write_layer(f"a.{suffix}")
    assert cli.run_cluster(f"a.{suffix} -o b.{output_suffix}")["columns"] == ["x", "y", "z"]
    keys = {"fid": [1, 2, 3, 4, 5]} if suffix == "gpkg" != output_suffix else {}
    expected = UTM, POINTS.tolist(), {**keys, **ATTRIBUTES, "ClusterID": LABELS}
    assert read_layer(f"b.{output_suffix}") == expected


@pytest.mark.parametrize("suffix", LAYER_SUFFIXES)
def test_labels_are_replaced_in_place_and_subsets_are_written(cli, suffix):
    write_layer(f"a.{suffix}", attributes={"clusterid": [7] * 5, **ATTRIBUTES})
    assert "--overwrite" in cli.run_failing_command(f"a.{suffix} -o b.{suffix}")
    cli.run_cluster(f"a.{suffix} -o a.{suffix} --overwrite")
    assert read_layer(f"a.{suffix}")[2] == {**ATTRIBUTES, "ClusterID": LABELS}
    cli.run_cluster(f"a.{suffix} -o b.{suffix} --drop-noise --split parts --overwrite")
    assert read_layer(f"b.{suffix}")[2]["name"] == ["a", "é", "d", "e"]
    assert read_layer(f"parts/cluster_1.{suffix}")[:2] == (UTM, POINTS[3:].tolist())
    shutil.copytree(".", "copy")
    cli.run_cluster(f"a.{suffix} copy/b.{suffix} --split parts --overwrite --eps 30")
    assert {path.stem for path in Path("parts").iterdir()} == {"cluster_0"}
    assert read_layer(f"parts/cluster_0.{suffix}")[2]["ClusterID"] == [0] * 9


@pytest.mark.parametrize("suffix", [*LAYER_SUFFIXES, "parquet", "gpx"])
def test_a_geographic_crs_means_metres(cli, suffix):
    if suffix == "parquet":
        write_geoparquet("a.parquet", shapely.to_wkb(shapely.points(LON_LAT)))
    elif suffix == "gpx":
        write_file("a.gpx", build_gpx([""] * 5))
    else:
        write_layer(f"a.{suffix}", LON_LAT, "EPSG:4326")
    assert cli.compute_labels(f"a.{suffix}") == LABELS
    result = cli.run_command(f"cluster a.{suffix} --eps 1")
    assert "eps 1.0 m, min_samples 5, latlon" in result.stdout
    assert "is geographic" in result.stderr
    assert cli.run_cluster(f"a.{suffix} --columns x,y")["metric"] == "euclidean"
    assert "in degrees" in cli.run_failing_command(f"a.{suffix} --metric manhattan")


@pytest.mark.parametrize("crs", ["EPSG:4807", "IAU_2015:49900"], ids=["grads", "Mars"])
def test_other_angles_are_not_taken_for_degrees_on_the_earth(cli, crs):
    write_layer("a.gpkg", LON_LAT, pyproj.CRS(crs).to_wkt())
    assert "--columns" in cli.run_failing_command("a.gpkg")


def test_a_projected_file_cannot_follow_a_geographic_one(cli):
    write_layer("a.gpkg", LON_LAT, "EPSG:4326")
    write_layer("b.gpkg")
    assert "b.gpkg: its CRS" in cli.run_failing_command("a.gpkg b.gpkg")


@pytest.mark.parametrize("suffix", LAYER_SUFFIXES)
def test_attributes_named_x_and_y_are_not_the_geometry(cli, suffix):
    write_layer(f"a.{suffix}", attributes={"X": [0] * 5, "y": [0] * 5})
    assert cli.compute_labels(f"a.{suffix}") == LABELS
    cli.run_cluster(f"a.{suffix} -o b.csv")
    header = f"geometry_x,geometry_y,geometry_z,{'fid,' * (suffix == 'gpkg')}X,y,ClusterID\n"
    assert Path("b.csv").read_text().startswith(header)


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "parquet"])
def test_missing_points_are_not_clustered_and_polygons_are_rejected(cli, suffix):
    def write_geometries(name, *texts):
        geometries = shapely.from_wkt(texts)
        attributes = {"a": [0, 0.5, 9, 9][: len(texts)]}
        if suffix == "parquet":
            write_geoparquet(name, shapely.to_wkb(geometries, byte_order=0), attributes, crs=None)
        else:
            write_layer(name, geometries, attributes=attributes, geometry_type="Unknown")

    write_geometries(f"a.{suffix}", "POINT (0 0)", None, "MULTIPOINT (0 1)", "POINT EMPTY")
    assert cli.compute_labels(f"a.{suffix}") == [0, -2, 0, -2]
    write_geometries(f"b.{suffix}", "POINT (0 0)", "POLYGON ((0 0, 1 0, 1 1, 0 0))")
    assert "row 2 is a Polygon, not a point" in cli.run_failing_command(f"b.{suffix}")
    cli.run_cluster(f"b.{suffix} --columns a -o c.{suffix}")
    assert read_cloud(Path(f"c.{suffix}")).geometry_error == "row 2 is a Polygon, not a point"
    assert "only points" in cli.run_failing_command(f"b.{suffix} --columns a -o c.shp")


@pytest.mark.parametrize("suffix", LAYER_SUFFIXES)
def test_an_empty_layer_gives_an_empty_layer(cli, suffix):
    write_layer(f"a.{suffix}", POINTS[:0], attributes={})
    assert cli.run_cluster(f"a.{suffix} -o b.{suffix}")["points"] == 0
    assert pyogrio.read_info(f"b.{suffix}")["features"] == 0


@pytest.mark.parametrize("name", ["a.shp", "a.shx", "a.dbf", "a.gpkg", "a.geojson"])
def test_a_truncated_layer_is_rejected(cli, name):
    input_name = name if name[2] == "g" else "a.shp"
    write_layer(input_name)
    content = Path(name).read_bytes()
    write_file(name, content[: len(content) * 4 // 5])
    assert "truncated" in cli.run_failing_command(input_name)


def test_geoparquet_keeps_native_points_and_its_metadata(cli):
    geometry = pa.array([dict(zip("xyz", point, strict=True)) for point in POINTS] + [None])
    crs = pyproj.CRS(UTM).to_json_dict()
    write_geoparquet("a.parquet", geometry, {}, encoding="point", crs=crs)
    cli.run_cluster("a.parquet -o b.parquet")
    expected = pq.read_table("a.parquet").append_column("ClusterID", [np.int32([*LABELS, -2])])
    assert pq.read_table("b.parquet").equals(expected)
    assert pq.read_schema("b.parquet").metadata == pq.read_schema("a.parquet").metadata


@pytest.mark.parametrize(
    ("name", "point_count"),
    [("cerknicko_jezero.gpx", 296), ("turf_fiji.geojson", 6), ("cities_wkb.parquet", 243)],
)
def test_public_samples(cli, shared_data, name, point_count):
    report = cli.run_cluster(shared_data / "samples" / name, "--eps 100000 -o labelled/")
    assert (report["points"], report["not_clustered"], report["metric"]) == (
        point_count,
        0,
        "latlon",
    )
    assert cli.run_cluster(report["written"][0], "--eps 100000")["largest"] == report["largest"]


@pytest.mark.parametrize("suffix", ["gpkg", "parquet"])
def test_a_z_axis_without_any_value_is_not_a_coordinate(cli, suffix):
    records = [struct.pack("<BI3d", 1, 1001, x, y, np.nan) for x, y in POINTS[:, :2]]
    write_layer("a.gpkg", shapely.from_wkb(records), geometry_type="Point Z")
    write_geoparquet("a.parquet", records, crs=None)
    report = cli.run_cluster(f"a.{suffix}")
    assert (report["columns"], report["not_clustered"]) == (["x", "y"], 0)


def test_a_mix_of_2d_and_3d_points_needs_columns(cli):
    geometries = shapely.from_wkt(["POINT Z (0 0 1)", None, "POINT (0 0.5)"])
    write_layer("a.gpkg", geometries, attributes={}, geometry_type="Unknown")
    assert "row 3 lacks z" in cli.run_failing_command("a.gpkg")
    assert cli.compute_labels("a.gpkg --columns x,y") == [0, -2, 0]
