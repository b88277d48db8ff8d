"""The ways to store points in a tree."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.common.precision import (
    CoordinateEncoding,
    build_exact_encoding,
    encode_groups_in_line,
    select_fastest_encoding,
)
from dbscan_gpu_kernels.common.projection import should_try_projection
from dbscan_gpu_kernels.contract import Space
from dbscan_gpu_kernels.cpu.metric_emitter import AXES_PER_CHECK
from dbscan_gpu_kernels.cpu.outliers import NO_WINDOW, Window, find_window, is_precise
from dbscan_gpu_kernels.cpu.predicate import ExactPredicate, build_exact_predicate
from dbscan_gpu_kernels.cpu.projection import project_points
from dbscan_gpu_kernels.cpu.rows import build_point_source, compute_bounds, sort_columns_by_variance
from dbscan_gpu_kernels.cpu.threads import ParallelExecutor


class StoragePlan(NamedTuple):
    stored_space: Space
    # For ordering; outliers may lie beyond them.
    bounds: tuple[NDArray[np.float64], NDArray[np.float64]]
    encoding: CoordinateEncoding
    predicate: ExactPredicate
    window: Window = NO_WINDOW


def generate_storage_plans(
    space: Space, group_count: int, executor: ParallelExecutor
) -> Iterator[StoragePlan]:
    """Yield the ways to store the points in a tree, from the fastest to the exact one.

    The exact plan needs no rechecks and so never cancels a phase: the iterator is never exhausted.
    """
    bounds = compute_bounds(space, executor)
    source = build_point_source(space.points, space.lengths, space.groups)
    if should_try_projection(space) and (projected := project_points(space, *bounds, executor)):
        projected_space, approximate_filter = projected
        projected_bounds = compute_bounds(projected_space, executor)
        encoding = select_fastest_encoding(
            projected_space, *projected_bounds, _select_column_order(projected_space), group_count
        )
        if encoding.dtype == np.float32:
            # A small projected distance does not imply a small distance, so accept no pair.
            encoding = encoding._replace(accept_threshold=-1.0)
            yield StoragePlan(
                projected_space,
                projected_bounds,
                encoding,
                build_exact_predicate(space, source, approximate_filter),
            )
    predicate = build_exact_predicate(space, source, None)
    columns = _select_column_order(space)
    encoding = select_fastest_encoding(space, *bounds, columns, group_count)
    if not is_precise(encoding) and (window := find_window(space, *bounds)):
        moved_bounds = window.moved_bounds[0], window.moved_bounds[1]
        moved_encoding = select_fastest_encoding(
            space, *moved_bounds, columns, group_count, has_moved_points=True
        )
        if moved_encoding.dtype == np.float32:
            inner_bounds = (
                np.maximum(bounds[0], window.edges[0]),
                np.minimum(bounds[1], window.edges[1]),
            )
            yield StoragePlan(space, inner_bounds, moved_encoding, predicate, window)
    if space.groups is not None and (
        in_line_encoding := encode_groups_in_line(space, *bounds, columns, group_count)
    ):
        encoding = in_line_encoding
    yield StoragePlan(space, bounds, encoding, predicate)
    yield StoragePlan(space, bounds, build_exact_encoding(space), predicate)


def _select_column_order(space: Space) -> NDArray[np.intp]:
    """Return the column order in which a distance loop is expected to exit earliest."""
    column_count = space.points.shape[1]
    if column_count > AXES_PER_CHECK:
        return sort_columns_by_variance(space)
    return np.arange(column_count)
