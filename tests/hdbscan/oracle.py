"""A brute-force HDBSCAN: top-down over the complete graph, with no spanning tree."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components


class HdbscanResult(NamedTuple):
    labels: np.ndarray
    probabilities: np.ndarray


@dataclass(eq=False)
class Cluster:
    rows: np.ndarray
    birth: float
    parent: "Cluster | None"
    death: float = math.inf
    stability: float = 0.0
    children: list = field(default_factory=list)


def compute_mutual_reachability(distances, min_samples, alpha=1.0):
    """Return the (n, n) edge weights for (n, n) `distances` whose diagonal is zero."""
    core_distances = np.sort(distances, axis=1)[:, min_samples - 1]
    return np.maximum(distances / alpha, np.maximum.outer(core_distances, core_distances))


def run_hdbscan_oracle(
    distances,
    min_cluster_size=5,
    min_samples=None,
    *,
    alpha=1.0,
    cluster_selection_method="eom",
    cluster_selection_epsilon=0.0,
    max_cluster_size=None,
    allow_single_cluster=False,
):
    """Return the expected result of `HDBSCAN(metric="precomputed").fit(distances)`."""
    row_count = len(distances)
    weights = compute_mutual_reachability(distances, min_samples or min_cluster_size, alpha)
    # Minimax path weights give the same components at every level, and far fewer levels.
    for row in range(row_count):
        weights = np.minimum(weights, np.maximum.outer(weights[row], weights[row]))
    root, exit_distances = Cluster(np.arange(row_count), math.inf, None), np.empty(row_count)
    _shrink_cluster(root, weights, min_cluster_size, exit_distances)
    allow_single_cluster &= row_count >= min_cluster_size

    def select_clusters(cluster):
        descendants = [chosen for child in cluster.children for chosen in select_clusters(child)]
        if cluster is root and not allow_single_cluster:
            return descendants
        if cluster_selection_method == "leaf":
            return descendants or [cluster]
        size = (exit_distances <= root.death).sum() if cluster is root else len(cluster.rows)
        is_unstable = sum(chosen.stability for chosen in descendants) > cluster.stability * (
            1 + 1e-9
        )
        return descendants if is_unstable or size > (max_cluster_size or size) else [cluster]

    def apply_epsilon(cluster):
        while cluster.birth < cluster_selection_epsilon and (
            cluster.parent is not root or allow_single_cluster
        ):
            cluster = cluster.parent
        return cluster

    labels, probabilities = np.full(row_count, -1), np.zeros(row_count)
    selected = sorted(set(map(apply_epsilon, select_clusters(root))), key=lambda c: c.rows.min())
    for label, cluster in enumerate(selected):
        rows = cluster.rows
        if cluster is root:
            rows = rows[exit_distances <= (cluster_selection_epsilon or root.death)]
        labels[rows] = label
        for row in rows:
            distance = exit_distances[row]
            probabilities[row] = 1 if distance <= cluster.death else cluster.death / distance
    return HdbscanResult(labels, probabilities)


def _shrink_cluster(cluster, weights, min_cluster_size, exit_distances):
    """Remove the heaviest edges, all of one weight together, until `cluster` splits or ends."""
    rows = cluster.rows
    for level in np.unique(weights[np.ix_(rows, rows)])[::-1].tolist():
        if level >= cluster.birth and cluster.parent is not None:
            continue
        components = connected_components(weights[np.ix_(rows, rows)] < level)[1]
        large_components = np.flatnonzero(np.bincount(components) >= min_cluster_size)
        is_leaving = ~np.isin(components, large_components)
        exit_distances[rows[is_leaving]] = level
        has_ended = len(large_components) != 1
        if count := len(rows) if has_ended else int(is_leaving.sum()):
            cluster.stability += count * ((1 / level if level else math.inf) - 1 / cluster.birth)
        if has_ended:
            cluster.death = level
            for component in large_components:
                cluster.children.append(Cluster(rows[components == component], level, cluster))
                _shrink_cluster(cluster.children[-1], weights, min_cluster_size, exit_distances)
            return
        rows = rows[~is_leaving]
