"""The choice of the column, or the oblique direction, along which to split a run of points.

It samples differences of pairs of points. A column's *spread* is the sum of their square roots. By
variance, columns that vary only in rare spikes would take every split; with normalised differences,
a gap that many columns share would get none.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.jit import inline, inline_fastmath, to_int64, to_uint64
from dbscan_gpu_kernels.cpu.memory import allocate_stack_array
from dbscan_gpu_kernels.cpu.rows import PointSource, read_coordinate

# Further columns are used only to split points that are equal in these.
MAX_COLUMNS = 4096

# The results of `select_split` that are not a column.
NO_SPLIT, OBLIQUE_SPLIT = -1, -2

# If no column has this fraction of the variance, splitting by one hardly shrinks the boxes, and
# scatters each cluster over many leaves.
MIN_OBLIQUE_COLUMNS, MAX_OBLIQUE_FRACTION = 32, 0.2


@inline_fastmath
def _multiply_values(values: NDArray[Any], start: int, count: int, weights: NDArray[Any]) -> float:
    total = values.dtype.type(0)
    for column in range(count):
        total += values[to_uint64(start + column)] * weights[column]
    return np.float64(total)


@inline
def project_row(source: PointSource, row: int, direction: NDArray[np.float32]) -> float:
    """Return the dot product of `row` and `direction`."""
    start, count = row * source.column_count, min(source.column_count, MAX_COLUMNS)
    if source.float64_values.size:
        value = _multiply_values(source.float64_values, start, count, direction)
    else:
        value = _multiply_values(source.float32_values, start, count, direction)
    return value / source.lengths[row] if source.lengths.size else value


@inline_fastmath
def _subtract_values(
    source: PointSource, values: NDArray[Any], row: int, other_row: int, output: NDArray[np.float64]
) -> float:
    """Store the difference of two rows in `output`, and return the sum of its magnitudes."""
    factor = other_factor = 1.0
    if source.lengths.size:
        factor, other_factor = 1 / source.lengths[row], 1 / source.lengths[other_row]
    start, other_start, total = row * source.column_count, other_row * source.column_count, 0.0
    for column in range(min(source.column_count, MAX_COLUMNS)):
        difference = values[to_uint64(start + column)] * factor
        difference -= values[to_uint64(other_start + column)] * other_factor
        output[column] = difference
        total += abs(difference)
    return total


@inline_fastmath
def select_split(
    source: PointSource,
    keys: NDArray[np.uint64],
    row_mask: np.uint64,
    start: int,
    stop: int,
    direction: NDArray[np.float32],
) -> tuple[int, int]:
    """Return the two columns of highest spread, the second of which is to break ties.

    The first is NO_SPLIT if all points are identical, or OBLIQUE_SPLIT if `direction` is better.
    """
    differences = allocate_stack_array(MAX_COLUMNS, np.float64)
    spreads = allocate_stack_array(MAX_COLUMNS, np.float32)
    column_count, half_size = min(source.column_count, MAX_COLUMNS), (stop - start) // 2
    may_be_oblique = column_count >= MIN_OBLIQUE_COLUMNS
    for column in range(column_count):
        spreads[column] = direction[column] = 0
    scale, pair_count = 0.0, min(12 + half_size // 32, 128) << may_be_oblique
    for position in range(start, start + half_size, half_size // pair_count | 1):
        row = to_int64(keys[to_uint64(position)] & row_mask)
        other_row = to_int64(keys[to_uint64(position + half_size)] & row_mask)
        if source.float64_values.size:
            length = _subtract_values(source, source.float64_values, row, other_row, differences)
        else:
            length = _subtract_values(source, source.float32_values, row, other_row, differences)
        if not 1e-300 < length < 1e308:
            continue
        factor, alignment = 1 / length, np.float32(0)
        scale = scale or factor  # into the range of float32
        for column in range(column_count):
            spreads[column] += np.sqrt(np.float32(abs(differences[column]) * scale))
            alignment += np.float32(differences[column] * factor) * direction[column]
        # Summing the differences, each turned towards the sum, approaches the principal axis.
        factor = -factor if alignment < 0 else factor
        for column in range(column_count if may_be_oblique else 0):
            direction[column] += np.float32(differences[column] * factor)

    best_column = second_column = 0
    best_variance = second_variance = total_variance = 0.0
    for column in range(column_count):
        # The variance, up to a factor that depends on the distribution.
        variance = np.float64(spreads[column]) ** 4
        total_variance += variance
        if variance > best_variance:
            second_column, second_variance = best_column, best_variance
            best_column, best_variance = column, variance
        elif variance > second_variance:
            second_column, second_variance = column, variance
    if may_be_oblique and best_variance < MAX_OBLIQUE_FRACTION * total_variance:
        best_column = OBLIQUE_SPLIT
    elif not best_variance:
        best_column = _find_varying_column(source, keys, row_mask, start, stop)
    return best_column, second_column if second_variance else best_column


@inline
def _find_varying_column(
    source: PointSource, keys: NDArray[np.uint64], row_mask: np.uint64, start: int, stop: int
) -> int:
    """A sample can miss a few distinct points among duplicates, which would enlarge their boxes."""
    first_row = to_int64(keys[start] & row_mask)
    for position in range(start + 1, stop):
        row = to_int64(keys[position] & row_mask)
        for column in range(source.column_count):
            if read_coordinate(source, row, column) != read_coordinate(source, first_row, column):
                return column
    return NO_SPLIT
