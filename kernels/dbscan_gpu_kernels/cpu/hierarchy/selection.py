"""Select flat clusters from a condensed tree, with the rules of scikit-learn's HDBSCAN."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import MAX_ROWS, NOISE
from dbscan_gpu_kernels.cpu.hierarchy.condensation import ROOT_CLUSTER, CondensedTree
from dbscan_gpu_kernels.cpu.jit import kernel

# Children replace their parent only if they are more stable by this factor. On a lattice the two
# can be equal, and the rounding of the sums, which depends on row order, must not decide.
STABILITY_MARGIN = 1 + 1e-9


class SelectionRule(NamedTuple):
    """The parameters of HDBSCAN that act on the condensed tree."""

    selects_leaves: bool = False
    allow_single_cluster: bool = False
    cluster_selection_epsilon: float = 0.0
    max_cluster_size: int = MAX_ROWS


class FlatClusters(NamedTuple):
    """The selected clusters, numbered by their lowest row."""

    # By row.
    labels: NDArray[np.int64]
    probabilities: NDArray[np.float64]
    # By label: the maximum mutual reachability distance at which a point can join the cluster.
    max_join_distances: NDArray[np.float64]


def select_clusters(tree: CondensedTree, rule: SelectionRule) -> FlatClusters:
    """Label the rows of `tree`."""
    cluster_count, row_count = len(tree.parents), len(tree.exit_clusters)
    is_selected = np.ones(cluster_count, bool)
    if rule.selects_leaves:
        is_selected[tree.parents[1:]] = False
    else:
        stabilities, child_stabilities = np.zeros((2, cluster_count))
        sizes = np.zeros(cluster_count, np.int64)
        _select_stable_clusters(
            tree, rule.max_cluster_size, sizes, stabilities, child_stabilities, is_selected
        )

    max_join_distances = np.nextafter(tree.birth_distances, -np.inf)
    # The root is born at infinity, so it would otherwise hold every outlier.
    root_distance = rule.cluster_selection_epsilon or tree.death_distances[ROOT_CLUSTER]
    max_join_distances[ROOT_CLUSTER] = root_distance
    selected_ancestors = np.empty(cluster_count, np.int32)
    _find_selected_ancestors(tree, rule, is_selected, selected_ancestors)

    labels, probabilities = np.empty(row_count, np.int64), np.empty(row_count)
    cluster_labels = np.full(cluster_count, NOISE, np.int64)
    _label_rows(tree, selected_ancestors, max_join_distances, cluster_labels, labels, probabilities)
    clusters = np.flatnonzero(cluster_labels != NOISE)
    clusters = clusters[np.argsort(cluster_labels[clusters])]
    return FlatClusters(labels, probabilities, max_join_distances[clusters])


@kernel
def _select_stable_clusters(
    tree: CondensedTree,
    max_cluster_size: int,
    sizes: NDArray[np.int64],
    stabilities: NDArray[np.float64],
    child_stabilities: NDArray[np.float64],
    is_selected: NDArray[np.bool_],
) -> None:
    """Excess of mass: mark each cluster that is as stable as any selection among its descendants.

    Stability is the sum over a cluster's rows of the range of `1 / distance` that they spend in it.
    """
    for row in range(len(tree.exit_clusters)):
        cluster, distance = tree.exit_clusters[row], tree.exit_distances[row]
        stabilities[cluster] += 1 / distance - 1 / tree.birth_distances[cluster]
        # The root's size is that at its death, since earlier outliers will not be labelled.
        sizes[cluster] += cluster != ROOT_CLUSTER or distance <= tree.death_distances[cluster]
    for cluster in range(len(sizes) - 1, -1, -1):
        stability, parent = stabilities[cluster], tree.parents[cluster]
        is_unstable = child_stabilities[cluster] > stability * STABILITY_MARGIN
        if is_unstable or sizes[cluster] > max_cluster_size:
            is_selected[cluster], stability = False, child_stabilities[cluster]
        if cluster != ROOT_CLUSTER:
            lifetime = 1 / tree.birth_distances[cluster] - 1 / tree.birth_distances[parent]
            stabilities[parent] += sizes[cluster] * lifetime
            child_stabilities[parent] += stability
            sizes[parent] += sizes[cluster]


@kernel
def _find_selected_ancestors(
    tree: CondensedTree,
    rule: SelectionRule,
    is_selected: NDArray[np.bool_],
    selected_ancestors: NDArray[np.int32],
) -> None:
    """For each cluster, the highest selected one among itself and its ancestors, or NOISE."""
    # Malzer and Baum, "A Hybrid Approach To Hierarchical Density-based Cluster Selection", 2020.
    for cluster in range(len(is_selected) - 1, ROOT_CLUSTER, -1):
        if is_selected[cluster] and tree.birth_distances[cluster] < rule.cluster_selection_epsilon:
            is_selected[tree.parents[cluster]] = True
    is_root_selected = is_selected[ROOT_CLUSTER] and rule.allow_single_cluster
    selected_ancestors[ROOT_CLUSTER] = ROOT_CLUSTER if is_root_selected else NOISE
    for cluster in range(1, len(is_selected)):
        ancestor = selected_ancestors[tree.parents[cluster]]
        is_highest = ancestor == NOISE and is_selected[cluster]
        selected_ancestors[cluster] = cluster if is_highest else ancestor


@kernel
def _label_rows(
    tree: CondensedTree,
    selected_ancestors: NDArray[np.int32],
    max_join_distances: NDArray[np.float64],
    cluster_labels: NDArray[np.int64],
    labels: NDArray[np.int64],
    probabilities: NDArray[np.float64],
) -> None:
    label_count = 0
    for row in range(len(labels)):
        cluster, distance = selected_ancestors[tree.exit_clusters[row]], tree.exit_distances[row]
        if cluster == NOISE or distance > max_join_distances[cluster]:
            labels[row], probabilities[row] = NOISE, 0.0
            continue
        if cluster_labels[cluster] == NOISE:
            cluster_labels[cluster] = label_count
            label_count += 1
        labels[row] = cluster_labels[cluster]
        death_distance = tree.death_distances[cluster]
        probabilities[row] = 1.0 if distance <= death_distance else death_distance / distance
