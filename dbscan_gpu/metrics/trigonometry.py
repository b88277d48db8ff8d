"""Sine and cosine as a fixed sequence of correctly rounded float64 operations.

Maths libraries differ in the last bit, which can decide whether two points are neighbours. Each
array operation here rounds once, in NumPy and in CuPy, so every machine and device gets one result.
"""

import math
from typing import NamedTuple

import numpy as np

from dbscan_gpu_kernels.common.arrays import get_array_module
from dbscan_gpu_kernels.contract import Array


class AngleUnit(NamedTuple):
    """A right angle as the sum of two floats, and the unit's size in radians."""

    # At most 33 bits, so that its product with a count of right angles is exact.
    right_angle: float
    right_angle_remainder: float
    radians: float

    @property
    def full_turn(self) -> float:
        return 4 * (self.right_angle + self.right_angle_remainder)


DEGREES = AngleUnit(90.0, 0.0, math.pi / 180)
RADIANS = AngleUnit(float.fromhex("0x1.921fb544p0"), float.fromhex("0x1.0b4611a626331p-34"), 1.0)

# Larger angles are first reduced modulo this many right angles.
MAX_RIGHT_ANGLES = 2**18

# The Taylor series of (sin(x) - x) / x^3, highest power first. Up to pi / 4 it errs by under 1e-19.
SINE_COEFFICIENTS = [(-1) ** term / math.factorial(2 * term + 1) for term in range(8, 0, -1)]


def compute_sine_cosine(angles: Array, unit: AngleUnit) -> tuple[Array, Array]:
    """Return the sines and the cosines of finite float64 `angles`, each within 3e-16."""
    xp = get_array_module(angles)
    right_angle = unit.right_angle + unit.right_angle_remainder
    period = MAX_RIGHT_ANGLES * right_angle
    # fmod is exact and changes no smaller angle, but NumPy's is slow.
    if xp is not np or (xp.abs(angles) >= period).any():
        angles = xp.fmod(angles, period)
    quadrants = xp.rint(angles * (1 / right_angle))
    reduced = angles - quadrants * unit.right_angle
    if unit.right_angle_remainder:
        reduced -= quadrants * unit.right_angle_remainder
    else:
        reduced *= unit.radians

    squares = reduced * reduced
    sines = squares * SINE_COEFFICIENTS[0]
    for coefficient in SINE_COEFFICIENTS[1:]:
        sines += coefficient
        sines *= squares
    sines *= reduced
    sines += reduced
    cosines = xp.sqrt(1 - sines * sines)

    # Rotate by the quadrant, from -2 to 2. Its sine and cosine are -1, 0 or 1, so this is exact.
    quadrants -= 4 * xp.rint(quadrants * 0.25)
    quadrant_cosines = 1 - xp.abs(quadrants)
    quadrant_sines = quadrants * (1 + quadrant_cosines)
    return (
        sines * quadrant_cosines + cosines * quadrant_sines,
        cosines * quadrant_cosines - sines * quadrant_sines,
    )
