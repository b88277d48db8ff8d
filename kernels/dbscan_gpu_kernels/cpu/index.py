"""The CPU index: one tree, and the three DBSCAN phases over it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.common.ordering import build_ordering_space
from dbscan_gpu_kernels.contract import Components, Density, Labelling, Space
from dbscan_gpu_kernels.cpu.borders import attach_borders
from dbscan_gpu_kernels.cpu.components import extract_components
from dbscan_gpu_kernels.cpu.cores import mark_cores
from dbscan_gpu_kernels.cpu.link import link_cores
from dbscan_gpu_kernels.cpu.memory import retain_freed_memory
from dbscan_gpu_kernels.cpu.neighbour_log import create_neighbour_log
from dbscan_gpu_kernels.cpu.order import compute_spatial_order
from dbscan_gpu_kernels.cpu.outliers import TooManyOutliersError
from dbscan_gpu_kernels.cpu.storage import StoragePlan, generate_storage_plans
from dbscan_gpu_kernels.cpu.threads import ParallelExecutor
from dbscan_gpu_kernels.cpu.tile_filter import build_tile_filter
from dbscan_gpu_kernels.cpu.tree import Tree, build_tree


class CpuIndex:
    def __init__(self, space: Space, executor: ParallelExecutor) -> None:
        group_count = 1 if space.groups is None else int(space.groups.max()) + 1
        retain_freed_memory(4 * space.points.size + 24 * len(space.points))
        self._executor = executor
        self._storage_plans = generate_storage_plans(space, group_count, executor)
        plan = next(self._storage_plans)
        keys, row_mask = compute_spatial_order(
            *build_ordering_space(
                plan.stored_space, plan.encoding, *plan.bounds, executor.run_tasks
            ),
            group_count,
            executor,
        )
        self._tree = self._build_tree(plan, keys, row_mask)
        self._log, self._has_leaf_masks = create_neighbour_log(self._tree), False

    @property
    def rows(self) -> NDArray[np.int32]:
        return self._tree.rows[: self._tree.shape.point_count]

    def mark_cores(self, density: Density) -> NDArray[np.bool_]:
        is_core = self._run_phase(mark_cores, density)
        self._has_leaf_masks = True
        return is_core

    def link_cores(self, is_core: NDArray[np.bool_]) -> Components:
        if not self._has_leaf_masks:
            self.mark_cores(Density(1))  # searches only within each leaf
        forest = self._run_phase(link_cores, is_core)
        return extract_components(self._tree, forest, self._executor)

    def attach_borders(
        self, component_ids: NDArray[np.int32], cluster_labels: NDArray[np.int32]
    ) -> Labelling:
        return self._run_phase(attach_borders, component_ids, cluster_labels)

    def _run_phase[Result](self, phase: Callable[..., Result | None], *arguments: Any) -> Result:
        """Run `phase`; if it exceeds its recheck budget, rerun it on a more precise tree."""
        while (result := phase(self._tree, *arguments, self._log, self._executor)) is None:
            keys, row_mask = self.rows.astype(np.uint64), 2**32 - 1  # each key is only its row
            del self._tree
            self._tree = self._build_tree(next(self._storage_plans), keys, row_mask)
        return result

    def _build_tree(self, plan: StoragePlan, keys: NDArray[np.uint64], row_mask: int) -> Tree:
        space, _, encoding, predicate, window = plan
        with suppress(TooManyOutliersError):
            tree = build_tree(space, encoding, predicate, keys, row_mask, self._executor, window)
            tile_filter = build_tile_filter(tree.distance_parameters, tree.points, self._executor)
            return tree if tile_filter is None else tree._replace(tile_filter=tile_filter)
        return self._build_tree(next(self._storage_plans), keys, row_mask)
