"""What core marking learns about neighbours, kept so that later phases need not search again.

A point that is not core has been searched completely, and has few neighbours. The log's size is
proportional to the point count; a point whose neighbours do not fit is searched again.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.jit import inline
from dbscan_gpu_kernels.cpu.lanes import ALL_LANES, LANES
from dbscan_gpu_kernels.cpu.tree import QUERY_BLOCK_SIZE, Tree

# From 3 to 24 axes, the log is a third of the size of the float32 coordinates.
COORDINATES_PER_ENTRY = 6


class NeighbourLog(NamedTuple):
    # By position: the mask of the point's neighbours in its own leaf.
    leaf_masks: NDArray[np.uint16]
    # By leaf: the mask of the points whose neighbours in all other leaves are in `entries`.
    complete_masks: NDArray[np.uint16]
    # By query block: the start and stop of its entries. The last value is the number claimed.
    ranges: NDArray[np.int64]
    entries: NDArray[np.int64]


def create_neighbour_log(tree: Tree) -> NeighbourLog:
    """Return a log with no complete points, and `leaf_masks` uninitialised."""
    position_count, axis_count = len(tree.rows), tree.distance_parameters.axis_count
    return NeighbourLog(
        np.empty(position_count, np.uint16),
        np.zeros(position_count // LANES, np.uint16),
        np.zeros(2 * position_count // QUERY_BLOCK_SIZE + 1, np.int64),
        np.empty(position_count * min(max(axis_count, 3), 24) // COORDINATES_PER_ENTRY, np.int64),
    )


@inline
def pack_entry(offset: int, other_leaf: int, neighbour_mask: int) -> int:
    """Return the entry for the neighbours in `other_leaf` of the point at `offset` in its block."""
    return (other_leaf << LANES | neighbour_mask) * QUERY_BLOCK_SIZE | offset


@inline
def unpack_entry(entry: int) -> tuple[int, int, int]:
    return entry & QUERY_BLOCK_SIZE - 1, entry >> LANES + 8, entry >> 8 & ALL_LANES
