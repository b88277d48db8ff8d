"""Exact tests on int64 points whose coordinates are at most 2**GRID_BITS in magnitude."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.emitter import I64, Emitter, define_intrinsic
from dbscan_gpu_kernels.cpu.jit import inline

Indices = NDArray[np.int64]
GridPoints = NDArray[np.int64]

GRID_BITS = 51
# A difference of coordinates has this many bits, so float64 holds it exactly.
LIMB_BITS = GRID_BITS + 1

F64 = ir.DoubleType()


def _emit_determinant(emitter: Emitter, entries: tuple[Any, ...], size: int) -> Any:
    """The determinant of row-major `entries`, computed exactly and then rounded to float64."""
    wide_type = ir.IntType(64 * size)

    def expand_minors(rows: list[list[Any]]) -> Any:
        if len(rows) == 1:
            return rows[0][0]
        total = wide_type(0)
        for column, entry in enumerate(rows[0]):
            minor = expand_minors([row[:column] + row[column + 1 :] for row in rows[1:]])
            total = (emitter.sub if column % 2 else emitter.add)(total, emitter.mul(entry, minor))
        return total

    values = [emitter.sext(entry, wide_type) for entry in entries]
    exact = expand_minors([values[start : start + size] for start in range(0, size**2, size)])
    # Horner's rule on limbs, since converting a wide integer would call a runtime library.
    rounded = F64(0)
    for index in reversed(range(size)):
        limb = emitter.trunc(emitter.ashr(exact, wide_type(index * LIMB_BITS)), I64)
        if index < size - 1:
            limb = emitter.and_(limb, I64(2**LIMB_BITS - 1))
        rounded = emitter.fadd(
            emitter.fmul(rounded, F64(2.0**LIMB_BITS)), emitter.sitofp(limb, F64)
        )
    return rounded


@define_intrinsic(lambda *_: types.float64)
def compute_determinant_2x2(emitter: Emitter, *entries: Any) -> Any:
    return _emit_determinant(emitter, entries, 2)


@define_intrinsic(lambda *_: types.float64)
def compute_determinant_3x3(emitter: Emitter, *entries: Any) -> Any:
    return _emit_determinant(emitter, entries, 3)


@inline
def precedes_point(points: GridPoints, first: int, second: int) -> bool:
    """Whether row `first` is lexicographically less than row `second`."""
    for column in range(points.shape[1]):
        if points[first, column] != points[second, column]:
            return bool(points[first, column] < points[second, column])
    return False


@inline
def find_extreme_rows(points: GridPoints, start: int, stop: int) -> tuple[int, int]:
    """The lexicographic minimum and maximum, which are one row if all points are equal."""
    minimum = maximum = start
    for row in range(start, stop):
        if precedes_point(points, row, minimum):
            minimum = row
        if precedes_point(points, maximum, row):
            maximum = row
    return minimum, maximum
