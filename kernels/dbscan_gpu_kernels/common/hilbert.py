"""The Hilbert curve along which both backends sort low-dimensional points.

The order affects only the size of the tree's bounding boxes, never a label.

Hilbert index: Hamilton, "Compact Hilbert Indices", Technical Report CS-2006-07, Dalhousie
University, 2006.
"""

import operator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# With more columns, an entry of the lookup table would exceed 16 bits.
MAX_CURVE_COLUMNS = 6

# Bits of each axis that one table lookup consumes, by column count.
STEP_BITS = {1: 8, 2: 4, 3: 3, 4: 2, 5: 1, 6: 1}

# The grid extends at most this many extents of the trimmed sample beyond that sample.
OUTLIER_DISTANCE = 4.0


class HilbertCurve(NamedTuple):
    """A grid of cubic cells, and the lookup table that maps a cell to its Hilbert index.

    A point's cell is `(coordinate - origin) * scale`, clamped to `steps * step_bits` bits per axis.
    Starting from `entry = 0` and the highest bits, each step concatenates `step_bits` bits of every
    axis (the first column highest) into `digits` and looks up `entry = table[entry & ~mask |
    digits]`, where `mask` covers the digits. `entry & mask` is then the next part of the key.
    """

    origin: NDArray[np.float64]
    scale: float
    steps: int
    step_bits: int
    table: NDArray[np.uint16]


def fit_hilbert_curve(
    low: NDArray[np.float64],
    high: NDArray[np.float64],
    sample: NDArray[np.float64] | None,
    key_bits: int,
) -> HilbertCurve:
    """Return the finest curve with keys of at most `key_bits` bits.

    The grid covers `low` to `high`, excluding outliers relative to `sample` if that is given.
    """
    column_count = len(low)
    step_bits = STEP_BITS[column_count]
    steps = min(key_bits // column_count, 30) // step_bits

    # Halved, so that no difference overflows.
    half_low, half_high = [a / 2 for a in low.tolist()], [b / 2 for b in high.tolist()]
    if sample is not None:
        sorted_sample = np.sort(sample, axis=0) / 2
        trim_count = len(sorted_sample) // 64
        trimmed_low = sorted_sample[trim_count].tolist()
        trimmed_high = sorted_sample[-1 - trim_count].tolist()
        margin = OUTLIER_DISTANCE * max(
            b - a for a, b in zip(trimmed_low, trimmed_high, strict=True)
        )
        half_low = [max(a, b - margin) for a, b in zip(half_low, trimmed_low, strict=True)]
        half_high = [min(a, b + margin) for a, b in zip(half_high, trimmed_high, strict=True)]
    half_side = max(*map(operator.sub, half_high, half_low), 1e-290)
    scale = 2.0 ** (steps * step_bits - 1) / half_side
    origin = np.array([2 * value for value in half_low])
    return HilbertCurve(origin, scale, steps, step_bits, _build_step_table(column_count))


@cache
def _build_step_table(column_count: int) -> NDArray[np.uint16]:
    """Compose `STEP_BITS[column_count]` levels of the curve into one lookup table."""
    step_bits = STEP_BITS[column_count]
    digit_bits = column_count * step_bits
    curve_indices, next_states = _build_level_tables(column_count)
    state, digits = np.divmod(np.arange(len(curve_indices) << digit_bits), 1 << digit_bits)
    key = np.zeros_like(digits)
    for level in reversed(range(step_bits)):
        corner = sum(
            (digits >> (axis * step_bits + level) & 1) << axis for axis in range(column_count)
        )
        key = key << column_count | curve_indices[state, corner]
        state = next_states[state, corner]
    table: NDArray[np.uint16] = (state << digit_bits | key).astype(np.uint16)
    return table


def _build_level_tables(column_count: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the curve index and the next state for each (state, corner) of a cube.

    The curve visits the corners in Gray code order. A state encodes the cube's orientation: the
    entry corner, and the rotation of its axes.
    """
    corner_count = 1 << column_count

    def encode_gray(curve_index: int) -> int:
        return curve_index ^ curve_index >> 1

    def rotate_left(bits: int, rotation: int) -> int:
        rotation %= column_count
        return (bits << rotation | bits >> (column_count - rotation)) % corner_count

    curve_indices = np.zeros((column_count * corner_count, corner_count), np.intp)
    next_states = np.zeros_like(curve_indices)
    for state in range(column_count * corner_count):
        rotation, entry_corner = divmod(state, corner_count)
        for curve_index in range(corner_count):
            corner = rotate_left(encode_gray(curve_index), rotation + 1) ^ entry_corner
            child_entry = encode_gray((curve_index - 1) & ~1) if curve_index else 0
            odd_index = (curve_index - 1) | 1
            trailing_ones = (odd_index ^ (odd_index + 1)).bit_length() - 1 if curve_index else 0
            child_rotation = (rotation + trailing_ones + 1) % column_count
            curve_indices[state, corner] = curve_index
            next_states[state, corner] = child_rotation * corner_count + (
                entry_corner ^ rotate_left(child_entry, rotation + 1)
            )
    return curve_indices, next_states
