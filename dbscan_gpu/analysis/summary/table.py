"""Assemble the table from the passes over the rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dbscan_gpu.analysis.arguments import Table
from dbscan_gpu.analysis.summary.attributes import aggregate_attributes
from dbscan_gpu.analysis.summary.coordinates import locate_clusters
from dbscan_gpu.analysis.summary.frames import Frames, create_frames
from dbscan_gpu.analysis.summary.geometry import compute_geometry
from dbscan_gpu.analysis.summary.hulls import Footprints
from dbscan_gpu.analysis.summary.periodic import create_box_axes
from dbscan_gpu.analysis.summary.rows import Reducer
from dbscan_gpu.errors import ParameterError
from dbscan_gpu.metrics.spaces import check_boxsize
from dbscan_gpu.metrics.spec import Geometry, MetricSpec
from dbscan_gpu_kernels.contract import Array


class SummaryOptions(NamedTuple):
    # One for each column of the points.
    column_names: Sequence[str]
    metric: MetricSpec
    boxsize: Any
    has_weights: bool
    has_geometry: bool
    n_jobs: int | None = None


class Summary(NamedTuple):
    table: Table
    # For each cluster, if the rows have them.
    group_codes: Array | None
    # With geometry: returns each cluster's hull as a Shapely geometry.
    build_outlines: Callable[[], Array] | None = None


def check_has_coordinates(metric: MetricSpec) -> None:
    """Raise `ParameterError` if X holds distances under `metric`."""
    if metric.geometry is Geometry.PRECOMPUTED:
        raise ParameterError(
            "metric", "one that takes coordinates, to summarize or plot clusters", metric.name
        )


def build_summary(reduce: Reducer, options: SummaryOptions) -> Summary:
    """The table of `summarize`, for the rows that `reduce` iterates over."""
    names, metric = options.column_names, options.metric
    check_has_coordinates(metric)
    axes = create_box_axes(check_boxsize(options.boxsize, len(names), metric))
    positions = locate_clusters(reduce, metric, axes)
    table = {"label": positions.labels, "size": positions.sizes}
    if options.has_weights:
        table["weight"] = positions.weights
    for name, column in zip(names, positions.columns, strict=True):
        table[f"centre_{name}"] = column.centres
        for statistic, bounds in (("min", column.minima), ("max", column.maxima)):
            is_object = bounds.dtype == object
            table[f"{statistic}_{name}"] = bounds.astype(np.float64) if is_object else bounds
    attributes, group_codes = aggregate_attributes(reduce, positions.labels)
    # A coordinate that is also aggregated keeps its bounds, which allow for a periodic boundary.
    table |= {name: column for name, column in attributes.items() if name not in table}
    if not options.has_geometry:
        return Summary(table, group_codes)

    frames = create_frames(positions, metric.sphere)
    geometry, footprints = compute_geometry(reduce, positions, frames, options.n_jobs)
    # An image coordinate named "row" has taken the name centre_row.
    table |= {f"{name}_index" if name in table else name: each for name, each in geometry.items()}
    return Summary(table, group_codes, partial(_build_outlines, footprints, frames))


def _build_outlines(footprints: Footprints, frames: Frames) -> Array:
    from dbscan_gpu.analysis.summary.outlines import build_outlines  # It loads Shapely.

    return build_outlines(footprints, frames)
