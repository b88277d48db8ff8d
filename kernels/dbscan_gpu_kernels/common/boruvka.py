"""The schedule of the rounds of Boruvka's algorithm, shared by all backends."""

from typing import Any

import numpy as np

from dbscan_gpu_kernels.contract import Array

# By round: a point searches up to this multiple of its component's minimum weight. A longer search
# finds an edge, or a lower bound, that spares it later rounds. It is finite, as 0 * inf is NaN.
SEARCH_REACHES = (1e100, 1e100, 1.0)

# A component is large if it exceeds this multiple of the mean size.
LARGE_SIZE_FACTOR = 4
MAX_SIZE_SAMPLE, MIN_SAMPLE_STRIDE = 2**13, 8

# For progress, each round is taken to cost this fraction of the one before.
ROUND_DECAY = 0.7


def get_search_reach(round_index: int) -> float:
    return SEARCH_REACHES[min(round_index, len(SEARCH_REACHES) - 1)]


def compute_round_progress(round_index: int) -> tuple[float, float]:
    """The interval of the completed fraction that a round covers."""
    return 1 - ROUND_DECAY**round_index, 1 - ROUND_DECAY ** (round_index + 1)


def select_idle_components(
    components: Array, component_count: int, round_index: int, xp: Any
) -> Array:
    """The large components, given that of each point. They need not search in this round.

    Smaller components join them at a fraction of the cost, and there are always as many of those.
    A minimum weight of 0 makes a component idle, since an edge of that weight is minimal.
    """
    if get_search_reach(round_index) > 1:
        return components[:0]
    sample = components[:: max(len(components) // MAX_SIZE_SAMPLE, MIN_SAMPLE_STRIDE)].copy()
    ids, counts = np.unique(sample if xp is np else sample.get(), return_counts=True)
    is_large = counts > max(LARGE_SIZE_FACTOR * len(sample) / component_count, 2)
    is_large[counts.argmax()] = True
    return xp.asarray(ids[is_large])
