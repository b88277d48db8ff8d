"""`--aggregate`, `--geometry`, and summaries with hull polygons."""

import json
import sys
from pathlib import Path

import laspy
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pyproj
import pytest
import shapely

from dbscan_gpu import summarize
from tests.files.samples import make_las

POLYGON_SUFFIXES = [".gpkg", ".geojson", ".parquet"]


def read_layer(name):
    """The attributes, geometries and CRS of a summary."""
    if name.endswith(".parquet"):
        table = pq.read_table(name)
        column, crs = "geometry", json.loads(table.schema.metadata[b"geo"])["columns"]["geometry"]
        crs = crs["crs"]
    else:
        metadata, table = pyogrio.read_arrow(name, datetime_as_string=True)
        column, crs = metadata["geometry_name"] or "wkb_geometry", metadata["crs"]
    frame = table.to_pandas()
    return frame, shapely.from_wkb(frame.pop(column).to_numpy()), crs and pyproj.CRS(crs)


def write_csv(path, **columns):
    pd.DataFrame(columns).to_csv(path, index=False)


def test_aggregates_and_centre_row_count_the_rows_of_all_files(cli):
    write_csv("a.csv", x=[np.nan, 0, 9, 1], y=0, speed=[100, 2, 50, None], w=[1, 1, 1, 1])
    write_csv("b.csv", SPEED=[4, None, None], x=[2, 20, 20], y=0, w=[6, 1, 1])
    cli.run_cluster("a.csv b.csv --weight w --aggregate speed,x --geometry --summary s.csv")
    table = pd.read_csv("s.csv")
    expected = {"weight": 8, "centre_x": 13 / 8, "centre_row": 4, "mean_x": 1}
    expected |= {"mean_speed": 3, "min_speed": 2, "max_speed": 4, "sum_speed": 6}
    assert dict(table.loc[0, list(expected)]) == expected
    assert "nan" not in Path("s.csv").read_text()
    assert np.isnan(table["mean_speed"][1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--aggregate name", "'name'"),
        ("--aggregate depth", "there is no column 'depth'"),
        ("b.csv --aggregate 3", "--aggregate selects depth, but speed in a.csv"),
        ("--columns x --geometry", "geometry needs at least two coordinates"),
    ],
)
def test_invalid_columns_are_rejected(cli, options, message):
    write_csv("a.csv", x=[0, 1], y=0, speed=1, name="text")
    write_csv("b.csv", x=[0, 1], y=0, depth=1)
    assert message in cli.run_failing_command("a.csv --summary s.csv", options)


def test_missing_gis_library_is_reported_before_reading(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyogrio", None)
    assert "needs pyogrio" in cli.run_failing_command("absent.csv --summary s.gpkg")


@pytest.mark.parametrize("suffix", POLYGON_SUFFIXES)
@pytest.mark.parametrize("columns", ["x,y,z", "y,x"])
def test_hulls_have_the_crs_of_the_input(cli, suffix, columns):
    las = make_las(epsg=32631)
    las.write("a.las")
    labels = cli.compute_labels(
        f"a.las --eps 1e6 --columns {columns} --geometry --summary s{suffix}"
    )
    table, hulls, crs = read_layer(f"s{suffix}")
    assert crs.to_epsg() == 32631
    points = pd.DataFrame(laspy.read("a.las").xyz, columns=list("xyz"))
    expected = pd.DataFrame(summarize(points[columns.split(",")], labels, geometry=True))
    pd.testing.assert_frame_equal(table, expected, check_dtype=False)
    expected_hull = shapely.multipoints(points[["x", "y"]].to_numpy()).convex_hull
    assert shapely.equals_exact(hulls[0], expected_hull, tolerance=1e-9, normalize=True)
    assert hulls[0].exterior.is_ccw


def test_a_crs_without_a_code_is_kept_in_geopackage_and_reported_for_geojson(cli):
    las, crs = make_las(), pyproj.CRS(proj="tmerc", lon_0=7.123, ellps="GRS80")
    las.header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(crs.to_wkt()))
    las.write("a.las")
    cli.run_cluster("a.las --eps 1e6 --summary _s.gpkg")
    assert read_layer("_s.gpkg")[2].equals(crs)
    result = cli.run_command("cluster a.las --eps 1e6 --summary s.geojson")
    assert "cannot be stored in s.geojson" in result.stderr


def test_a_geopackage_that_is_open_elsewhere_is_not_replaced(cli):
    write_csv("a.csv", x=[0, 1], y=0)
    cli.run_cluster("a.csv --summary s.gpkg")
    Path("s.gpkg-wal").write_bytes(b"changes")
    assert "unsaved changes" in cli.run_failing_command("a.csv --summary s.gpkg --overwrite")


@pytest.mark.parametrize("suffix", [".csv", *POLYGON_SUFFIXES])
@pytest.mark.parametrize("offset", ["", "+02:00"])
def test_times_keep_their_instant_and_durations_are_seconds(cli, suffix, offset):
    times = [f"2024-05-01T10:{minutes}{offset}" for minutes in ("00:00", "01:30.25")]
    write_csv("a.csv", x=[0, 1], y=0, t=times)
    cli.run_cluster(f"a.csv --time t --geometry --summary s{suffix}")
    table = pd.read_csv("s.csv") if suffix == ".csv" else read_layer(f"s{suffix}")[0]
    assert [pd.Timestamp(table[name][0]) for name in ("start", "end")] == list(
        map(pd.Timestamp, times)
    )
    assert table["duration"].tolist() == [90.25]


def test_a_vertical_section_has_no_crs(cli):
    make_las(epsg=32631).write("a.las")
    cli.run_cluster("a.las --eps 1e6 --columns x,z --geometry --summary s.parquet")
    assert read_layer("s.parquet")[2] is None


@pytest.mark.parametrize("suffix", POLYGON_SUFFIXES)
def test_clusters_without_area_are_points_and_lines(cli, suffix):
    write_csv("a.csv", x=[0, 0, 5, 6, 7], y=[0, 0, 5, 5, 5], user=["=a", "=a", "é", "é", "é"])
    cli.run_cluster(f"a.csv --groups user --geometry --summary s{suffix}")
    table, hulls, _ = read_layer(f"s{suffix}")
    assert shapely.to_wkt(shapely.normalize(hulls)).tolist() == [
        "POINT (0 0)",
        "LINESTRING (5 5, 7 5)",
    ]
    assert table["group"].tolist() == ["=a", "é"]
    cli.run_cluster(f"a.csv --min-samples 9 --groups user --geometry --summary none{suffix}")
    assert len(read_layer(f"none{suffix}")[0]) == 0


@pytest.mark.parametrize(
    ("latitude", "longitude", "min_longitude"),
    [(10, 180, -180), (-70, 179.5, 0), (40, 0, 0), (90, 0, -180), (-89.7, 100, 0), (88.95, 180, 0)],
)
def test_hulls_on_the_sphere_cover_their_members(cli, latitude, longitude, min_longitude):
    rng, sphere = np.random.default_rng(0), pyproj.Geod(ellps="sphere")
    azimuths, distances = rng.uniform(0, 360, 300), 1e5 * np.sqrt(rng.random(300))
    lon, lat, _ = sphere.fwd([longitude] * 300, [latitude] * 300, azimuths, distances)
    write_csv("a.csv", lat=lat, lon=(np.array(lon) - min_longitude) % 360 + min_longitude)
    cli.run_cluster("a.csv --lat lat --lon lon --eps 1e5 --summary s.gpkg")
    table, (hull,), crs = read_layer("s.gpkg")
    assert crs.to_epsg() == 4326
    assert hull.is_valid
    assert hull.geom_type in ("Polygon", "MultiPolygon")
    assert shapely.box(-180, -90, 180, 90).covers(hull)
    assert shapely.distance(hull, shapely.points(lon, lat)).max() < 1e-9
    area = sphere.geometry_area_perimeter(hull.segmentize(0.1))[0]
    assert area == pytest.approx(table["hull_area"][0], rel=1e-3)


@pytest.mark.parametrize("max_longitude", [100, 180])
def test_the_hull_of_a_cluster_that_spans_the_globe_covers_its_members(cli, max_longitude):
    lat, lon = np.mgrid[-80:81:20, -max_longitude:max_longitude:20].reshape(2, -1)
    write_csv("a.csv", lat=lat, lon=lon)
    cli.run_cluster("a.csv --lat lat --lon lon --eps 3e6 --summary s.gpkg")
    (hull,) = read_layer("s.gpkg")[1]
    assert hull.covers(shapely.multipoints(np.c_[lon, lat]))


def test_hulls_are_cut_at_the_edges_of_a_periodic_box(cli):
    write_csv("a.csv", x=[9, 1, 1, 9, 5, 5, 6, 9.5, 0.5], y=[9, 9, 1, 1, 5, 6, 5, 5, 5])
    cli.run_cluster("a.csv --eps 2 --boxsize 10 --summary s.gpkg")
    _, hulls, crs = read_layer("s.gpkg")
    corners = [shapely.box(x, y, x + 1, y + 1) for x in (0, 9) for y in (0, 9)]
    assert hulls[0].equals(shapely.multipolygons(corners))
    assert (hulls[1].geom_type, hulls[1].area, hulls[2].length) == ("MultiPolygon", 0.5, 1)
    assert crs is None


@pytest.mark.parametrize(
    ("attribute_offset", "options", "expected_crs"),
    [(1e5, "", "EPSG:32632"), (1e5, "--columns x,y", None), (0, "--columns y,x", "EPSG:32632")],
)
def test_the_crs_follows_the_geometry_not_attribute_names(
    cli, attribute_offset, options, expected_crs
):
    points = np.array([[0, 0], [1, 0], [0, 1]]) + np.array([5e5, 6e6])
    x, y = points.T - attribute_offset
    table = pa.table({"x": x, "y": y, "geometry": shapely.to_wkb(shapely.points(points))})
    pyogrio.write_arrow(
        table, "a.gpkg", geometry_name="geometry", geometry_type="Point", crs="EPSG:32632"
    )
    cli.run_cluster("a.gpkg --summary s.gpkg", options)
    _, (outline,), crs = read_layer("s.gpkg")
    assert crs == expected_crs
    assert outline.equals(shapely.Polygon(points)) == (expected_crs is not None)


def test_planar_outlines_of_latitude_and_longitude_columns_have_longitude_first(cli):
    points = np.array([[10, 60], [10.5, 60], [10, 60.25]])
    write_csv("a.csv", lat=points[:, 1], lon=points[:, 0])
    cli.run_cluster("a.csv --columns lat,lon --metric euclidean --summary s.gpkg")
    _, (outline,), _ = read_layer("s.gpkg")
    assert outline.equals(shapely.Polygon(points))


def test_collinear_clusters_keep_their_length_across_a_periodic_edge(cli):
    rng = np.random.default_rng(0)
    steps = rng.uniform(0.2, 0.6, (40, 1, 2))
    points = (np.array([-1, -0.3, 0.4, 1])[:, None] * steps + [10, 5]).reshape(-1, 2) % 10
    write_csv("a.csv", x=points[:, 0], y=points[:, 1], g=np.repeat(range(40), 4))
    cli.run_cluster("a.csv --groups g --boxsize 10,inf --summary s.gpkg")
    _, outlines, _ = read_layer("s.gpkg")
    assert (shapely.get_dimensions(outlines) == 1).all()
    np.testing.assert_allclose(shapely.length(outlines), 2 * np.hypot(*steps[:, 0].T))


@pytest.mark.parametrize("pole", [90, -90])
def test_collinear_clusters_across_a_pole_are_lines(cli, pole):
    rng = np.random.default_rng(0)
    latitudes = pole - np.sign(pole) * rng.uniform(1e-4, 1e-3, 80)
    longitudes = np.repeat(rng.uniform(-180, 0, 20), 4) + np.tile([0, 180], 40)
    write_csv("a.csv", lat=latitudes, lon=longitudes, g=np.repeat(range(20), 4))
    cli.run_cluster("a.csv --lat lat --lon lon --eps 500 --groups g --summary s.gpkg")
    _, outlines, _ = read_layer("s.gpkg")
    assert (shapely.get_dimensions(outlines) == 1).all()
    distances = shapely.distance(np.repeat(outlines, 4), shapely.points(longitudes, latitudes))
    assert distances.max() < 1e-6


def test_durations_beyond_int64_do_not_overflow(cli):
    times = np.array(["1700", "2200"], "M8[s]")
    pq.write_table(
        pa.table(
            {"x": [0.0, 0], "y": [0.0, 0], "t": times.astype("M8[ns]"), "n": [-(2**62), 2**62]}
        ),
        "a.parquet",
    )
    for column, expected in [("t", np.ptp(times).astype(int)), ("n", 2**63)]:
        cli.run_cluster(f"a.parquet --time {column} --summary {column}.csv")
        assert pd.read_csv(f"{column}.csv")["duration"].tolist() == [expected]


def test_the_report_gives_each_eps_in_the_unit_of_its_column(cli):
    table = pa.table(
        {"geometry": shapely.to_wkb(shapely.points([[0, 0, 0], [0, 0, 3], [0, 0, 7]]))}
    )
    metres_and_feet = "EPSG:26910+6360"
    pyogrio.write_arrow(
        table, "a.gpkg", geometry_name="geometry", geometry_type="Point Z", crs=metres_and_feet
    )
    report = cli.run_cluster("a.gpkg --eps x=1,y=1,z=3.5")
    assert (report["eps"], report["noise"]) == ({"x": 1, "y": 1, "z": 3.5}, 1)
