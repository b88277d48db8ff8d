"""Units of length, and what becomes of a CRS in other formats."""

import csv
from pathlib import Path

import laspy
import numpy as np
import pyarrow.parquet as pq
import pyproj
import pytest
from laspy.vlrs.known import GeoKeyEntryStruct

from dbscan_gpu.files.crs import remove_file_paths
from dbscan_gpu.files.registry import read_cloud
from tests.files.samples import LABELS, make_las

COLUMN = np.array([[0, 0, 0], [0, 0, 3], [0, 0, 7]])  # Steps of 0.91 m and 1.22 m, in feet.
METRES_WITH_FEET = "EPSG:26910+6360"


def make_geotiff_las(keys):
    las = make_las(COLUMN, version="1.2", point_format=0, epsg=26910)
    directory = las.vlrs.get("GeoKeyDirectoryVlr")[0]
    directory.geo_keys += [GeoKeyEntryStruct(key, 0, 1, value) for key, value in keys.items()]
    directory.geo_keys_header.number_of_keys += len(keys)
    return las


def make_wkt_las(name):
    las = make_las(COLUMN)
    las.header.add_crs(pyproj.CRS(name))
    return las


@pytest.mark.parametrize("keys", [None, {4096: 6360}, {4099: 9002}, {4096: 5703, 4099: 9003}])
def test_z_is_converted_to_the_horizontal_unit(cli, keys):
    (make_geotiff_las(keys) if keys else make_wkt_las(METRES_WITH_FEET)).write("a.las")
    result = cli.run_command("cluster a.las --eps 1 --min-samples 2 -o b.las --summary summary.csv")
    assert "foot to metre" in result.stderr
    output = laspy.read("b.las")
    assert (output.ClusterID.tolist(), list(output.z)) == ([0, 0, -1], [0, 3, 7])
    [row] = csv.DictReader(Path("summary.csv").read_text().splitlines())
    assert (float(row["centre_z"]), float(row["max_z"])) == pytest.approx((1.5, 3))
    assert cli.compute_labels("a.las --columns z") == [-1, -1, -1]


@pytest.mark.parametrize("name", ["EPSG:26910+5703", "EPSG:2994+6360", "EPSG:2994"])
def test_z_in_the_horizontal_unit_is_not_converted(cli, name):
    make_wkt_las(name).write("a.las")
    assert cli.compute_labels("a.las --eps 3") == [0, 0, -1]


@pytest.mark.parametrize("suffix", ["parquet", "ply"])
@pytest.mark.parametrize("keys", [None, {4096: 6360, 4099: 9003}])
def test_crs_survives_conversion(cli, suffix, keys):
    (make_geotiff_las(keys) if keys else make_wkt_las(METRES_WITH_FEET)).write("a.las")
    assert "cannot be stored" not in cli.run_command(f"cluster a.las --eps 1 -o b.{suffix}").stderr
    assert read_cloud(Path(f"b.{suffix}")).crs.system.equals(METRES_WITH_FEET)
    assert cli.compute_labels(f"b.{suffix}") == [0, 0, -1]
    assert cli.run_cluster(f"a.las b.{suffix}")["clusters"] == 2


def test_degrees_are_recognised_after_conversion(cli):
    make_las(epsg=4326).write("a.las")
    cli.run_cluster("a.las --columns x,y -o b.ply")
    cli.run_cluster("b.ply --columns x,y -o c.parquet --overwrite")
    assert pyproj.CRS(pq.read_schema("c.parquet").metadata[b"crs"].decode()).to_epsg() == 4326
    assert "in degrees" in cli.run_failing_command("c.parquet")
    assert cli.compute_labels("c.parquet --columns x,y") == LABELS


@pytest.mark.parametrize(
    ("keys", "output", "warning"),
    [
        ({}, "-o b.csv", "the CRS (NAD83 / UTM zone 10N) cannot be stored in .csv files"),
        ({}, "--split parts --format xyz", "cannot be stored in .xyz files"),
        ({4099: 9002}, "-o b.parquet", "the vertical part of the CRS cannot be stored"),
    ],
)
def test_dropped_crs_is_reported(cli, keys, output, warning):
    make_geotiff_las(keys).write("a.las")
    result = cli.run_command("cluster a.las --eps 1", output)
    assert result.exit_code == 0
    assert warning in result.stderr


@pytest.mark.parametrize(
    "template",
    [
        'EXTENSION["PROJ4_GRIDS","{0}a.gtx,{0}b.gtx"],AREA["N/A"]',
        'EXTENSION["PROJ4","+proj=utm +geoidgrids={0}a.gtx +nadgrids=@null"],AREA["N/A"]',
        'PARAMETERFILE["Geoid (height correction) model file", "{0}a.tif"]',
        '{{"$schema": "https://proj.org/", "value": "{0}a.tif"}}',
    ],
)
@pytest.mark.parametrize("directory", ["", "/data/", "../", "https://example.org/"])
def test_file_references_lose_their_directories(template, directory):
    assert remove_file_paths(template.format(directory)) == template.format("")


def test_a_proj_string_loses_the_file_that_parsing_would_open():
    assert remove_file_paths("+proj=tinshift +file=a.json +inv") == "+proj=tinshift +file= +inv"
