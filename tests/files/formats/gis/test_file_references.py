"""A file that an input names is never opened."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import laspy
import pyogrio
import pyproj
import pytest
import shapely

from dbscan_gpu.files.registry import read_cloud
from tests.files.formats.gis.samples import (
    UTM,
    build_collection,
    build_gpx,
    query_database,
    write_geoparquet,
    write_layer,
)
from tests.files.samples import CSV, POINTS, make_las, write_file


def test_a_file_that_another_file_names_is_never_read(cli):
    write_layer("other.geojson")
    other_path = Path("other.geojson").resolve()
    layer = f"<SrcDataSource>{other_path}</SrcDataSource><SrcLayer>other</SrcLayer>"
    virtual = f'<OGRVRTDataSource><OGRVRTLayer name="a">{layer}</OGRVRTLayer></OGRVRTDataSource>'
    write_file("a.vrt", virtual)
    assert pyogrio.read_info("a.vrt")["features"] == 5
    write_layer("a.shp")
    for suffix in ("gpkg", "shp", "geojson", "gpx"):
        write_file(f"a.{suffix}", virtual)
        assert f"not a .{suffix} file" in cli.run_failing_command(f"a.{suffix}")
    entity = f'<!DOCTYPE gpx [<!ENTITY other SYSTEM "{other_path}">]>'
    write_file("a.gpx", build_gpx(["<name>&other;</name>"] * 5, entity))
    assert "undefined entity" in cli.run_failing_command("a.gpx")

    write_file("other.prj", pyproj.CRS(UTM).to_wkt())
    link = {"type": "link", "properties": {"href": Path("other.prj").resolve().as_uri()}}
    write_file("a.geojson", json.dumps(build_collection(crs=link)))
    assert "never followed" in cli.run_failing_command("a.geojson")

    write_file("other.init", "<1> +proj=utm +zone=31 +datum=WGS84 <>")
    crs = {"type": "crs", "init": f"{Path('other.init').resolve()}:1"}
    write_geoparquet("a.parquet", shapely.to_wkb(shapely.points(POINTS)), crs=crs)
    assert read_cloud(Path("a.parquet")).crs is None

    write_file("other.csv", CSV)
    write_layer("b.gpkg")
    statement = "CREATE VIRTUAL TABLE v USING VirtualText(''other.csv'', ''UTF-8'')"
    with closing(sqlite3.connect("b.gpkg")) as database:
        database.executescript(
            "PRAGMA writable_schema = ON;"
            f"INSERT INTO sqlite_master VALUES ('table', 'v', 'v', 0, '{statement}')"
        )
    assert "virtual table 'v'" in cli.run_failing_command("b.gpkg")


def write_inputs_with_grid(grid_path):
    datum_code, extension = 'AUTHORITY["EPSG","6230"]', f'EXTENSION["PROJ4_GRIDS","{grid_path}"]'
    wkt = pyproj.CRS(23031).to_wkt("WKT1_GDAL").replace(datum_code, extension)
    wkt = wkt.rpartition(",AUTHORITY")[0] + "]"
    write_layer("a.shp")
    write_file("a.prj", wkt)
    write_geoparquet("a.parquet", shapely.to_wkb(shapely.points(POINTS)), crs=wkt)
    las = make_las()
    las.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(wkt))
    las.write("a.las")
    write_layer("a.gpkg")
    statement = f"UPDATE gpkg_spatial_ref_sys SET definition = '{wkt}', organization = 'NONE'"
    query_database("a.gpkg", statement)


@pytest.mark.parametrize("suffix", ["shp", "las", "parquet", "gpkg"])
def test_the_paths_in_a_crs_do_not_reach_proj(cli, suffix):
    write_inputs_with_grid("data/datum.gsb")
    crs = read_cloud(Path(f"a.{suffix}")).crs
    assert crs.name == "ED50 / UTM zone 31N"
    assert '"datum.gsb"' in crs.wkt


@pytest.mark.parametrize("suffix", ["shp", "parquet", "gpkg"])
def test_a_grid_name_is_kept_but_does_not_reach_gdal(cli, monkeypatch, suffix):
    """GDAL would search the working directory for it."""
    write_inputs_with_grid("datum.gsb")
    gdal_definitions = []

    def record_definitions(function):
        def call_function(*arguments, **options):
            result = function(*arguments, **options)
            metadata = result[0] if isinstance(result, tuple) else result or options
            gdal_definitions.append(metadata["crs"] or "")
            return result

        return call_function

    for name in ("read_info", "read_arrow", "write_arrow"):
        monkeypatch.setattr(pyogrio, name, record_definitions(getattr(pyogrio, name)))
    cli.run_cluster(f"a.{suffix} -o b.gpkg --drop-noise --summary c.gpkg")
    cli.run_cluster(f"a.{suffix} -o b.shp --drop-noise")
    assert gdal_definitions
    assert not any("datum.gsb" in definition for definition in gdal_definitions)

    expected = read_cloud(Path(f"a.{suffix}")).crs
    assert read_cloud(Path("b.gpkg")).crs.matches(expected)
    query = "SELECT definition FROM gpkg_spatial_ref_sys JOIN gpkg_contents USING (srs_id)"
    assert "datum.gsb" in query_database("c.gpkg", query)[0][0]
    assert read_cloud(Path("b.shp")).crs.name == expected.name
