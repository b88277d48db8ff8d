"""Remove clusters from a condensed tree."""

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.hierarchy.condensation import ROOT_CLUSTER, CondensedTree
from dbscan_gpu_kernels.cpu.jit import kernel


@kernel
def accumulate_subtrees(parents: NDArray[np.int32], values: NDArray[np.float64]) -> None:
    """Add to each cluster's value those of all its descendants."""
    for cluster in range(len(parents) - 1, ROOT_CLUSTER, -1):
        values[parents[cluster]] += values[cluster]


def prune_tree(tree: CondensedTree, is_kept: NDArray[np.bool_]) -> CondensedTree:
    """The tree of the clusters in `is_kept` and their ancestors.

    An only child continues its parent, and the rows of its removed siblings exit at the split.
    """
    cluster_count = len(tree.parents)
    has_kept = is_kept.astype(np.float64)
    accumulate_subtrees(tree.parents, has_kept)
    is_kept = has_kept > 0
    child_counts = np.bincount(tree.parents[1:][is_kept[1:]], minlength=cluster_count)
    is_distinct = is_kept & (child_counts[tree.parents] > 1)
    is_distinct[ROOT_CLUSTER] = True

    clusters = np.cumsum(is_distinct, dtype=np.int32) - 1
    min_exit_distances = np.zeros(cluster_count)
    _map_clusters(tree, is_kept, is_distinct, child_counts, clusters, min_exit_distances)
    # A cluster dies where its last kept descendant does, or else with the last of its rows.
    death_distances = np.full(int(is_distinct.sum()), np.inf)
    np.minimum.at(death_distances, clusters, np.maximum(tree.death_distances, min_exit_distances))
    return CondensedTree(
        clusters[tree.parents[is_distinct]],
        tree.birth_distances[is_distinct],
        death_distances,
        clusters[tree.exit_clusters],
        np.maximum(tree.exit_distances, min_exit_distances[tree.exit_clusters]),
    )


@kernel
def _map_clusters(
    tree: CondensedTree,
    is_kept: NDArray[np.bool_],
    is_distinct: NDArray[np.bool_],
    child_counts: NDArray[np.int64],
    clusters: NDArray[np.int32],
    min_exit_distances: NDArray[np.float64],
) -> None:
    for cluster in range(1, len(clusters)):
        parent = tree.parents[cluster]
        if not is_distinct[cluster]:
            clusters[cluster] = clusters[parent]
        if not is_kept[cluster]:
            has_kept_sibling = child_counts[parent] > 0
            min_exit_distances[cluster] = (
                tree.birth_distances[cluster] if has_kept_sibling else min_exit_distances[parent]
            )
