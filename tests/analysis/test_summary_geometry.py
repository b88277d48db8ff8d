"""`summarize(geometry=True)`, against brute force on one cluster at a time."""

from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pyproj
import pytest
from scipy.spatial import ConvexHull

from dbscan_gpu import summarize
from dbscan_gpu.analysis.summary import geometry
from dbscan_gpu.analysis.summary.rows import LabelledRows
from dbscan_gpu.analysis.summary.table import SummaryOptions, build_summary
from dbscan_gpu.metrics.registry import LATLON, resolve_metric

pytestmark = pytest.mark.filterwarnings("error")

BOX_COLUMNS = ["box_length", "box_width", "box_yaw", "box_centre_0", "box_centre_1"]
SIZE_COLUMNS = ["radius_of_gyration", "hull_area", "box_length", "box_width", "box_yaw"]


def find_box(points):
    """The box of minimum area, with a side along any pair of points."""
    boxes = []
    for step in [(1, 0), *(b - a for a, b in combinations(points, 2) if (a != b).any())]:
        for yaw in (np.arctan2(step[1], step[0]) + np.array([0, np.pi / 2]) + 1e-14) % np.pi:
            axes = np.array([[np.cos(yaw), np.sin(yaw)], [-np.sin(yaw), np.cos(yaw)]])
            rotated = points @ axes.T
            length, width = np.ptp(rotated, axis=0)
            if length >= width - 1e-10:
                boxes.append((length, width, yaw, *(rotated.min(0) + rotated.max(0)) / 2 @ axes))
    min_area = min(box[0] * box[1] for box in boxes)
    return min((box for box in boxes if box[0] * box[1] <= min_area + 1e-10), key=lambda b: b[2])


def compute_hull_measure(points):
    is_flat = np.linalg.matrix_rank(points - points[0], 1e-9) < points.shape[1]
    return 0 if is_flat else ConvexHull(points).volume


def generate_clusters(column_count, is_lattice, seed=0):
    """Small clusters; on a lattice, they have ties, duplicates and degenerate hulls."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(-1, 59), rng.integers(1, 9, 60)))
    points = rng.uniform(0, 3, (len(labels), column_count))
    return np.floor(points) if is_lattice else points, labels


@pytest.mark.parametrize("is_lattice", [False, True])
@pytest.mark.parametrize("column_count", [2, 3, 4])
def test_geometry_matches_brute_force(column_count, is_lattice, monkeypatch):
    monkeypatch.setattr(geometry, "BLOCK_VALUES", 50)
    monkeypatch.setattr(geometry, "BLOCK_VERTICES", 3)
    X, labels = generate_clusters(column_count, is_lattice)
    weights = 1 + np.arange(len(X)) % 2
    table = pd.DataFrame(summarize(X, labels, sample_weight=weights, geometry=True))
    assert len(table) == 59
    assert ("hull_volume" in table) == ("box_height" in table) == (column_count == 3)
    for _, actual in table.iterrows():
        rows = np.flatnonzero(labels == actual["label"])
        points = X[rows]
        squares = ((points - np.average(points, 0, weights[rows])) ** 2).sum(axis=1)
        assert actual["centre_row"] == rows[squares.round(12).argmin()]
        expected = dict(zip(BOX_COLUMNS, find_box(points[:, :2]), strict=True))
        expected["radius_of_gyration"] = np.sqrt(np.average(squares, weights=weights[rows]))
        expected["hull_area"] = compute_hull_measure(points[:, :2])
        if column_count == 3:
            expected["box_height"] = np.ptp(points[:, 2])
            expected["hull_volume"] = compute_hull_measure(points)
        assert dict(actual[list(expected)]) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("offset", [0, 5e6])
def test_rounded_lines_and_planes_have_no_area_or_volume(offset):
    rng = np.random.default_rng(0)
    yaws, steps = rng.uniform(0, np.pi, 200), np.linspace(0, 10, 30)
    lines = np.c_[np.cos(yaws), np.sin(yaws), rng.random(200)][:, None] * steps[:, None]
    planes = rng.random((200, 30, 2)) @ rng.normal(size=(200, 2, 3))
    X = np.r_[lines, planes].reshape(-1, 3) + offset
    table = summarize(X, np.arange(len(X)) // 30, geometry=True)
    np.testing.assert_allclose(table["hull_volume"], 0, atol=1e-7)
    for name, expected in {
        "hull_area": 0,
        "box_width": 0,
        "box_length": 10,
        "box_yaw": yaws,
    }.items():
        np.testing.assert_allclose(table[name][:200], expected, atol=1e-7)


def test_a_regular_polygon_takes_the_lowest_yaw_without_quadratic_memory():
    angles = np.arange(40_000) * (2 * np.pi / 40_000)
    table = summarize(np.c_[np.cos(angles), np.sin(angles)], [0] * 40_000, geometry=True)
    assert table["box_yaw"] == pytest.approx(np.pi / 40_000)
    assert (table["centre_row"], table["hull_area"]) == (0, pytest.approx(np.pi))


def test_long_integers_keep_their_shape():
    X, labels = generate_clusters(3, is_lattice=True)
    expected = summarize(X, labels, geometry=True)
    for start in (2**62, 10**25):
        actual = summarize((X.astype(int).astype(object) + start).tolist(), labels, geometry=True)
        for name in [*SIZE_COLUMNS, "centre_row", "hull_volume"]:
            np.testing.assert_allclose(actual[name], expected[name], atol=1e-12)


def test_a_periodic_boundary_changes_no_shape():
    X, labels = generate_clusters(3, is_lattice=False)
    expected = summarize(X, labels, geometry=True)
    actual = summarize(X + np.array([8.7, -1.2, 29]), labels, boxsize=10, geometry=True)
    for name in [*SIZE_COLUMNS, "centre_row", "box_height", "hull_volume"]:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-12)
    np.testing.assert_allclose(actual["box_centre_0"], (expected["box_centre_0"] + 8.7) % 10)


@pytest.mark.parametrize("centre", [(0, 0), (60, 179.999), (-45, -180), (89.999, 30), (-89.998, 0)])
def test_geometry_on_the_sphere_is_in_metres(centre):
    # A 2,000 by 500 m rectangle whose length points 30 degrees north of east, and its centre.
    corners = np.array([1000 + 250j, -1000 + 250j, 0, -1000 - 250j, 1000 - 250j])
    corners *= np.exp(1j * np.pi / 6)
    sphere = pyproj.Geod(a=LATLON.sphere.radius, f=0)
    latitudes, longitudes = np.tile(centre, (5, 1)).T
    lon, lat, _ = sphere.fwd(longitudes, latitudes, 90 - np.angle(corners, deg=True), abs(corners))
    table = summarize(np.c_[lat, lon], [0] * 5, metric="latlon", geometry=True)
    expected = [np.hypot(1000, 250) * np.sqrt(0.8), 1e6, 2000, 500, np.pi / 6]
    assert [table[name][0] for name in SIZE_COLUMNS] == pytest.approx(expected)
    assert table["centre_row"] == 2
    assert sphere.inv(table["box_centre_1"][0], table["box_centre_0"][0], *centre[::-1])[2] < 1e-3
    radians = summarize(np.radians(np.c_[lat, lon]), [0] * 5, metric="haversine", geometry=True)
    assert radians["box_length"] == pytest.approx(2000 / LATLON.sphere.radius)


@pytest.mark.parametrize("settings", [{}, {"boxsize": 70}, {"metric": "latlon"}])
def test_the_first_row_of_a_pair_is_its_centre_row(settings):
    X = 70 + np.random.default_rng(0).normal(0, 1e-5, (400, 2))
    table = summarize(X, np.arange(400) // 2, geometry=True, **settings)
    assert table["centre_row"].tolist() == list(range(0, 400, 2))


@pytest.mark.parametrize("settings", [{}, {"boxsize": 9}, {"metric": "latlon"}])
def test_a_cluster_without_weight_has_a_hull_but_no_centre(settings):
    X, labels = [[0, 0], [0, 1], [1, 0], [5, 5]], [0, 0, 0, 1]
    table = summarize(X, labels, sample_weight=[0, 0, 0, 1], geometry=True, **settings)
    assert np.isnan([table["centre_0"][0], table["radius_of_gyration"][0]]).all()
    expected = summarize(X, labels, geometry=True, **settings)
    np.testing.assert_allclose(table["hull_area"], expected["hull_area"], rtol=1e-4)


@pytest.mark.parametrize("row_count", [0, 3])
@pytest.mark.parametrize("settings", [{}, {"boxsize": 1}, {"metric": "latlon"}])
def test_geometry_of_no_clusters_has_its_columns(settings, row_count):
    table = summarize(np.zeros((row_count, 2)), [-1] * row_count, geometry=True, **settings)
    assert pd.DataFrame(table).shape == (0, 16)


def test_a_coordinate_named_row_keeps_its_centre():
    table = summarize(pd.DataFrame({"row": [4, 6], "col": 0}), [0, 0], geometry=True)
    assert (table["centre_row"], table["centre_row_index"]) == (5, 0)


@pytest.mark.parametrize(
    ("metric", "boxsize", "column_count"),
    [("euclidean", None, 3), ("euclidean", 2.5, 3), ("latlon", None, 2)],
)
@pytest.mark.parametrize("is_lattice", [False, True])
def test_merged_chunks_give_the_table_of_one_chunk(metric, boxsize, column_count, is_lattice):
    X, labels = generate_clusters(column_count, is_lattice)
    X[:, 1] += 179
    rows = np.arange(len(X))
    weights, values, times = 1 + rows % 3, np.where(rows % 4, np.nan, rows), rows.astype("M8[s]")
    chunks = [
        LabelledRows(X[s], labels[s], weights[s], {"v": values[s]}, times[s], None, rows[s])
        for s in (slice(*ends) for ends in pairwise([0, 0, 90, 91, 200, len(X)]))
    ]

    def reduce_chunks(compute, merge):
        return merge([merge(list(map(compute, chunks[:3]))), *map(compute, chunks[3:])])

    options = SummaryOptions("012"[:column_count], resolve_metric(metric), boxsize, True, True)
    settings = {"sample_weight": weights, "values": {"v": values}, "times": times}
    expected = summarize(X, labels, metric=metric, boxsize=boxsize, geometry=True, **settings)
    pd.testing.assert_frame_equal(
        pd.DataFrame(build_summary(reduce_chunks, options).table), pd.DataFrame(expected), rtol=1e-9
    )


@pytest.mark.parametrize("open_length", [None, np.inf])
def test_an_open_axis_is_not_wrapped(open_length):
    X = [[9, -50, 2**60 + 1], [1, 70, 2**60 + 3], [1, -50, 2**60 + 3]]
    table = summarize(X, [0, 0, 0], boxsize=[10, open_length, open_length], geometry=True)
    expected = {"min_0": 9, "max_0": 1, "min_1": -50, "centre_1": -10, "max_1": 70}
    expected |= {"min_2": 2**60 + 1, "box_height": 2, "hull_area": 120}
    assert {name: table[name].item() for name in expected} == expected
