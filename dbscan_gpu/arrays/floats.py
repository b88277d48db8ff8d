"""Convert validated points to the floats that a backend takes, keeping their differences."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu.arrays.integer_columns import Radius, translate_integer_columns
from dbscan_gpu.errors import InputError
from dbscan_gpu_kernels.common.arrays import compute_column_bounds, get_array_module
from dbscan_gpu_kernels.contract import Array

# Wrapping may round a coordinate by this fraction of the search radius.
MAX_RELATIVE_WRAP_ERROR = 2.0**-10

# A block of this many values, and its temporaries, stay in the cache.
BLOCK_VALUES = 2**15
# On a GPU, blocks are this much larger, to amortise the launch of each operation.
DEVICE_BLOCK_FACTOR = 2**5


def convert_to_floats(points: Array) -> Array:
    """C-ordered float32 if that holds the dtype of `points`, else float64; no needless copy."""
    dtype = points.dtype
    fits_float32 = dtype.itemsize <= (4 if dtype.kind == "f" else 2)
    floats = points.astype(np.float32 if fits_float32 else np.float64, order="C", copy=False)
    # Only NumPy arrays can be misaligned, as the fields of packed records are.
    return floats if getattr(floats.flags, "aligned", True) else floats.copy()


def convert_to_translated_floats(points: Array, radius: Radius) -> Array:
    """As `convert_to_floats`, for a metric that depends only on differences up to `radius`.

    A column of integers beyond 2^53 is translated so that float64 keeps those differences.
    """
    floats = convert_to_floats(points)
    for index, column in translate_integer_columns(points, radius):
        floats[:, index] = column.values
    return floats


def convert_to_periodic_floats(
    points: Array, radius: Radius, periods: NDArray[np.float64], n_jobs: int | None
) -> tuple[Array, NDArray[np.float64]]:
    """As `convert_to_translated_floats`, wrapped into a box. Also returns the new periods."""
    columns = dict(translate_integer_columns(points, radius, periods))
    floats = points.astype(np.float64, order="C") if columns else convert_to_floats(points)
    periods = periods.copy()
    for index, column in columns.items():
        floats[:, index], periods[index] = column.values, column.period or np.inf
    check_wrap_error(floats, periods, radius)
    return wrap_points(floats, periods, n_jobs), periods


def check_wrap_error(floats: Array, periods: NDArray[np.float64], scale: Radius) -> None:
    """Raise if wrapping rounds a negative coordinate by over MAX_RELATIVE_WRAP_ERROR * `scale`."""
    scales = [scale] * len(periods) if isinstance(scale, float | int) else scale.tolist()
    for index, period in enumerate(periods.tolist()):
        max_error = scales[index] * MAX_RELATIVE_WRAP_ERROR
        if not max_error < math.ulp(period) < math.inf:
            continue
        values = floats[:, index].astype(np.float64)
        values = values[(values < 0) & (values > -period)]
        error = float(abs(values + period - period - values).max()) if len(values) else 0.0
        if error > max_error:
            raise InputError(
                f"boxsize={period:g} is too large for the negative values in column {index} of X: "
                f"wrapping them in float64 moves them by up to {error:.3g}. Shift the column to "
                "start at 0, or use a smaller boxsize",
                "X",
            )


def wrap_points(points: Array, periods: NDArray[np.float64], n_jobs: int | None = None) -> Array:
    """Float `points` reduced modulo `periods` into [0, period); no copy if they lie there.

    A column with an infinite period is left as it is.
    """
    xp = get_array_module(points)
    columns = list(zip(*_compute_bounds(points, n_jobs), periods.tolist(), strict=True))
    if all(period == math.inf or 0 <= low <= high < period for low, high, period in columns):
        return points
    is_within_one_period = all(-period <= low <= high < 2 * period for low, high, period in columns)
    wrapped = xp.empty(points.shape, np.float64)

    def wrap_block(rows: slice, moduli: Array, shifts: Array) -> None:
        values = wrapped[rows]
        values[...] = points[rows]
        if not is_within_one_period:
            with np.errstate(invalid="ignore"):  # infinity becomes NaN, which the backend reports
                # CuPy's % rounds, whereas fmod is exact on every device.
                values[...] = xp.fmod(values, moduli)
        values += (values < 0) * shifts
        # This also handles a tiny negative number, which has just rounded to the period itself.
        values -= (values >= moduli) * shifts

    operands = np.array([periods, _zero_open_periods(periods)])
    if xp is np:
        # NumPy broadcasts along short rows slowly.
        tiled = np.tile(operands[:, None], (min(_compute_block_rows(points), len(points)), 1))
        run_on_blocks(
            lambda rows: wrap_block(rows, *tiled[:, : rows.stop - rows.start]), points, n_jobs
        )
    else:
        wrap_block(slice(None), *map(xp.asarray, operands))
    return wrapped


def run_on_blocks(task: Callable[[slice], None], points: Array, n_jobs: int | None) -> None:
    """Call `task` with each block of the rows of `points`: on the host, on several threads."""
    is_on_host, row_count = get_array_module(points) is np, len(points)
    step = _compute_block_rows(points) * (1 if is_on_host else DEVICE_BLOCK_FACTOR)
    blocks = [slice(start, min(start + step, row_count)) for start in range(0, row_count, step)]
    if is_on_host:
        from dbscan_gpu_kernels.cpu import ParallelExecutor

        ParallelExecutor(n_jobs, points.size).run_tasks(task, blocks)
    else:
        for block in blocks:
            task(block)


def _compute_bounds(points: Array, n_jobs: int | None) -> tuple[list[float], list[float]]:
    if isinstance(points, np.ndarray):
        from dbscan_gpu_kernels.cpu import CpuBackend

        minima, maxima = CpuBackend(n_jobs).compute_column_bounds(points)
    else:
        minima, maxima = compute_column_bounds(points)
    return minima.tolist(), maxima.tolist()


def _zero_open_periods(periods: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(np.isinf(periods), 0.0, periods)


def _compute_block_rows(points: Array) -> int:
    return max(BLOCK_VALUES // int(points.shape[1]), 1)
