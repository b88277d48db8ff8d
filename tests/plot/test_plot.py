import doctest
import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d.proj3d import proj_transform

from dbscan_gpu import plot
from dbscan_gpu.errors import ParameterError
from dbscan_gpu.plot import points
from dbscan_gpu.plot.colours import NOISE_COLOUR, PALETTE, assign_colour_indices


def read_pixel_colours(ax, positions):
    """Return the rendered RGB colour at each of `positions`, in data coordinates."""
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    x, y = ax.transData.transform(positions).astype(int).T
    return [tuple(pixel) for pixel in np.asarray(canvas.buffer_rgba())[::-1][y, x, :3] / 255]


def get_cluster_points(ax):
    return np.asarray(ax.collections[0].get_offsets())


@pytest.fixture(params=["markers", "raster"])
def each_artist(request, monkeypatch):
    monkeypatch.setattr(points, "MAX_MARKERS", 0 if request.param == "raster" else 10**6)


@pytest.mark.parametrize("name", plot.__all__)
def test_the_docstring_examples_run(name):
    [example] = doctest.DocTestFinder().find(getattr(plot, name), globs={})
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.usefixtures("each_artist")
def test_noise_is_grey_clusters_differ_and_axes_are_equal():
    X = np.array([[0, 0], [9, 1], [4, 2], [np.nan, 0]])
    ax = plot.clusters(X, [0, 7, -1, -2], Figure())
    first, second, noise = read_pixel_colours(ax, X[:3])
    assert noise == to_rgb(NOISE_COLOUR)
    assert len({first, second, noise, (1, 1, 1)}) == 4
    x_scale, y_scale = np.diff(ax.transData.transform([[0, 0], [1, 1]]), axis=0)[0]
    assert x_scale == pytest.approx(y_scale, rel=0.01)


@pytest.mark.parametrize("shape", [(30, 30), (8, 8, 8)])
def test_adjacent_clusters_never_share_a_colour(shape):
    centres = np.indices(shape).reshape(len(shape), -1).T.astype(float)
    labels = np.random.default_rng(0).permutation(len(centres))
    colours = assign_colour_indices(centres, labels)[0].reshape(shape)
    for axis in range(len(shape)):
        assert np.diff(colours, axis=axis).all()


def test_no_small_cluster_shares_the_colour_of_a_large_one_around_it():
    points = np.indices((100, 100)).reshape(2, -1).T
    strips, is_small = points[:, 0] // 5, (points % 5 == 2).all(axis=1)
    labels = np.where(is_small, 19 + is_small.cumsum(), strips)
    colours = assign_colour_indices(points, labels)[0]
    assert (colours[is_small] != colours[np.roll(is_small, 1)]).all()


@pytest.mark.usefixtures("each_artist")
def test_isolated_points_are_visible_and_clusters_cover_noise():
    X = np.r_[np.random.default_rng(0).random((2000, 2)), [[5, 5], [5, 5], [0, 5]]]
    ax = plot.clusters(X, np.r_[np.zeros(2000), 2**40, -1, -1], Figure())
    small_cluster, noise, large_cluster = read_pixel_colours(ax, [[5, 5], [0, 5], X[0]])
    assert noise == to_rgb(NOISE_COLOUR)
    assert len({small_cluster, noise, large_cluster, (1, 1, 1)}) == 4


@pytest.mark.usefixtures("each_artist")
def test_the_highest_cluster_is_visible_from_above():
    X = [[0, 0, 1], [0, 0, 0], [0, 0, 2], [90, 50, 0], [90, 50, 1]]
    ax = plot.clusters(X, [0, 1, -1, 0, 1], Figure())
    assert read_pixel_colours(ax, [[0, 0], [90, 50]]) == list(map(to_rgb, PALETTE[:2]))


@pytest.mark.usefixtures("each_artist")
@pytest.mark.parametrize(("azimuth", "nearest_label"), [(0, 1), (180, 0)])
def test_the_nearest_cluster_is_visible_in_3d(azimuth, nearest_label):
    ax = plot.clusters([[-1, 0, 0], [1, 0, 0]], [0, 1], Figure(), view="3d")
    ax.view_init(0, azimuth)
    ax.set_proj_type("ortho")
    position = proj_transform(0, 0, 0, ax.get_proj())[:2]
    assert read_pixel_colours(ax, [position]) == [to_rgb(PALETTE[nearest_label])]


def test_a_raster_follows_the_limits_and_ignores_later_changes_to_the_input(monkeypatch):
    monkeypatch.setattr(points, "MAX_MARKERS", 0)
    X = np.array([[0, 0], [1e-3, 0], [1e3, 1e3]])
    ax = plot.clusters(X, [0, 1, 2], Figure())
    X[:] = 7
    ax.set(xlim=(-1e-3, 2e-3), ylim=(-1e-3, 1e-3), adjustable="box")
    assert read_pixel_colours(ax, [[0, 0], [1e-3, 0]]) == list(map(to_rgb, PALETTE[:2]))
    pixels = np.asarray(ax.figure.canvas.buffer_rgba())[..., :3] / 255
    assert not (pixels == to_rgb(PALETTE[2])).all(axis=2).any()


@pytest.mark.parametrize(
    ("extents", "view", "expected"),
    [
        ([100, 60, 10], "auto", "rectilinear"),
        ([100, 60, 10], "3d", "3d"),
        ([10, 10, 10], "auto", "3d"),
        ([100, 1, 10], "auto", "3d"),  # a wall
        ([10, 10, 10], "top", "rectilinear"),
    ],
)
def test_a_flat_wide_cloud_is_seen_from_above_by_default(extents, view, expected):
    X = np.random.default_rng(0).random((500, 3)) * extents
    X[0, 2] = 1000
    assert plot.clusters(X, [0] * 500, Figure(), view=view).name == expected


@pytest.mark.parametrize("view", ["3d", "side"])
def test_an_impossible_view_is_rejected(view):
    with pytest.raises(ParameterError, match="view must be"):
        plot.clusters(np.eye(3), [0, 0, 0], Figure().subplots(), view=view)


def test_a_regional_map_is_continuous_across_the_antimeridian():
    ax = plot.clusters([[0, 179], [1, -179]], [0, 0], Figure(), metric="latlon")
    assert get_cluster_points(ax).tolist() == [[179, 0], [181, 1]]


def test_three_columns_get_one_scale_in_3d_or_are_projected_on_2d_axes():
    X = np.random.default_rng(0).random((50, 3)) * [10, 5, 0.01]
    ax = plot.clusters(X, np.arange(50) % 3 - 1, Figure(), view="3d")
    scales = np.ptp([ax.get_xlim(), ax.get_ylim(), ax.get_zlim()], axis=1) / ax.get_box_aspect()
    np.testing.assert_allclose(scales, scales[0])
    np.testing.assert_array_equal(
        get_cluster_points(plot.clusters(X, [0] * 50, Figure().subplots())),
        X[X[:, 2].argsort(), :2],
    )


def test_high_dimensional_data_is_drawn_in_its_principal_plane():
    rng = np.random.default_rng(0)
    plane = rng.normal(size=(60, 2)) * [5, 1]
    X = plane @ np.linalg.qr(rng.normal(size=(20, 2)))[0].T + 1000
    projected = get_cluster_points(plot.clusters(X, [0] * 60, Figure()))
    distances = [np.linalg.norm(values - values[0], axis=1) for values in (projected, plane)]
    np.testing.assert_allclose(*distances, atol=1e-9)
    assert projected[:, 0].std() > 3 * projected[:, 1].std()


def test_a_map_has_north_up_and_true_proportions():
    ax = plot.clusters([[59, 10], [61, 11]], [0, 0], Figure(), metric="latlon")
    assert get_cluster_points(ax).tolist() == [[10, 59], [11, 61]]
    assert (ax.get_xlabel(), ax.get_aspect()) == ("longitude", pytest.approx(2))


def test_column_names_are_never_parsed_as_mathtext():
    frame = pd.DataFrame(np.eye(2), columns=[r"$\nonsense{$", "from $5 to $9\x1b"])
    ax = plot.clusters(frame, [0, -1], Figure())
    ax.figure.savefig(io.BytesIO(), format="svg")
    assert (ax.get_xlabel(), ax.get_ylabel()) == (r"$\nonsense{$", r"from $5 to $9\x1b")


@pytest.mark.parametrize(
    ("row_count", "column_count"), [(0, 2), (0, 3), (1, 1), (1, 5), (20, 3), (20, 5)]
)
@pytest.mark.usefixtures("each_artist")
def test_empty_and_coincident_input_draws(row_count, column_count):
    ax = plot.clusters(np.ones((row_count, column_count)), np.arange(row_count), Figure((2, 2)))
    ax.figure.draw_without_rendering()
    assert ax.get_title().startswith(f"{row_count} cluster")


def test_the_k_distance_curve_is_sorted_and_an_outlier_does_not_flatten_it():
    distances = np.r_[1e30, np.linspace(2, 1, 9999)]
    ax = plot.k_distances(distances, Figure(), eps=1.5)
    fractions, values = ax.lines[0].get_data()
    assert np.interp(1.5, values, fractions) == pytest.approx(0.5, abs=0.001)
    assert 2 < ax.get_ylim()[1] < 10


def test_a_sweep_is_drawn_in_order_of_eps():
    table = {"eps": [2, 1], "n_clusters": [1, 4], "n_noise": [0, 7], "largest": [20, 5]}
    ax = plot.sweep(pd.DataFrame(table), Figure())
    curves = [line.get_ydata().tolist() for axes in ax.figure.axes for line in axes.lines]
    assert curves == [[4, 1], [7, 0], [5, 20]]


def test_points_passed_instead_of_results_are_rejected():
    with pytest.raises(ParameterError, match="distances must be the 1-D array"):
        plot.k_distances(np.eye(2))
    with pytest.raises(ParameterError, match="table must be the result"):
        plot.sweep(np.eye(2))


@pytest.mark.parametrize(
    "limits", [(0.11, 0.5), (0.15, 2), (3, 90), (2e-3, 0.9), (0.2, 150), (2, 1e9)]
)
def test_a_sweep_labels_several_eps_values(limits):
    table = dict.fromkeys(("eps", "n_clusters", "n_noise", "largest"), np.geomspace(*limits, 5))
    ax = plot.sweep(table, Figure())
    ax.figure.draw_without_rendering()
    low, high = ax.get_xlim()
    ticks = [float(label.get_text()) for label in ax.get_xticklabels()[1:]]
    assert 3 <= sum(low <= tick <= high for tick in ticks) <= 12
