"""Border attachment: each non-core point takes the minimum label of its core neighbours."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import NOISE, Labelling
from dbscan_gpu_kernels.cpu.jit import inline, kernel, to_index, to_int64, to_uint64
from dbscan_gpu_kernels.cpu.lanes import (
    LANES,
    Lanes,
    and_lanes,
    append_lanes,
    blend_lanes,
    compare_equal,
    compare_greater,
    compare_not_equal,
    fill_lanes,
    find_first_lane,
    load_lanes,
    load_padded_lanes,
    reduce_max,
    reduce_or,
    store_lanes,
)
from dbscan_gpu_kernels.cpu.memory import allocate_stack_array, prefetch
from dbscan_gpu_kernels.cpu.neighbour_log import NeighbourLog, unpack_entry
from dbscan_gpu_kernels.cpu.passes import SAME_LEAF
from dbscan_gpu_kernels.cpu.rows import get_readonly_view
from dbscan_gpu_kernels.cpu.threads import STREAMING_ITEM_COST, ParallelExecutor
from dbscan_gpu_kernels.cpu.traversal import build_traversal, compute_max_block_cost
from dbscan_gpu_kernels.cpu.tree import QUERY_BLOCK_SIZE, Tree, get_child_mask, minimise_tree_levels
from dbscan_gpu_kernels.cpu.work_queue import WorkQueue, iterate_work_items

# Greater than every cluster label.
NO_CLUSTER = np.iinfo(np.int32).max

# Smaller results stay in the cache.
MIN_PREFETCH_ROWS = 2**16

# With room for `append_lanes` to write past the end.
OFFSETS_CAPACITY = QUERY_BLOCK_SIZE + LANES


class CoreLabels(NamedTuple):
    # As the arguments of `Index.attach_borders`.
    component_ids: NDArray[np.int32]
    cluster_labels: NDArray[np.int32]
    # By leaf: the lane mask of its cores.
    core_masks: NDArray[np.uint16]
    # The minimum label in each node's subtree, or NO_CLUSTER.
    by_node: NDArray[np.int32]


class BorderSearchState(NamedTuple):
    core_labels: CoreLabels
    # Per point of the query block: the minimum label found so far, or NOISE if it is not a query.
    min_labels: NDArray[np.int32]
    # Per leaf of the query block: the maximum of its `min_labels`.
    leaf_max_labels: NDArray[np.int32]


def attach_borders(
    tree: Tree,
    component_ids: NDArray[np.int32],
    cluster_labels: NDArray[np.int32],
    log: NeighbourLog,
    executor: ParallelExecutor,
) -> Labelling | None:
    """Return the labels, or None if the traversal exceeded its recheck budget."""
    shape = tree.shape
    core_labels = CoreLabels(
        get_readonly_view(component_ids),
        get_readonly_view(cluster_labels),
        np.empty(len(tree.rows) // LANES, np.uint16),
        np.empty(shape.node_count, np.int32),
    )
    result = Labelling(np.empty(shape.point_count, np.int64), np.empty(shape.point_count, np.bool_))
    # Writing by row misses the cache, so the result starts as the majority's, if there is one.
    sample = sorted(component_ids[:: shape.point_count // 16 | 1].tolist())
    median_id = sample[len(sample) // 2]
    common_label = NOISE if median_id == NOISE else int(cluster_labels[median_id])
    executor.run_kernel(_label_leaves, shape.query_block_count, core_labels, result, common_label)

    needs_search = np.zeros(1, np.bool_)
    executor.run_kernel(
        _write_labels,
        shape.query_block_count,
        *(tree.rows, core_labels, log, result, common_label, needs_search),
        max_item_cost=16 * STREAMING_ITEM_COST,
    )
    if not needs_search[0]:
        return result

    core_labels.by_node[len(core_labels.core_masks) :] = NO_CLUSTER
    minimise_tree_levels(shape.level_starts, core_labels.by_node)
    if not executor.run_kernel(
        _search_borders,
        shape.query_block_count,
        *(tree, core_labels, log.complete_masks, result.labels),
        max_item_cost=compute_max_block_cost(tree),
        is_metered=True,
        progress_range=(0, 1),
    ):
        return None
    return result


@inline
def _get_component(core_labels: CoreLabels, leaf: int, lane_mask: int) -> tuple[int, int]:
    """Return the label and the component mask of the first core of `leaf` in `lane_mask`."""
    component_ids = core_labels.component_ids
    component_id = component_ids[to_uint64(leaf * LANES + find_first_lane(lane_mask))]
    component_mask = compare_equal(
        load_padded_lanes(component_ids, leaf * LANES, NOISE), component_id
    )
    return to_int64(core_labels.cluster_labels[to_index(component_id)]), component_mask


@inline
def _find_min_label(core_labels: CoreLabels, leaf: int, lane_mask: int) -> int:
    """Return the minimum label of the points of `leaf` in `lane_mask`, which are all core."""
    min_label = NO_CLUSTER
    while lane_mask:
        label, component_mask = _get_component(core_labels, leaf, lane_mask)
        lane_mask &= ~component_mask
        min_label = min(min_label, label)
    return min_label


@kernel
def _label_leaves(
    work_queue: WorkQueue, core_labels: CoreLabels, result: Labelling, common_label: int
) -> None:
    """Fill `core_labels` for the leaves, and all of `result` as for a point of `common_label`."""
    for query_block in iterate_work_items(work_queue):
        first_row = query_block * QUERY_BLOCK_SIZE
        for offset in range(min(QUERY_BLOCK_SIZE, result.labels.size - first_row)):
            result.labels[to_uint64(first_row + offset)] = common_label
            result.is_core[to_uint64(first_row + offset)] = common_label != NOISE
        for leaf in range(query_block * LANES, (query_block + 1) * LANES):
            component_ids = load_padded_lanes(core_labels.component_ids, leaf * LANES, NOISE)
            core_mask = compare_greater(component_ids, NOISE)
            core_labels.core_masks[leaf] = core_mask
            core_labels.by_node[leaf] = _find_min_label(core_labels, leaf, core_mask)


@inline
def _get_active_leaves(state: BorderSearchState, query_block: int, search_pass: int) -> int:
    return compare_greater(load_lanes(state.leaf_max_labels, 0), 0)


@inline
def _filter_query_leaves(state: BorderSearchState, query_block: int, node: int) -> int:
    return compare_greater(load_lanes(state.leaf_max_labels, 0), state.core_labels.by_node[node])


@inline
def _filter_query_points(state: BorderSearchState, leaf: int, node: int) -> int:
    min_labels = load_lanes(state.min_labels, (leaf & LANES - 1) * LANES)
    return compare_greater(min_labels, state.core_labels.by_node[to_uint64(node)])


@inline
def _filter_other_leaves(state: BorderSearchState, leaf: int, other_block: int) -> int:
    labels = load_lanes(state.core_labels.by_node, other_block * LANES)
    return ~compare_greater(labels, state.leaf_max_labels[leaf & LANES - 1] - 1)


@inline
def _filter_other_nodes(state: BorderSearchState, query_block: int, first_node: int) -> int:
    labels = load_lanes(state.core_labels.by_node, first_node)
    return ~compare_greater(labels, reduce_max(load_lanes(state.leaf_max_labels, 0)) - 1)


@inline
def _get_candidate_mask(state: BorderSearchState, other_leaf: int) -> int:
    return to_int64(state.core_labels.core_masks[to_uint64(other_leaf)])


@inline
def _process_contained_node(
    state: BorderSearchState, leaf: int, lane_mask: int, node: int, point_count: int
) -> bool:
    leaf_offset = leaf & LANES - 1
    min_labels = load_lanes(state.min_labels, leaf_offset * LANES)
    min_labels = blend_lanes(min_labels, lane_mask, state.core_labels.by_node[node])
    store_lanes(state.min_labels, leaf_offset * LANES, min_labels)
    state.leaf_max_labels[leaf_offset] = reduce_max(min_labels)
    return True


@inline
def _process_tile(
    state: BorderSearchState, search_pass: int, leaf: int, other_leaf: int, neighbour_masks: Lanes
) -> None:
    leaf_offset, remaining_mask = leaf & LANES - 1, to_int64(reduce_or(neighbour_masks))
    min_labels = load_lanes(state.min_labels, leaf_offset * LANES)
    while remaining_mask:
        label, component_mask = _get_component(state.core_labels, other_leaf, remaining_mask)
        remaining_mask &= ~component_mask
        lane_mask = compare_not_equal(and_lanes(neighbour_masks, component_mask), 0)
        min_labels = blend_lanes(min_labels, lane_mask & compare_greater(min_labels, label), label)
    store_lanes(state.min_labels, leaf_offset * LANES, min_labels)
    state.leaf_max_labels[leaf_offset] = reduce_max(min_labels)


_traverse_tree = build_traversal(
    _get_active_leaves,
    _filter_query_leaves,
    _filter_query_points,
    _filter_other_leaves,
    _filter_other_nodes,
    _get_candidate_mask,
    _process_contained_node,
    _process_tile,
    min_listed_tiles=64,
    batch_tiles=32,
)


@inline
def _label_from_leaf(core_labels: CoreLabels, log: NeighbourLog, leaf: int) -> Lanes:
    """Return the labels of the cores of `leaf`, and of its complete points from those cores."""
    labels = fill_lanes(NO_CLUSTER)
    remaining_mask = to_int64(core_labels.core_masks[to_uint64(leaf)])
    complete_mask = log.complete_masks[to_uint64(leaf)] & ~remaining_mask
    while remaining_mask:
        label, component_mask = _get_component(core_labels, leaf, remaining_mask)
        remaining_mask &= ~component_mask
        neighbour_masks = and_lanes(load_lanes(log.leaf_masks, leaf * LANES), component_mask)
        border_mask = compare_not_equal(neighbour_masks, 0) & compare_greater(labels, label)
        labels = blend_lanes(labels, component_mask | border_mask & complete_mask, label)
    return labels


@inline
def _label_from_entries(
    core_labels: CoreLabels, log: NeighbourLog, query_block: int, labels: NDArray[np.int32]
) -> None:
    """Lower `labels` of the points that are not core to their logged neighbours' labels."""
    for index in range(log.ranges[2 * query_block], log.ranges[2 * query_block + 1]):
        offset, other_leaf, neighbour_mask = unpack_entry(log.entries[to_uint64(index)])
        neighbour_mask &= core_labels.core_masks[to_uint64(other_leaf)]
        # The caller's cores may differ from those that were marked.
        is_query = core_labels.component_ids[to_uint64(query_block * QUERY_BLOCK_SIZE + offset)] < 0
        if (
            is_query
            & (neighbour_mask != 0)
            & (core_labels.by_node[to_uint64(other_leaf)] < labels[offset])
        ):
            labels[offset] = min(
                labels[offset], _find_min_label(core_labels, other_leaf, neighbour_mask)
            )


@inline
def _get_query_mask(core_labels: CoreLabels, complete_masks: NDArray[np.uint16], leaf: int) -> int:
    """Return the points of `leaf` that are not core, and whose neighbours are not all logged."""
    known_mask = to_int64(core_labels.core_masks[to_uint64(leaf)] | complete_masks[to_uint64(leaf)])
    return get_child_mask(core_labels.component_ids.size, to_int64(0), leaf) & ~known_mask


@kernel
def _write_labels(
    work_queue: WorkQueue,
    rows: NDArray[np.int32],
    core_labels: CoreLabels,
    log: NeighbourLog,
    result: Labelling,
    common_label: int,
    needs_search: NDArray[np.bool_],
) -> None:
    """Label every point as far as `log` allows, and set `needs_search` if that is not enough."""
    labels = allocate_stack_array(QUERY_BLOCK_SIZE, np.int32)
    # The points whose label, and whose core flag, differ from the initial ones.
    label_offsets = allocate_stack_array(OFFSETS_CAPACITY, np.int32)
    flag_offsets = allocate_stack_array(OFFSETS_CAPACITY, np.int32)
    common_minimum = NO_CLUSTER if common_label == NOISE else common_label
    for query_block in iterate_work_items(work_queue):
        first_leaf, first_position = query_block * LANES, query_block * QUERY_BLOCK_SIZE
        query_mask = label_count = flag_count = 0
        for leaf in range(first_leaf, first_leaf + LANES):
            # The cache misses then overlap the work on other leaves.
            if (
                result.labels.size > MIN_PREFETCH_ROWS
                and core_labels.by_node[leaf] != common_minimum
            ):
                for lane in range(LANES):
                    prefetch(result.labels, rows[to_uint64(leaf * LANES + lane)])
            query_mask |= _get_query_mask(core_labels, log.complete_masks, leaf)
            store_lanes(
                labels, (leaf - first_leaf) * LANES, _label_from_leaf(core_labels, log, leaf)
            )
        if query_mask and not needs_search[0]:
            needs_search[0] = True
        _label_from_entries(core_labels, log, query_block, labels)

        for leaf in range(first_leaf, first_leaf + LANES):
            start = (leaf - first_leaf) * LANES
            point_mask = get_child_mask(result.labels.size, to_int64(0), leaf)
            leaf_labels = load_lanes(labels, start)
            leaf_labels = blend_lanes(leaf_labels, compare_equal(leaf_labels, NO_CLUSTER), NOISE)
            store_lanes(labels, start, leaf_labels)
            label_mask = compare_not_equal(leaf_labels, common_label) & point_mask
            label_count = append_lanes(label_offsets, label_count, label_mask, start)
            initial_core_mask = 0 if common_label == NOISE else point_mask
            flag_mask = core_labels.core_masks[to_uint64(leaf)] ^ initial_core_mask
            flag_count = append_lanes(flag_offsets, flag_count, flag_mask, start)
        for index in range(flag_count):
            row = to_index(rows[to_uint64(first_position + flag_offsets[index])])
            result.is_core[row] = common_label == NOISE
        for index in range(label_count):
            offset = to_int64(to_index(label_offsets[index]))
            result.labels[to_index(rows[to_uint64(first_position + offset)])] = labels[offset]


@kernel
def _search_borders(
    work_queue: WorkQueue,
    tree: Tree,
    core_labels: CoreLabels,
    complete_masks: NDArray[np.uint16],
    labels: NDArray[np.int64],
) -> None:
    state = BorderSearchState(
        core_labels,
        allocate_stack_array(QUERY_BLOCK_SIZE, np.int32),
        allocate_stack_array(LANES, np.int32),
    )
    for query_block in iterate_work_items(work_queue):
        for leaf_offset in range(LANES):
            query_mask = _get_query_mask(
                core_labels, complete_masks, query_block * LANES + leaf_offset
            )
            min_labels = blend_lanes(fill_lanes(NOISE), query_mask, NO_CLUSTER)
            store_lanes(state.min_labels, leaf_offset * LANES, min_labels)
            state.leaf_max_labels[leaf_offset] = NO_CLUSTER if query_mask else NOISE

        top_level = tree.shape.level_starts.size - 2
        _traverse_tree(work_queue, tree, state, query_block, to_int64(SAME_LEAF), top_level)

        for start in range(0, QUERY_BLOCK_SIZE, LANES):
            min_labels = load_lanes(state.min_labels, start)
            border_mask = compare_greater(min_labels, NOISE)
            border_mask &= compare_not_equal(min_labels, NO_CLUSTER)
            while border_mask:
                offset = start + find_first_lane(border_mask)
                border_mask &= border_mask - 1
                row = tree.rows[query_block * QUERY_BLOCK_SIZE + offset]
                labels[row] = state.min_labels[offset]
