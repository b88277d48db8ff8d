"""HDBSCAN's condensed tree, built bottom-up in one pass over the edges.

Campello, Moulavi and Sander, "Density-Based Clustering Based on Hierarchical Density Estimates",
PAKDD 2013. Edges are merged one at a time into a binary tree of *provisional* clusters. Those that
form and merge at one weight are then dissolved, as if edges of equal weight were merged together.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.jit import inline, kernel, to_int64
from dbscan_gpu_kernels.cpu.memory import prefetch

ROOT_CLUSTER = 0

# The rows of the edge this far ahead are prefetched, since edges visit rows in random order.
PREFETCH_DISTANCE = 16


class CondensedTree(NamedTuple):
    """Clusters in top-down order: `ROOT_CLUSTER` is first, and a parent precedes its children."""

    # By cluster. The root is its own parent.
    parents: NDArray[np.int32]
    # By cluster: it exists from its death distance up to, but excluding, its birth distance.
    birth_distances: NDArray[np.float64]
    death_distances: NDArray[np.float64]
    # By row: the smallest cluster that holds it, and the least distance at which it does.
    exit_clusters: NDArray[np.int32]
    exit_distances: NDArray[np.float64]


class _ProvisionalTree(NamedTuple):
    """Binary clusters in the order of their formation, so the root is last."""

    parents: NDArray[np.int32]
    # A union-find forest over the clusters: `parents`, with path compression.
    ancestors: NDArray[np.int32]
    formation_weights: NDArray[np.float64]
    # A union-find forest over the rows of components below `min_cluster_size`. A root holds
    # `-size`, or `-(min_cluster_size + cluster)` once its component has joined `cluster`.
    row_links: NDArray[np.int32]
    # For such a root, the weight at which it joined.
    join_weights: NDArray[np.float64]


def condense_tree(
    first_rows: NDArray[np.int32],
    second_rows: NDArray[np.int32],
    weights: NDArray[np.float64],
    min_cluster_size: int,
) -> CondensedTree:
    """Condense a spanning tree of at least one edge. The root exists even if it is too small."""
    row_count = len(weights) + 1
    min_cluster_size = min(min_cluster_size, row_count)
    capacity = 2 * (row_count // min_cluster_size)
    provisional = _ProvisionalTree(
        np.empty(capacity, np.int32),
        np.empty(capacity, np.int32),
        np.empty(capacity),
        np.full(row_count, -1, np.int32),
        np.empty(row_count),
    )
    provisional_count = _merge_edges(
        first_rows, second_rows, weights, min_cluster_size, provisional
    )
    tree = CondensedTree(
        np.empty(provisional_count, np.int32),
        np.empty(provisional_count),
        np.empty(provisional_count),
        np.empty(row_count, np.int32),
        np.empty(row_count),
    )
    child_counts, clusters = np.zeros((2, provisional_count), np.int32)
    cluster_count = _resolve_ties(provisional, child_counts, clusters, tree)
    _assign_exits(provisional, min_cluster_size, clusters, tree)
    return CondensedTree(
        tree.parents[:cluster_count],
        tree.birth_distances[:cluster_count],
        tree.death_distances[:cluster_count],
        tree.exit_clusters,
        tree.exit_distances,
    )


@inline
def find_set_root(links: NDArray[np.int32], item: int) -> int:
    """The root of `item` in a forest whose roots hold negative values, with path splitting."""
    parent = to_int64(links[item])
    while parent >= 0:
        grandparent = to_int64(links[parent])
        if grandparent >= 0:
            links[item] = grandparent
        item, parent = parent, grandparent
    return item


@inline
def find_edge_roots(
    links: NDArray[np.int32],
    first_rows: NDArray[np.int32],
    second_rows: NDArray[np.int32],
    edge: int,
) -> tuple[int, int]:
    """Return the roots of the two rows of `edge`, and prefetch those of a later edge."""
    next_edge = min(edge + PREFETCH_DISTANCE, len(first_rows) - 1)
    prefetch(links, first_rows[next_edge])
    prefetch(links, second_rows[next_edge])
    root = find_set_root(links, to_int64(first_rows[edge]))
    return root, find_set_root(links, to_int64(second_rows[edge]))


@kernel
def _merge_edges(
    first_rows: NDArray[np.int32],
    second_rows: NDArray[np.int32],
    weights: NDArray[np.float64],
    min_cluster_size: int,
    provisional: _ProvisionalTree,
) -> int:
    """Fill `provisional`, and return its cluster count."""
    parents, ancestors, formation_weights, row_links, join_weights = provisional
    cluster_count = 0
    for edge in range(len(weights)):
        larger, smaller = find_edge_roots(row_links, first_rows, second_rows, edge)
        if row_links[larger] > row_links[smaller]:
            larger, smaller = smaller, larger
        larger_code, smaller_code = -to_int64(row_links[larger]), -to_int64(row_links[smaller])

        if smaller_code >= min_cluster_size:
            for code in (larger_code, smaller_code):
                child = find_set_root(ancestors, code - min_cluster_size)
                parents[child] = ancestors[child] = cluster_count
        elif larger_code >= min_cluster_size:
            cluster = find_set_root(ancestors, larger_code - min_cluster_size)
            row_links[smaller] = -(min_cluster_size + cluster)
            join_weights[smaller] = weights[edge]
            continue
        else:
            row_links[smaller] = larger
            if larger_code + smaller_code < min_cluster_size:
                row_links[larger] = -(larger_code + smaller_code)
                continue
            row_links[larger] = -(min_cluster_size + cluster_count)
            join_weights[larger] = weights[edge]
        parents[cluster_count], ancestors[cluster_count] = cluster_count, -1
        formation_weights[cluster_count] = weights[edge]
        cluster_count += 1
    return cluster_count


@kernel
def _resolve_ties(
    provisional: _ProvisionalTree,
    child_counts: NDArray[np.int32],
    clusters: NDArray[np.int32],
    tree: CondensedTree,
) -> int:
    """Fill the clusters of `tree`, map provisional ones to them in `clusters`, and count them."""
    parents, formation_weights = provisional.parents, provisional.formation_weights
    root = len(clusters) - 1
    for node in range(root):
        parent = parents[node]
        is_dissolved = formation_weights[node] == formation_weights[parent]
        child_counts[parent] += child_counts[node] if is_dissolved else 1

    clusters[root] = tree.parents[ROOT_CLUSTER] = ROOT_CLUSTER
    tree.birth_distances[ROOT_CLUSTER] = np.inf
    tree.death_distances[ROOT_CLUSTER] = formation_weights[root]
    cluster_count = 1
    for node in range(root - 1, -1, -1):
        parent = parents[node]
        clusters[node] = clusters[parent]
        if formation_weights[node] == formation_weights[parent]:
            child_counts[node] = child_counts[parent]
        elif child_counts[parent] > 1:
            tree.parents[cluster_count] = clusters[parent]
            tree.birth_distances[cluster_count] = formation_weights[parent]
            clusters[node] = cluster_count
            cluster_count += 1
        tree.death_distances[clusters[node]] = formation_weights[node]
    return cluster_count


@kernel
def _assign_exits(
    provisional: _ProvisionalTree,
    min_cluster_size: int,
    clusters: NDArray[np.int32],
    tree: CondensedTree,
) -> None:
    row_links = provisional.row_links
    for row in range(len(row_links)):
        root = find_set_root(row_links, row)
        cluster = clusters[-row_links[root] - min_cluster_size]
        distance = provisional.join_weights[root]
        # A row that joined at the weight of a split was in none of the children.
        is_in_parent = distance == tree.birth_distances[cluster]
        tree.exit_clusters[row] = tree.parents[cluster] if is_in_parent else cluster
        tree.exit_distances[row] = distance
