"""The union-find of core linking, with the hints that prune its search."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.jit import inline, kernel, to_int64
from dbscan_gpu_kernels.cpu.lanes import (
    ALL_LANES,
    LANES,
    Lanes,
    blend_lanes,
    compare_equal,
    compare_not_equal,
    extract_lane,
    find_first_lane,
    load_lanes,
    store_lanes,
)
from dbscan_gpu_kernels.cpu.memory import atomic_load, atomic_store
from dbscan_gpu_kernels.cpu.union_find import find_root, union_sets

# Values of `Forest.representatives` for a node with no cores, and for a node whose cores are not
# known to be in one set.
EMPTY, MIXED = -1, -2

NO_RANK = np.iinfo(np.int32).max


class Forest(NamedTuple):
    """A union-find over positions, and hints that prune the search.

    Sets only grow, so an outdated hint is still valid, and any thread may overwrite one.
    """

    # By position; NOISE for a point that is not core.
    parents: NDArray[np.int32]
    # By position, in MIXED leaves: a member of the point's set, or NOISE. Unlike `parents`, it
    # takes vector stores.
    set_ids: NDArray[np.int32]
    # By leaf: the lane mask of its cores.
    core_masks: NDArray[np.uint16]
    # By node: a member of the one set that contains all its cores, or EMPTY or MIXED.
    representatives: NDArray[np.int32]
    # By node: the minimum rank of its leaves with cores. Each pair of leaves is processed by the
    # higher-ranked, larger one: its points, unlike its box, can prune a whole node of duplicates.
    ranks: NDArray[np.int32]


@inline
def load_set_ids(forest: Forest, leaf: int) -> Lanes:
    """Return the most recent hint for each core of `leaf`."""
    representative = atomic_load(forest.representatives, leaf)
    set_ids = load_lanes(forest.set_ids, leaf * LANES)
    return blend_lanes(set_ids, ALL_LANES if representative >= 0 else 0, representative)


@inline
def refresh_set_ids(forest: Forest, leaf: int) -> None:
    """Replace the hints of `leaf` with roots."""
    representative = atomic_load(forest.representatives, leaf)
    if representative >= 0:
        atomic_store(forest.representatives, leaf, find_root(forest.parents, representative))
    elif representative == MIXED:
        core_mask = lane_mask = to_int64(forest.core_masks[leaf])
        set_ids = roots = load_lanes(forest.set_ids, leaf * LANES)
        root = to_int64(0)
        while lane_mask:
            set_id = to_int64(extract_lane(set_ids, find_first_lane(lane_mask)))
            set_mask = compare_equal(set_ids, set_id)
            lane_mask &= ~set_mask
            root = find_root(forest.parents, set_id)
            roots = blend_lanes(roots, set_mask, root)
        store_lanes(forest.set_ids, leaf * LANES, roots)
        if compare_equal(roots, root) == core_mask:
            atomic_store(forest.representatives, leaf, root)


@inline
def find_common_root(
    representatives: NDArray[np.int32], parents: NDArray[np.int32], first_child: int
) -> int:
    """Return the representative of the parent of 16 nodes."""
    child_representatives = load_lanes(representatives, first_child)
    remaining_mask = compare_not_equal(child_representatives, EMPTY)
    root = MIXED if compare_equal(child_representatives, MIXED) else EMPTY
    while remaining_mask and root != MIXED:
        representative = extract_lane(child_representatives, find_first_lane(remaining_mask))
        remaining_mask &= compare_not_equal(child_representatives, representative)
        child_root = find_root(parents, to_int64(representative))
        root = child_root if root in (EMPTY, child_root) else MIXED
    return root


@kernel
def update_parent_representatives(
    level_starts: NDArray[np.int64], representatives: NDArray[np.int32], parents: NDArray[np.int32]
) -> None:
    """Update the representatives of the nodes above the query blocks."""
    for level in range(2, level_starts.size - 2):
        for index in range((level_starts[level] - level_starts[level - 1]) // LANES):
            if representatives[level_starts[level] + index] < 0:
                representatives[level_starts[level] + index] = find_common_root(
                    representatives, parents, level_starts[level - 1] + index * LANES
                )


@inline
def _replace_ids(set_ids: Lanes, old_id: int, other_old_id: int, root: int) -> Lanes:
    replaced_mask = compare_equal(set_ids, old_id) | compare_equal(set_ids, other_old_id)
    return blend_lanes(set_ids, replaced_mask, root)


@inline
def merge_sets(forest: Forest, leaf: int, set_id: int, other_id: int) -> int:
    """Merge two sets, update the hints of `leaf` and its siblings, and return the root."""
    root, merged_root = union_sets(forest.parents, set_id, other_id)
    first_sibling = leaf & -LANES
    representatives = load_lanes(forest.representatives, first_sibling)
    representatives = _replace_ids(representatives, set_id, merged_root, root)
    if atomic_load(forest.representatives, leaf) == MIXED:
        set_ids = _replace_ids(load_lanes(forest.set_ids, leaf * LANES), set_id, other_id, root)
        store_lanes(forest.set_ids, leaf * LANES, set_ids)
        is_uniform = compare_equal(set_ids, root) == forest.core_masks[leaf]
        representatives = blend_lanes(representatives, is_uniform << (leaf & LANES - 1), root)
    store_lanes(forest.representatives, first_sibling, representatives)
    return root
