"""The CPU backend: Numba kernels over a bounding-box tree, run on a thread pool."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import EpsConversion, Norm, ProgressCallback, Space
from dbscan_gpu_kernels.cpu.cluster_sums import compute_cluster_sums
from dbscan_gpu_kernels.cpu.compile_timer import read_run_clock
from dbscan_gpu_kernels.cpu.flags import find_true_indices
from dbscan_gpu_kernels.cpu.hierarchy.comparison import CutStatistics, compare_cuts
from dbscan_gpu_kernels.cpu.hierarchy.condensation import CondensedTree, condense_tree
from dbscan_gpu_kernels.cpu.hierarchy.cuts import create_forest, label_components, merge_edges
from dbscan_gpu_kernels.cpu.hierarchy.pruning import accumulate_subtrees, prune_tree
from dbscan_gpu_kernels.cpu.hierarchy.selection import FlatClusters, SelectionRule, select_clusters
from dbscan_gpu_kernels.cpu.hierarchy.sweep import sweep_spanning_tree
from dbscan_gpu_kernels.cpu.hulls.planar import find_planar_vertices
from dbscan_gpu_kernels.cpu.hulls.predicates import GRID_BITS
from dbscan_gpu_kernels.cpu.hulls.spatial import compute_spatial_hulls
from dbscan_gpu_kernels.cpu.index import CpuIndex
from dbscan_gpu_kernels.cpu.knn import CpuNearestIndex, convert_to_eps, find_surplus_duplicates
from dbscan_gpu_kernels.cpu.routing import (
    FAR,
    NEAR,
    PRIVATE,
    SHARED,
    SPLIT_PLANE_DTYPE,
    find_routes,
)
from dbscan_gpu_kernels.cpu.rows import compute_bounds, compute_row_lengths
from dbscan_gpu_kernels.cpu.threads import ParallelExecutor, resolve_thread_count

__all__ = [
    "FAR",
    "GRID_BITS",
    "NEAR",
    "PRIVATE",
    "SHARED",
    "SPLIT_PLANE_DTYPE",
    "CondensedTree",
    "CpuBackend",
    "CutStatistics",
    "FlatClusters",
    "ParallelExecutor",
    "SelectionRule",
    "accumulate_subtrees",
    "compare_cuts",
    "compute_cluster_sums",
    "compute_spatial_hulls",
    "condense_tree",
    "convert_to_eps",
    "create_forest",
    "find_planar_vertices",
    "find_routes",
    "find_surplus_duplicates",
    "label_components",
    "merge_edges",
    "prune_tree",
    "read_run_clock",
    "resolve_thread_count",
    "select_clusters",
    "sweep_spanning_tree",
]


class CpuBackend:
    name = "cpu"
    xp = np

    def __init__(self, n_jobs: int | None = None) -> None:
        self._n_jobs = n_jobs

    @property
    def thread_count(self) -> int:
        return resolve_thread_count(self._n_jobs)

    def compute_row_lengths(self, points: NDArray[Any]) -> NDArray[np.float64]:
        return compute_row_lengths(points, ParallelExecutor(self._n_jobs, points.size))

    def compute_column_bounds(self, points: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return `compute_bounds` of at least one row of float32 or float64 `points`."""
        executor = ParallelExecutor(self._n_jobs, points.size)
        return compute_bounds(Space(points, Norm.EUCLIDEAN, 1.0), executor)

    def find_true_indices(self, flags: NDArray[np.bool_]) -> NDArray[np.intp]:
        return find_true_indices(flags, self._n_jobs)

    def build_index(
        self, space: Space, report_progress: ProgressCallback | None = None
    ) -> CpuIndex:
        return CpuIndex(space, ParallelExecutor(self._n_jobs, space.points.size, report_progress))

    def build_nearest_index(
        self,
        space: Space,
        conversion: EpsConversion,
        report_progress: ProgressCallback | None = None,
    ) -> CpuNearestIndex:
        executor = ParallelExecutor(self._n_jobs, space.points.size, report_progress)
        return CpuNearestIndex(space, conversion, executor)
