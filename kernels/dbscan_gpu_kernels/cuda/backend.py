"""One GPU as a backend."""

from typing import Any

import cupy
import numpy as np

from dbscan_gpu_kernels.contract import (
    Array,
    EpsConversion,
    Index,
    NearestIndex,
    ProgressCallback,
    Space,
)
from dbscan_gpu_kernels.cuda.codes import count_code_bytes
from dbscan_gpu_kernels.cuda.index import CudaIndex, VariantVerifier
from dbscan_gpu_kernels.cuda.launch import WARP_SIZE
from dbscan_gpu_kernels.cuda.nearest_index import CudaNearestIndex
from dbscan_gpu_kernels.cuda.program import SearchTraits, can_quantise
from dbscan_gpu_kernels.cuda.rows import SAMPLE_ROWS, compute_row_lengths
from dbscan_gpu_kernels.cuda.tree import compute_node_levels, count_nodes, count_separated_words

# Peak memory beside the tree: when clusters are numbered, if each point is its own cluster.
WORKING_BYTES_PER_POINT = 42
FIXED_BYTES = 2**20


class CudaBackend:
    """The `Backend` of contract.py. Device `device_index` must be current during every call.

    With `self_test_traits`, trees have their precision, and traversals pause every few steps.
    """

    def __init__(
        self,
        device_index: int,
        verify_variant: VariantVerifier = lambda traits: None,
        *,
        self_test_traits: SearchTraits | None = None,
    ) -> None:
        self.name = f"cuda:{device_index}"
        self.xp: Any = cupy
        self._verify_variant = verify_variant
        self._self_test_traits = self_test_traits

    def compute_row_lengths(self, points: Array) -> Array:
        return compute_row_lengths(points)

    def build_index(self, space: Space, report_progress: ProgressCallback | None = None) -> Index:
        return CudaIndex(
            space,
            report_progress or (lambda fraction: None),
            self._verify_variant,
            self._self_test_traits,
        )

    def build_nearest_index(
        self,
        space: Space,
        conversion: EpsConversion,
        report_progress: ProgressCallback | None = None,
    ) -> NearestIndex:
        return CudaNearestIndex(
            space,
            conversion,
            report_progress or (lambda fraction: None),
            self._verify_variant,
            self._self_test_traits,
        )

    @staticmethod
    def estimate_peak_bytes(space: Space) -> int:
        """An upper estimate of a fit's peak device memory, with uploads, weights and results."""
        count, column_count = space.points.shape
        times = space.time_window and space.time_window.times
        inputs = (space.points, space.groups, space.lengths, times)
        uploads = sum(array.nbytes for array in inputs if isinstance(array, np.ndarray))
        axis_count = column_count + (space.groups is not None)
        vectors = count + WARP_SIZE + 2 * count_nodes(compute_node_levels(count))
        # Any fit may turn out to need the float64 tree.
        tree = 8 * (axis_count + (times is not None)) * vectors
        tree += 4 * count_separated_words(count, axis_count)
        if can_quantise(space):
            tree += count_code_bytes(count + WARP_SIZE, column_count)
        sample = 8 * SAMPLE_ROWS * column_count
        return int(uploads + tree + sample + count * WORKING_BYTES_PER_POINT + FIXED_BYTES)
