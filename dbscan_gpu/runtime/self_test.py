"""An input with known labels for each variant of the CUDA kernels."""

from typing import NamedTuple

import numpy as np

from dbscan_gpu.arrays.device_arrays import copy_to_host
from dbscan_gpu_kernels.common.phases import run_phases
from dbscan_gpu_kernels.contract import (
    NOISE,
    Backend,
    Density,
    EpsConversion,
    Labelling,
    Norm,
    Space,
    ThresholdRule,
    TimeWindow,
)
from dbscan_gpu_kernels.cuda import MAX_REGISTER_AXES, SearchTraits

# With 25 points each and one more that is noise: three tree levels, and 270 blocks that race.
CHAIN_COUNT = 1380
CHAIN_LENGTH = 25
MIN_SAMPLES = 4

# More than one early-exit check of a tile, and too few for codes.
HIGH_DIMENSIONAL_COLUMNS = 11
# More than one chunk of codes, and not a whole number of them.
QUANTISED_COLUMNS = 41


class KnownAnswer(NamedTuple):
    """An input and its labels at `MIN_SAMPLES`."""

    space: Space
    expected: Labelling


def build_known_answer(traits: SearchTraits) -> KnownAnswer:
    """Return shuffled chains of points half of eps apart, with gaps that only float64 resolves.

    The two ends of a chain are border points. Pairs exactly eps apart make the other points core.
    """
    column_count = traits.axis_count
    if column_count > MAX_REGISTER_AXES:
        column_count = QUANTISED_COLUMNS if traits.is_quantised else HIGH_DIMENSIONAL_COLUMNS
    rng = np.random.default_rng(0)
    chains, indices = np.divmod(rng.permutation(CHAIN_COUNT * CHAIN_LENGTH + 1), CHAIN_LENGTH)
    # With times, two chains share each location, and pairs are also exactly time_eps apart.
    locations, window = chains, None
    if traits.time_dtype:
        locations, visits = np.divmod(chains, 2)
        window = TimeWindow((indices + visits * 2 * CHAIN_LENGTH).astype(traits.time_dtype), 2)
    # Codes resolve only compact data, so there the chains lie in pairs, on lines of their own.
    lines, slots = np.divmod(locations, 2 if traits.is_quantised else CHAIN_COUNT + 1)
    direction = np.arange(column_count) % 3 + 1.0
    if traits.has_divisors:
        direction[:-1] = 0  # so that a sum of rounded quotients cannot break a tie
    pitch = CHAIN_LENGTH + 1 + 2.0**-30
    points = np.outer(slots * pitch + indices, direction)
    if traits.is_quantised:
        points += rng.integers(100, size=(lines.max() + 1, column_count))[lines]
    periods = None
    if traits.is_periodic:
        periods = ((CHAIN_COUNT + 1) * CHAIN_LENGTH + 2 * CHAIN_COUNT) * direction
        periods[direction == 0] = np.inf
        points = (points - CHAIN_LENGTH // 2 * direction) % periods  # the first chain wraps

    limits = {
        Norm.EUCLIDEAN: 4 * direction @ direction,
        Norm.MANHATTAN: 2 * direction.sum(),
        Norm.CHEBYSHEV: 2 * direction.max(),
    }
    is_core = (indices > 0) & (indices < CHAIN_LENGTH - 1)
    _, first_rows = np.unique(chains[is_core], return_index=True)
    labels = np.append(first_rows.argsort().argsort(), NOISE)[chains]
    space = Space(points, traits.norm, float(limits[traits.norm]), periods, time_window=window)
    if traits.has_divisors:
        space = space._replace(distance_threshold=1.0, divisors=np.maximum(2 * direction, 1))
    return KnownAnswer(space, Labelling(labels, is_core))


def gives_known_answer(backend: Backend, traits: SearchTraits) -> bool:
    """Whether `backend` labels the input for `traits` correctly, with and without weights."""
    space, expected = build_known_answer(traits)
    if traits.is_nearest:
        return _gives_known_tree(backend, space, expected)
    index = backend.build_index(space)
    weights = np.full(len(space.points), 3, np.int64)
    for density in (Density(MIN_SAMPLES), Density(3 * MIN_SAMPLES, weights)):
        actual = run_phases(index, density, backend.xp)
        if not all(map(np.array_equal, map(copy_to_host, actual), expected)):
            return False
    return True


def _gives_known_tree(backend: Backend, space: Space, expected: Labelling) -> bool:
    """Whether the core distances, and the spanning tree cut at eps, give the `expected` cores."""
    identity = EpsConversion(int(ThresholdRule.IDENTITY), 0.0, 0.0, 0.0, (0.0,) * 8)
    index = backend.build_nearest_index(space, identity)
    core_distances = index.compute_kth_distances(MIN_SAMPLES)
    first_rows, second_rows, weights = map(copy_to_host, index.find_tree_edges(core_distances, 1.0))
    is_linked, labels = weights <= space.distance_threshold, expected.labels
    return (
        np.array_equal(copy_to_host(core_distances) <= space.distance_threshold, expected.is_core)
        and len(weights) == len(labels) - 1
        and is_linked.sum() == expected.is_core.sum() - CHAIN_COUNT
        and np.array_equal(labels[first_rows[is_linked]], labels[second_rows[is_linked]])
    )
