"""Convert between eps and reduced distances, in the arithmetic of a fit."""

import math

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import ALL_PAIRS_THRESHOLD, EpsConversion, ThresholdRule
from dbscan_gpu_kernels.cpu.jit import inline, kernel, to_int64
from dbscan_gpu_kernels.cpu.threads import STREAMING_ITEM_COST, ParallelExecutor
from dbscan_gpu_kernels.cpu.work_queue import WorkQueue, iterate_work_items

IDENTITY, SQUARE, COSINE = (
    int(rule) for rule in (ThresholdRule.IDENTITY, ThresholdRule.SQUARE, ThresholdRule.COSINE)
)

# From here up, the square of a square root does not underflow.
MIN_NORMAL_SQUARE = 1e-300

CHUNK_SIZE = 1024


@inline
def get_bits(value: float) -> int:
    """Non-negative floats sort as their bit patterns do."""
    return to_int64(np.float64(value).view(np.int64))


@inline
def get_float(bits: int) -> float:
    return float(np.int64(bits).view(np.float64))


@inline
def compute_threshold(conversion: EpsConversion, eps: float) -> float:
    """The maximum reduced distance of two neighbours at `eps`."""
    if conversion.rule == SQUARE:
        return eps * eps
    return eps if conversion.rule == IDENTITY else _compute_angular_threshold(conversion, eps)


@inline
def compute_min_eps(conversion: EpsConversion, distance: float) -> float:
    """The minimum eps whose threshold reaches the reduced `distance`; 0 and infinity stay."""
    if conversion.rule == SQUARE and distance > MIN_NORMAL_SQUARE:
        # sqrt(x * x) is x for every float, so the result is the root or the next float.
        root = math.sqrt(distance)
        return get_float(get_bits(root) + (root * root < distance))
    if conversion.rule == IDENTITY or not 0 < distance < math.inf:
        return distance
    return _search_min_eps(conversion, distance)


@kernel
def _compute_angular_threshold(conversion: EpsConversion, eps: float) -> float:
    if conversion.rule == COSINE:
        return 2 * eps if eps < 2 else ALL_PAIRS_THRESHOLD
    half_angle = eps / conversion.radius / 2
    if half_angle >= math.pi / 2:
        return ALL_PAIRS_THRESHOLD
    is_complement = half_angle * (1 / (math.pi / 2)) > 0.5
    if is_complement:
        half_angle = half_angle - conversion.right_angle - conversion.right_angle_remainder
    square, sine = half_angle * half_angle, 0.0
    for coefficient in conversion.sine_coefficients:
        sine = (sine + coefficient) * square
    sine = sine * half_angle + half_angle
    chord = 2 * (math.sqrt(1 - sine * sine) if is_complement else sine)
    return chord * chord


@kernel
def _search_min_eps(conversion: EpsConversion, distance: float) -> float:
    """An exponential search from an estimate, which becomes a bisection once it has a bracket."""
    estimate = math.sqrt(distance)
    if conversion.rule == COSINE:
        estimate = distance / 2
    elif conversion.rule != SQUARE:
        estimate = 2 * conversion.radius * math.asin(min(estimate / 2, 1.0))
    low, high, probe, step = 0, get_bits(math.inf), get_bits(estimate), 1
    while high - low > 1:
        if not low < probe < high:
            probe, step = low + (high - low >> 1), 0
        if compute_threshold(conversion, get_float(probe)) >= distance:
            high, probe = probe, probe - step
        else:
            low, probe = probe, probe + step
        step *= 2
    return get_float(high)


def convert_to_eps(
    conversion: EpsConversion, distances: NDArray[np.float64], n_jobs: int | None = 1
) -> None:
    """Replace each of the contiguous reduced `distances` with its minimum eps."""
    if conversion.rule != IDENTITY:
        ParallelExecutor(n_jobs, distances.size).run_kernel(
            _convert_chunks,
            -(-distances.size // CHUNK_SIZE),
            conversion,
            distances.reshape(-1),
            max_item_cost=16 * STREAMING_ITEM_COST,
        )


@kernel
def _convert_chunks(
    work_queue: WorkQueue, conversion: EpsConversion, distances: NDArray[np.float64]
) -> None:
    for chunk in iterate_work_items(work_queue):
        for index in range(chunk * CHUNK_SIZE, min((chunk + 1) * CHUNK_SIZE, distances.size)):
            distances[index] = compute_min_eps(conversion, distances[index])
