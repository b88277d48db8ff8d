"""GeoPackage."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import shapely

from dbscan_gpu import read_points
from tests.files.formats.gis.samples import query_database, read_layer, write_layer
from tests.files.samples import LABELS, POINTS


def test_a_geopackage_keeps_its_other_layers_keys_and_index(cli):
    keys = [3, 5, 8, 13, 21]
    write_layer("a.gpkg", attributes={"fid": keys}, layer='o"ne')
    write_layer("a.gpkg", shapely.buffer(shapely.points(POINTS), 1), geometry_type="Unknown")
    query_database("a.gpkg", "CREATE TABLE notes AS SELECT 'kept'")
    Path("a.gpkg").rename('a!b;"c":.gpkg')
    cli.run_cluster(Path('a!b;"c":.gpkg'), "-o b.gpkg")
    assert query_database("b.gpkg", "SELECT * FROM notes") == [("kept",)]
    assert query_database("b.gpkg", "PRAGMA integrity_check") == [("ok",)]
    selected = read_layer("b.gpkg", layer='o"ne', bbox=(8, 8, 10, 10), return_fids=True)[2]
    assert selected == {"fid": [13, 21], "ClusterID": [1, 1]}
    cli.run_cluster("b.gpkg -o c.gpkg --drop-noise --overwrite")
    assert read_layer("c.gpkg", return_fids=True)[2]["fid"] == [3, 5, 13, 21]

    write_layer("b.gpkg", POINTS[::-1], layer="two")
    assert 'choose one with --dataset: o"ne, two' in cli.run_failing_command("b.gpkg")
    assert cli.compute_labels("b.gpkg --dataset two") == LABELS
    assert "no layer 'three'" in cli.run_failing_command("b.gpkg --dataset three")


def test_a_named_primary_key_is_a_field(cli):
    write_layer(
        "a.gpkg", attributes={"station": [3, 5, 8, 13, 21]}, layer_options={"FID": "station"}
    )
    cli.run_cluster("a.gpkg -o b.parquet --split parts --where 'station > 3'")
    assert pq.read_table("b.parquet")["station"].to_pylist() == [3, 5, 8, 13, 21]
    assert read_layer("parts/cluster_0.gpkg", return_fids=True)[2]["station"] == [13, 21]


def test_a_geopackage_with_unsaved_changes_is_rejected(cli):
    write_layer("a.gpkg")
    with closing(sqlite3.connect("a.gpkg")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE pending (value)")
        assert "unsaved changes" in cli.run_failing_command("a.gpkg")
    cli.run_cluster("a.gpkg -o b.gpkg")
    assert sorted(path.name for path in Path().iterdir()) == ["a.gpkg", "b.gpkg"]


@pytest.mark.parametrize("key", ["fid", "OGC_FID"])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "geojson", "shp", "ply"])
def test_the_primary_key_survives_conversion(cli, suffix, key):
    write_layer("a.gpkg", attributes={key: [3, 5, 8, 13, 21]}, layer_options={"FID": key})
    cli.run_cluster(f"a.gpkg -o b.{suffix} --drop-noise")
    assert read_points(f"b.{suffix}")[key].tolist() == [3, 5, 13, 21]


def test_cluster_files_keep_keys_that_repeat_between_inputs(cli):
    write_layer("a.gpkg")
    write_layer("b.gpkg")
    cli.run_cluster("a.gpkg b.gpkg --split parts")
    assert read_layer("parts/cluster_0.gpkg")[2]["fid"] == [1, 2, 1, 2]


@pytest.mark.parametrize(("columns", "expected"), [("fid, geom", ["fid"]), ("geom", [])])
def test_a_view_has_a_key_only_if_it_selects_one(cli, columns, expected):
    write_layer("a.gpkg")
    for statement in (
        f"CREATE VIEW v AS SELECT {columns} FROM a",
        "UPDATE gpkg_contents SET table_name = 'v'",
        "UPDATE gpkg_geometry_columns SET table_name = 'v'",
    ):
        query_database("a.gpkg", statement)
    cli.run_cluster("a.gpkg -o b.gpkg")
    assert read_points("a.gpkg").field_names == [*expected, "x", "y", "z"]
