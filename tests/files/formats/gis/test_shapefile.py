"""Shapefile."""

import struct
from pathlib import Path

import pytest
import shapely

from tests.files.formats.gis.samples import ATTRIBUTES, read_layer, write_layer
from tests.files.samples import write_file


def test_a_shapefile_keeps_its_bytes_encoding_and_deleted_records(cli):
    write_layer("a.shp", encoding="cp1252")
    table = bytearray(Path("a.dbf").read_bytes())
    header_size, record_size = struct.unpack_from("<HH", table, 8)
    table[header_size + 2 * record_size] = ord("*")
    write_file("a.dbf", bytes(table))
    for path in list(Path().iterdir()):
        path.rename(path.name.upper())
    write_file("b.qix", "the spatial index of another file")
    assert "b.qix: it exists" in cli.run_failing_command("A.SHP -o b.shp")
    cli.run_cluster("A.SHP -o b.shp --overwrite")
    assert not Path("b.qix").exists()
    for suffix in ("shp", "shx", "prj", "cpg"):
        assert Path(f"b.{suffix}").read_bytes() == Path(f"A.{suffix.upper()}").read_bytes()
    assert table[-record_size - 1 : -1] in Path("b.dbf").read_bytes()
    attributes = read_layer("b.shp")[2]
    assert (attributes["name"], attributes["ClusterID"]) == (["a", "é", "d", "e"], [0, 0, 1, 1])


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
@pytest.mark.parametrize("name", ["name", "näme"])
def test_a_shapefile_need_not_declare_its_encoding(cli, name, encoding):
    write_layer(
        "a.shp",
        attributes={name: ATTRIBUTES["name"]},
        encoding=encoding.replace("latin", "ISO-8859"),
    )
    Path("a.cpg").unlink()
    cli.run_cluster("a.shp -o b.gpkg")
    assert read_layer("b.gpkg")[2][name] == ATTRIBUTES["name"]


def test_a_point_with_a_missing_coordinate_is_null_or_rejected(cli):
    write_file("a.csv", "x,y\n1,2\n,4\n")
    cli.run_cluster("a.csv -o b.shp")
    assert read_layer("b.shp")[1:] == (
        [[1, 2]],
        {"x": [1, None], "y": [2, 4], "ClusterID": [-1, -2]},
    )
    geometries = shapely.from_wkt(["POINT Z (0 0 1)", "POINT (0 0.5)"])
    write_layer("a.gpkg", geometries, attributes={}, geometry_type="Unknown")
    assert "row 2 has a missing" in cli.run_failing_command("a.gpkg --columns x,y -o c.shp")
