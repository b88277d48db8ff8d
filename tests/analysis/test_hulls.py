"""The hull kernels against Qhull and GEOS, on general and degenerate shapes."""

from fractions import Fraction

import numpy as np
import pytest
import shapely
from scipy.spatial import ConvexHull

from dbscan_gpu import summarize
from dbscan_gpu.analysis.summary import geometry
from dbscan_gpu_kernels.cpu import GRID_BITS, compute_spatial_hulls, find_planar_vertices


def normalize_rows(points):
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def generate_cylinder(rng, count):
    angles = np.arange(count) // 2 * (4 * np.pi / count)
    return np.c_[np.cos(angles), np.sin(angles), np.arange(count) % 2]


SHAPES = {
    "gaussian": lambda rng, count: rng.normal(size=(count, 3)),
    "sphere": lambda rng, count: normalize_rows(rng.normal(size=(count, 3))),
    "lattice": lambda rng, count: rng.integers(0, 4, (count, 3)),
    "sheared lattice": lambda rng, count: rng.integers(0, 4, (count, 3)) @ rng.normal(size=(3, 3)),
    "rounded sphere": lambda rng, count: (9 * normalize_rows(rng.normal(size=(count, 3)))).round(),
    "cylinder": generate_cylinder,
}


@pytest.mark.parametrize("block_values", [900, geometry.BLOCK_VALUES])
@pytest.mark.parametrize("shape", SHAPES)
def test_areas_and_volumes_match_qhull(shape, block_values, monkeypatch):
    monkeypatch.setattr(geometry, "BLOCK_VALUES", block_values)
    rng, sizes = np.random.default_rng(0), [*range(12, 60), 500, 3000]
    clusters = [SHAPES[shape](rng, size) for size in sizes]
    table = summarize(np.vstack(clusters), np.repeat(range(len(sizes)), sizes), geometry=True)
    for name, column_count in (("hull_area", 2), ("hull_volume", 3)):
        expected = [ConvexHull(points[:, :column_count]).volume for points in clusters]
        np.testing.assert_allclose(table[name], expected, rtol=1e-12)


def test_planar_vertices_are_anticlockwise_corners():
    points = np.random.default_rng(0).integers(0, 5, (3000, 2))
    vertices = find_planar_vertices(points, np.arange(0, 3001, 30))
    for segment in range(100):
        expected = shapely.MultiPoint(points[30 * segment :][:30]).convex_hull
        actual = shapely.Polygon(points[vertices[vertices // 30 == segment]])
        assert actual.exterior.is_ccw
        assert actual.normalize() == expected.normalize()


@pytest.mark.parametrize("height", [-1, 0, 1])
def test_one_grid_step_from_a_plane_is_decided_exactly(height):
    limit = 2**GRID_BITS - 1
    x, y = np.random.default_rng(0).integers(-limit // 2, limit // 2, (2, 4))
    points = np.c_[x, y, x + y + [0, 0, 0, height]]
    (ux, uy), (vx, vy) = (points[1:3, :2] - points[0, :2]).tolist()
    _, [volume] = compute_spatial_hulls(points, np.array([0, 4]))
    assert volume == pytest.approx(Fraction(abs((ux * vy - uy * vx) * height), 6), rel=1e-14)


def test_each_axis_has_its_own_scale():
    corners = np.indices((2, 2, 2)).reshape(3, -1).T
    table = summarize(corners * [1e100, 1e-100, 3], [0] * 8, geometry=True)
    assert (table["hull_area"], table["hull_volume"]) == (pytest.approx(1), pytest.approx(3))
