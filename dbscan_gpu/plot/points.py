"""Draw points in the colours of their clusters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import to_rgba_array
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator, ScalarFormatter
from numpy.typing import ArrayLike

from dbscan_gpu.analysis.arguments import check_dense_points, check_labels
from dbscan_gpu.analysis.summary.table import check_has_coordinates
from dbscan_gpu.arrays.validation import get_column_names
from dbscan_gpu.errors import ParameterError
from dbscan_gpu.metrics.column_order import check_column_order
from dbscan_gpu.metrics.registry import resolve_metric
from dbscan_gpu.metrics.spec import Metric, MetricSpec
from dbscan_gpu.plot.axes import build_literal_text_options, resolve_axes
from dbscan_gpu.plot.colours import NOISE_COLOUR, PALETTE, assign_colour_indices
from dbscan_gpu.plot.projection import Projection, is_flat, project_points
from dbscan_gpu.plot.raster import PointRaster
from dbscan_gpu_kernels.contract import Array

VIEWS = ("auto", "top", "3d")

# More points are drawn as an image, also in PDF and SVG output.
MAX_MARKERS = 5000
MAX_PLAIN_TICK = 1e8
LABEL_PAD_PER_DIGIT = 4


def clusters(
    X: Any,
    labels: ArrayLike,
    ax: Any = None,
    *,
    metric: Metric = "euclidean",
    columns: Sequence[str] | None = None,
    view: str = "auto",
) -> Any:
    """Draw the points, with noise in grey and adjacent clusters in different colours.

    Two or three columns are drawn as they are, on equal axes, and more by their first two
    principal components. Many points are drawn as an image, at the resolution of the output.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The points. Rows that are not finite are omitted.
    labels : array-like of shape (n_samples,)
        Each row's cluster; negative for noise.
    ax : Axes or Figure, optional
        Where to draw; by default, a new figure.
    metric : str, default="euclidean"
        As in the fit. Haversine and latlon give a map, and cosine projects the rows' directions.
    columns : list of str, optional
        The columns' names, if not those of a data frame.
    view : {"auto", "top", "3d"}, default="auto"
        How to show three columns: from above, where the highest cluster is visible, or in
        perspective. "auto" follows the axes `ax`, or else shows a flat, wide cloud from above.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from dbscan_gpu import plot
    >>> plot.clusters([[0, 0], [0, 1], [9, 9]], [0, 0, -1], Figure()).get_title()
    '1 cluster, 33.3% noise'
    """
    metric_spec = resolve_metric(metric)
    check_has_coordinates(metric_spec)
    points = check_dense_points(X, metric_spec)
    labels = check_labels(labels, len(points))
    names = get_column_names(X) if columns is None else columns
    check_column_order(columns, metric_spec)
    if view not in VIEWS:
        raise ParameterError("view", f"one of {', '.join(VIEWS)}", view)
    projection = project_points(points, labels, names, metric_spec)
    ax = _resolve_view_axes(ax, view, projection.points)
    is_3d = ax.name == "3d"
    positions = projection.points
    if is_3d and positions.shape[1] == 2:
        positions = np.column_stack([positions, np.zeros(len(positions))])

    colour_indices, cluster_count = assign_colour_indices(
        positions if is_3d else positions[:, :2], projection.labels
    )
    diameter = float(np.clip(200 / np.sqrt(len(positions) + 1), 1.0, 4.5))
    draw = _draw_raster if len(positions) > MAX_MARKERS else _draw_markers
    draw(ax, positions, colour_indices, diameter)
    _format_axes(ax, projection, metric_spec)
    noise_fraction = np.count_nonzero(labels < 0) / max(len(labels), 1)
    plural = "s" * (cluster_count != 1)
    ax.set_title(f"{cluster_count:,} cluster{plural}, {noise_fraction:.1%} noise")
    return ax


def _resolve_view_axes(target: Any, view: str, points: Array) -> Any:
    """The caller's axes, which must suit `view`; or else new ones."""
    if target is None or isinstance(target, FigureBase):
        is_3d = points.shape[1] == 3 and (view == "3d" or (view == "auto" and not is_flat(points)))
        return resolve_axes(target, "3d" if is_3d else None)
    if view == ("top" if target.name == "3d" else "3d"):
        raise ParameterError("view", f"auto for axes of the projection {target.name!r}", view)
    return target


def _draw_markers(ax: Any, points: Array, colour_indices: Array, diameter: float) -> None:
    is_3d = ax.name == "3d"
    # Noise is drawn first, so that it hides no cluster.
    noise = points[colour_indices < 0, : 2 + is_3d]
    if len(noise):
        style = {"linestyle": "", "marker": "o", "markeredgewidth": 0, "zorder": 1}
        ax.plot(*noise.T, color=NOISE_COLOUR, markersize=max(0.8 * diameter, 1.0), **style)
    rows = np.flatnonzero(colour_indices >= 0)
    if points.shape[1] == 3 and not is_3d:
        rows = rows[np.argsort(points[rows, 2], kind="stable")]
    colours = to_rgba_array(PALETTE)[colour_indices[rows]]
    options = {"depthshade": False} if is_3d else {"zorder": 2}
    ax.scatter(*points[rows, : 2 + is_3d].T, c=colours, s=diameter**2, linewidths=0, **options)


def _draw_raster(ax: Any, points: Array, colour_indices: Array, diameter: float) -> None:
    raster = ax.add_artist(PointRaster(points, colour_indices, diameter))
    if ax.name == "3d":
        ax.auto_scale_xyz(*raster.corners.T, had_data=len(ax.collections) + len(ax.lines) > 0)
    else:
        ax.update_datalim(raster.corners[:, :2])
        ax.autoscale(enable=None)


def _format_axes(ax: Any, projection: Projection, metric: MetricSpec) -> None:
    axes = [ax.xaxis, ax.yaxis]
    if ax.name == "3d":
        axes.append(ax.zaxis)
        _set_equal_3d_scale(ax)
    elif projection.aspect is None:
        ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        # Widening the limits to fill the axes would extend a map beyond the poles.
        ax.set_aspect(projection.aspect, adjustable="box" if metric.sphere else "datalim")
    for axis, name in zip(axes, projection.axis_labels, strict=False):
        axis.label.set(**build_literal_text_options(name))
        # Map coordinates are read in full, not as a remainder beside "+6.277e6".
        formatter = axis.get_major_formatter()
        limits = axis.get_view_interval()
        if isinstance(formatter, ScalarFormatter) and abs(limits).max() < MAX_PLAIN_TICK:
            formatter.set_useOffset(False)
            formatter.set_powerlimits((-5, 10))
            if ax.name == "3d":
                # 3-D axes do not move a label aside for wide ticks.
                axis.labelpad += LABEL_PAD_PER_DIGIT * max(len(f"{abs(limits).max():.0f}") - 3, 0)
            elif axis is ax.xaxis and abs(limits).max() > 100 * np.ptp(limits):
                axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))  # the ticks are wide


def _set_equal_3d_scale(ax: Any) -> None:
    """Use one scale on all three axes, and extend any axis that is too short for its ticks."""
    limits = np.array([ax.get_xlim(), ax.get_ylim(), ax.get_zlim()])
    lengths = np.ptp(limits, axis=1)
    lengths = np.maximum(lengths, lengths.max() / 5)
    for axis, midpoint, length in zip("xyz", limits.mean(axis=1), lengths, strict=True):
        getattr(ax, f"set_{axis}lim")(midpoint - length / 2, midpoint + length / 2)
        ax.locator_params(axis, nbins=max(round(5 * length / lengths.max()), 2))
    ax.set_box_aspect(lengths, zoom=0.92)
