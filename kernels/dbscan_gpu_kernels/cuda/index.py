"""The phases on one tree, which is rebuilt in float64 if it leaves too many pairs undecided."""

from collections.abc import Callable

import numpy as np

from dbscan_gpu_kernels.common.ordering import build_ordering_space
from dbscan_gpu_kernels.common.precision import (
    CoordinateEncoding,
    build_exact_encoding,
    select_fastest_encoding,
)
from dbscan_gpu_kernels.contract import (
    Array,
    Components,
    Density,
    Labelling,
    ProgressCallback,
    Space,
)
from dbscan_gpu_kernels.cuda.borders import attach_borders
from dbscan_gpu_kernels.cuda.cores import mark_cores
from dbscan_gpu_kernels.cuda.launch import mark_nvtx_range
from dbscan_gpu_kernels.cuda.link import link_cores
from dbscan_gpu_kernels.cuda.order import order_rows
from dbscan_gpu_kernels.cuda.program import SearchTraits
from dbscan_gpu_kernels.cuda.quantisation import fit_quantiser
from dbscan_gpu_kernels.cuda.rows import (
    SAMPLE_ROWS,
    PointStatistics,
    compute_point_statistics,
    upload_array,
    upload_space,
)
from dbscan_gpu_kernels.cuda.tree import Layout, Tree, select_variant

# Called before a variant of the kernels runs; raises if it must not.
type VariantVerifier = Callable[[SearchTraits], None]


class CudaIndex:
    """The `Index` of contract.py."""

    @mark_nvtx_range("build index")
    def __init__(
        self,
        space: Space,
        report_progress: ProgressCallback,
        verify_variant: VariantVerifier,
        self_test_traits: SearchTraits | None,
    ) -> None:
        self._space = space = upload_space(space)
        self._report_progress = report_progress
        self._verify_variant = verify_variant
        self._isolated_masks: Array | None = None
        self._is_self_test = self_test_traits is not None
        force_exact = self_test_traits and self_test_traits.is_exact
        statistics = compute_point_statistics(space)
        encoding = (
            build_exact_encoding(space) if force_exact else _select_encoding(space, statistics)
        )
        self._quantiser = fit_quantiser(space, statistics)
        self.rows = order_rows(*_build_ordering_input(space, encoding, statistics))
        self._tree = self._build_tree(encoding)

    @mark_nvtx_range("mark cores")
    def mark_cores(self, density: Density) -> Array:
        is_core, self._isolated_masks = self._run_phase(
            lambda tree: mark_cores(tree, density, self._report_progress)
        )
        return is_core

    @mark_nvtx_range("link cores")
    def link_cores(self, is_core: Array) -> Components:
        is_core = upload_array(is_core)
        return self._run_phase(
            lambda tree: link_cores(tree, is_core, self._report_progress)
        ).number_components()

    @mark_nvtx_range("attach borders")
    def attach_borders(self, component_ids: Array, cluster_labels: Array) -> Labelling:
        clusters = upload_array(component_ids), upload_array(cluster_labels)
        return self._run_phase(
            lambda tree: attach_borders(
                tree, *clusters, self._isolated_masks, self._report_progress
            )
        )

    def _build_tree(self, encoding: CoordinateEncoding) -> Tree:
        layout = Layout(encoding, self._quantiser, self._is_self_test)
        self._verify_variant(select_variant(self._space, layout))
        return Tree(self._space, self.rows, layout, self._report_progress)

    def _run_phase[Result](self, phase: Callable[[Tree], Result]) -> Result:
        result = phase(self._tree)
        if self._tree.is_budget_exceeded():
            del result, self._tree  # first, so that both trees are never held at once
            self._tree = self._build_tree(build_exact_encoding(self._space))
            result = phase(self._tree)
        self._report_progress(1.0)
        return result


def _build_ordering_input(
    space: Space, encoding: CoordinateEncoding, statistics: PointStatistics
) -> tuple[Space, PointStatistics]:
    ordering_space, low, high = build_ordering_space(
        space, encoding, statistics.low, statistics.high
    )
    if ordering_space is space:
        return space, statistics
    sample = ordering_space.points[:: len(space.points) // SAMPLE_ROWS | 1].get()
    return ordering_space, statistics._replace(low=low, high=high, sample=sample.astype(np.float64))


def _select_encoding(space: Space, statistics: PointStatistics) -> CoordinateEncoding:
    """Store columns by descending variance, so that a distance exceeds its threshold early."""
    with np.errstate(all="ignore"):  # an overflow only changes the order
        columns = np.argsort(-statistics.sample.var(axis=0))
    return select_fastest_encoding(
        space, statistics.low, statistics.high, columns, statistics.group_count
    )
