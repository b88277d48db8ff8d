"""A tree for searches without a radius, and their launches; see nearest_traversal.cuh."""

from typing import Any

import numpy as np

from dbscan_gpu_kernels.common.margins import SearchEncoding
from dbscan_gpu_kernels.contract import Array, EpsConversion, ProgressCallback, Space
from dbscan_gpu_kernels.cuda.launch import WARP_SIZE, get_device_traits, launch_warps, pack_struct
from dbscan_gpu_kernels.cuda.program import MAX_REGISTER_AXES
from dbscan_gpu_kernels.cuda.traversal import AXES_PER_LAUNCH, MIN_LEAVES
from dbscan_gpu_kernels.cuda.tree import Layout, Tree

NO_ROW = 2**31 - 1

# In one launch, a high-dimensional query meets at most this many float32 coordinates.
MAX_SUBTREE_VALUES = 2**22
# A low-dimensional leaf is taken to meet this many leaves for each 32 neighbours.
LOCAL_LEAVES = 64


class NearestTree(Tree):
    """A `Tree`, with the structs that its searches share."""

    def __init__(
        self,
        space: Space,
        rows: Array,
        layout: Layout,
        encoding: SearchEncoding,
        conversion: EpsConversion,
    ) -> None:
        super().__init__(space, rows, layout, lambda fraction: None)
        self.dtype = encoding.coordinates.dtype
        self.search_fields = {
            "conversion": pack_struct(
                rule=np.int32(conversion.rule),
                radius=np.float64(conversion.radius),
                right_angle=np.float64(conversion.right_angle),
                right_angle_remainder=np.float64(conversion.right_angle_remainder),
                sine_coefficients=np.array(conversion.sine_coefficients),
            ),
            "margins": pack_struct(
                distance_scale=np.float64(encoding.distance_scale),
                upper_factor=encoding.errors.upper_factor,
                magnitude_factor=encoding.errors.magnitude_factor,
                offset=encoding.errors.offset,
            ),
        }
        self._value_cost = self.axis_count * (
            get_device_traits().float64_cost if self.is_exact else 1
        )
        # The level of the sibling groups that one launch searches.
        self._subtree_level = len(self.levels) - 1
        max_values = 0 if self.is_self_test else MAX_SUBTREE_VALUES
        while self.axis_count > MAX_REGISTER_AXES and self._subtree_level:
            if (
                min(WARP_SIZE ** (self._subtree_level + 2), len(rows)) * self._value_cost
                <= max_values
            ):
                break
            self._subtree_level -= 1

    def compute_node_min_rows(self, first_row: int) -> Array:
        """By node: its minimum row from `first_row` on, or NO_ROW."""
        min_rows = self.allocate_node_array(NO_ROW, np.int32)
        self.launch_on_leaves("find_leaf_min_rows", np.int32(first_row), min_rows)
        self.launch_on_inner_nodes("reduce_node_integers", min_rows)
        return min_rows

    def launch_on_inner_nodes(self, kernel: str, *arguments: Any) -> None:
        """Launch a kernel of this tree's variant on each level above the leaves, bottom up."""
        for nodes in self.levels[1:]:
            launch_warps(self.variant, kernel, nodes, *arguments)

    def count_batch_leaves(self, k: int) -> int:
        """How many leaves search for k neighbours in one launch."""
        met_leaves = min(WARP_SIZE ** (self._subtree_level + 1), len(self.leaves))
        if self.axis_count <= MAX_REGISTER_AXES:
            met_leaves = LOCAL_LEAVES * (k // WARP_SIZE + 1)
        leaf_count = max(AXES_PER_LAUNCH // (met_leaves * self._value_cost), MIN_LEAVES)
        return min(leaf_count * get_device_traits().multiprocessor_count, len(self.leaves))

    def split_leaves(self, batch_size: int) -> list[range]:
        return [self.leaves[start : start + batch_size] for start in self.leaves[::batch_size]]

    def search_leaves(
        self,
        kernel: str,
        leaves: range,
        arguments: tuple[Any, ...],
        report_progress: ProgressCallback,
    ) -> bool:
        """Run `kernel` for every subtree; return False if the recheck budget is exceeded."""
        nodes = self.levels[self._subtree_level]
        subtree_count = -(-len(nodes) // WARP_SIZE)
        for offset in range(subtree_count):
            subtrees = pack_struct(
                level=np.int32(self._subtree_level),
                first_group=np.int32(nodes.start // WARP_SIZE),
                count=np.int32(subtree_count),
                offset=np.int32(offset),
            )
            self.launch_on_leaves(kernel, subtrees, *arguments, leaves=leaves)
            self.read_counters()
            if self.is_budget_exceeded():
                return False
            done_count = leaves.start + len(leaves) * (offset + 1) / subtree_count
            report_progress(done_count / len(self.leaves))
        return True
