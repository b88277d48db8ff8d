"""Coordinates by which to sort points whose neighbourhood is not a ball.

Sorting treats all axes alike. In units of the neighbourhood's extent along each axis, time
included, it gives bounding boxes that prune on every axis. The order never affects a label.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.common.arrays import get_array_module, split_into_blocks
from dbscan_gpu_kernels.common.precision import CoordinateEncoding
from dbscan_gpu_kernels.contract import Space

# Over a longer span, in units of the time threshold, float32 would merge distinct times.
MAX_FLOAT32_TIME_SPAN = 2.0**22

# A time threshold of 0 counts as this fraction of the time span.
MIN_RELATIVE_TIME_THRESHOLD = 2.0**-60

# Up to this count, NumPy converts one column at a time faster than it broadcasts along rows.
MAX_STRIDED_COLUMNS = 8

type Bounds = NDArray[np.float64]
type TaskRunner = Callable[[Callable[[slice], None], Sequence[slice]], None]


def build_ordering_space(
    space: Space,
    encoding: CoordinateEncoding,
    low: Bounds,
    high: Bounds,
    run_tasks: TaskRunner | None = None,
) -> tuple[Space, Bounds, Bounds]:
    """Return the space to sort in place of `space`, and its bounds; no copy for a ball.

    `run_tasks` calls a function on each block of rows. Without it, all rows are one block.
    """
    if space.time_window is None and space.divisors is None:
        return space, low, high
    return _build_scaled_space(space, encoding, low, high, run_tasks)


@np.errstate(over="ignore", invalid="ignore")
def _build_scaled_space(
    space: Space,
    encoding: CoordinateEncoding,
    low: Bounds,
    high: Bounds,
    run_tasks: TaskRunner | None,
) -> tuple[Space, Bounds, Bounds]:
    window, (row_count, column_count) = space.time_window, space.points.shape
    dtype, origin = encoding.dtype, encoding.origin[np.argsort(encoding.columns)]
    scales = np.full(column_count, 1 / space.radius)
    if space.divisors is not None:
        scales /= space.divisors
    bounds = (np.array([low, high]) - origin) * scales
    if window is not None:
        # Relative to one of the times, so that float64 keeps the differences of long integers.
        time_origin = window.times[row_count // 2].item()
        time_bounds = [window.times.min().item() - time_origin]
        time_bounds += [window.times.max().item() - time_origin]
        time_span = time_bounds[1] - time_bounds[0]
        time_unit = window.threshold or (
            time_span * MIN_RELATIVE_TIME_THRESHOLD if window.times.dtype.kind == "f" else 0.5
        )
        time_scale = 1 / max(time_unit, 1e-300)
        bounds = np.c_[bounds, np.array(time_bounds, np.float64) * time_scale]
        if time_span * time_scale > MAX_FLOAT32_TIME_SPAN:
            dtype = np.float64

    xp = get_array_module(space.points)
    points = xp.empty((row_count, bounds.shape[1]), dtype)
    is_strided = column_count <= MAX_STRIDED_COLUMNS
    selections: Sequence[Any] = (
        [slice(column, column + 1) for column in range(column_count)]
        if is_strided
        else [slice(column_count)]
    )
    origin, scales = xp.asarray(origin), xp.asarray(scales)

    @np.errstate(over="ignore", invalid="ignore")
    def convert_rows(rows: slice) -> None:
        for columns in selections:
            values = space.points[rows, columns]
            if space.lengths is not None:
                values = values / space.lengths[rows, None]
            values = values - origin[columns]
            values *= scales[columns]
            points[rows, columns] = values
        if window is not None:
            points[rows, -1] = (window.times[rows] - time_origin) * time_scale

    if run_tasks is None:
        convert_rows(slice(None))
    else:
        run_tasks(convert_rows, split_into_blocks(row_count, points.shape[1]))
    low, high = bounds.clip(-1e300, 1e300)
    return Space(points, space.norm, 1.0, groups=space.groups), low, high
