"""The path from validated points to HDBSCAN's labels, shared by the estimator and the CLI."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu.clustering.hdbscan.parameters import HierarchySettings
from dbscan_gpu.clustering.hdbscan.precomputed import build_matrix_tree
from dbscan_gpu.metrics.spec import Geometry
from dbscan_gpu.parameters import Settings
from dbscan_gpu.runtime.progress import PhaseMonitor
from dbscan_gpu.search.spanning_tree import SpanningTree, build_spanning_tree
from dbscan_gpu_kernels.contract import NOISE, Array
from dbscan_gpu_kernels.cpu import FlatClusters, condense_tree, select_clusters


class HierarchyFit(NamedTuple):
    """The result of `fit_hierarchy`, on the host."""

    spanning_tree: SpanningTree
    clusters: FlatClusters


def fit_hierarchy(points: Array, settings: Settings, hierarchy: HierarchySettings) -> HierarchyFit:
    """Cluster validated `points`. With too few for a cluster or a core point, all are noise."""
    row_count = points.shape[0]
    with PhaseMonitor(show_bar=settings.progress) as monitor:
        if settings.metric.geometry is Geometry.PRECOMPUTED:
            tree = build_matrix_tree(points, settings, hierarchy.alpha, monitor)
        else:
            tree = build_spanning_tree(
                points, settings, settings.min_samples, hierarchy.alpha, monitor=monitor
            )
        if row_count < max(hierarchy.min_cluster_size, settings.min_samples):
            noise = FlatClusters(np.full(row_count, NOISE), np.zeros(row_count), np.empty(0))
            return HierarchyFit(tree, noise)
        monitor.begin_phase("selecting clusters")
        condensed_tree = condense_tree(
            tree.first_rows, tree.second_rows, tree.weights, hierarchy.min_cluster_size
        )
        return HierarchyFit(tree, select_clusters(condensed_tree, hierarchy.selection_rule))


def fit_groups(
    points: Array, settings: Settings, hierarchy: HierarchySettings, group_codes: Array
) -> tuple[NDArray[np.int64], str]:
    """The labels of a fit of each group of host `points`, and the last fit's device."""
    order = np.argsort(group_codes, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(group_codes[order])) + 1)
    # The lowest row of each row's cluster.
    lowest_rows = np.empty(len(order), np.int64)
    is_precomputed = settings.metric.geometry is Geometry.PRECOMPUTED
    with PhaseMonitor(show_bar=settings.progress) as monitor:
        monitor.begin_phase("clustering groups")
        for index, rows in enumerate(groups):
            members = points[np.ix_(rows, rows) if is_precomputed else rows]
            tree, clusters = fit_hierarchy(members, settings._replace(progress=False), hierarchy)
            labels, first_indices, inverse = np.unique(
                clusters.labels, return_index=True, return_inverse=True
            )
            lowest_rows[rows] = np.where(labels == NOISE, NOISE, rows[first_indices])[inverse]
            if monitor.report_progress:
                monitor.report_progress((index + 1) / len(groups))
    return np.unique(np.r_[NOISE, lowest_rows], return_inverse=True)[1][1:] + NOISE, tree.device
