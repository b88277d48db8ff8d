"""Conversion of the completed union-find forest into `Components`."""

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import MAX_ROWS, Components
from dbscan_gpu_kernels.cpu.forest import Forest
from dbscan_gpu_kernels.cpu.jit import kernel, to_int64
from dbscan_gpu_kernels.cpu.lanes import (
    LANES,
    append_lanes,
    blend_lanes,
    compare_equal,
    enumerate_lanes,
    extract_lane,
    find_first_lane,
    load_lanes,
    reduce_min,
    store_lanes,
)
from dbscan_gpu_kernels.cpu.memory import allocate_stack_array, atomic_add, atomic_load, atomic_min
from dbscan_gpu_kernels.cpu.threads import ParallelExecutor
from dbscan_gpu_kernels.cpu.tree import QUERY_BLOCK_SIZE, Tree
from dbscan_gpu_kernels.cpu.union_find import find_root
from dbscan_gpu_kernels.cpu.work_queue import WorkQueue, iterate_work_items

# With room for `append_lanes` to write past the end.
ROOTS_CAPACITY = QUERY_BLOCK_SIZE + LANES


def extract_components(tree: Tree, forest: Forest, executor: ParallelExecutor) -> Components:
    component_ids = forest.set_ids  # no longer needed as hints
    component_count = np.zeros(1, np.int64)
    block_count = tree.shape.query_block_count
    executor.run_kernel(_assign_root_ids, block_count, forest, component_count)
    first_rows = np.empty(component_count[0], np.int32)
    first_rows.fill(MAX_ROWS)
    executor.run_kernel(_assign_point_ids, block_count, forest, tree.rows, first_rows)
    return Components(component_ids[: tree.shape.point_count], first_rows)


@kernel
def _assign_root_ids(
    work_queue: WorkQueue, forest: Forest, component_count: NDArray[np.int64]
) -> None:
    roots = allocate_stack_array(ROOTS_CAPACITY, np.int32)
    for query_block in iterate_work_items(work_queue):
        root_count, first_position = 0, query_block * QUERY_BLOCK_SIZE
        for start in range(first_position, first_position + QUERY_BLOCK_SIZE, LANES):
            root_mask = compare_equal(load_lanes(forest.parents, start), enumerate_lanes(start))
            root_count = append_lanes(roots, root_count, root_mask, start)
        if root_count:
            first_id = atomic_add(component_count, 0, root_count)
            for root_index in range(root_count):
                forest.set_ids[roots[root_index]] = first_id + root_index


@kernel
def _assign_point_ids(
    work_queue: WorkQueue, forest: Forest, rows: NDArray[np.int32], first_rows: NDArray[np.int32]
) -> None:
    component_ids = forest.set_ids
    for query_block in iterate_work_items(work_queue):
        for leaf in range(query_block * LANES, (query_block + 1) * LANES):
            lane_mask = to_int64(forest.core_masks[leaf])
            leaf_ids = parents = load_lanes(forest.parents, leaf * LANES)
            if forest.representatives[leaf] >= 0:
                parents = blend_lanes(parents, lane_mask, forest.representatives[leaf])
            while lane_mask:
                parent = to_int64(extract_lane(parents, find_first_lane(lane_mask)))
                set_mask = compare_equal(parents, parent)
                lane_mask &= ~set_mask
                # A root's id is only overwritten with the same value, so any thread may read it.
                component_id = atomic_load(component_ids, find_root(forest.parents, parent))
                leaf_ids = blend_lanes(leaf_ids, set_mask, component_id)
                min_row = reduce_min(
                    blend_lanes(load_lanes(rows, leaf * LANES), ~set_mask, MAX_ROWS)
                )
                if min_row < atomic_load(first_rows, component_id):
                    atomic_min(first_rows, component_id, min_row)
            store_lanes(component_ids, leaf * LANES, leaf_ids)
