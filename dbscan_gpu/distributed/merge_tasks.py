"""The tasks that merge clusters across partition boundaries and number them.

A cluster's ID is its minimum core row. Each partition computes *provisional* IDs from its own
points; merging gives the *global* IDs, and a cluster's label is the rank of its global ID.

There can be as many clusters as points, so each task handles one range of rows. Only `merge_ids`
receives every range, and only the clusters that cross a boundary.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dbscan_gpu.clustering.fitting import RemovedCounts, apply_size_limits
from dbscan_gpu.distributed.shuffle import ShuffleBuffer, concatenate_columns, split_by_key_range
from dbscan_gpu.parameters import Settings
from dbscan_gpu_kernels.contract import NOISE


class ClusterIdMap(NamedTuple):
    """The global ID of each of the ascending `provisional_ids`. Any other ID is already global."""

    provisional_ids: NDArray[Any]
    global_ids: NDArray[Any]

    def resolve_ids(self, ids: NDArray[Any]) -> NDArray[Any]:
        if len(self.provisional_ids) == 0:
            return ids
        indices = np.searchsorted(self.provisional_ids[:-1], ids)
        return np.where(self.provisional_ids[indices] == ids, self.global_ids[indices], ids)


class ClusterCounts(NamedTuple):
    """The clusters whose global IDs are in one range of rows."""

    # Of the clusters within the size limits.
    sizes: NDArray[np.int64]
    # For each label request: the partition that sent it, and the index into `sizes` or NOISE.
    requester_partitions: NDArray[np.int32]
    ranks: NDArray[np.int64]
    removed_counts: RemovedCounts


def find_equivalent_ids(boundary_cores: Sequence[ShuffleBuffer]) -> NDArray[Any]:
    """(2, n): the distinct pairs of provisional IDs that two partitions gave one core point."""
    rows, ids = concatenate_columns(boundary_cores, 2)
    order = np.argsort(rows, kind="stable")
    rows, ids = rows[order], ids[order]
    conflicts = np.flatnonzero((rows[:-1] == rows[1:]) & (ids[:-1] != ids[1:]))
    unique_ids, codes = np.unique([ids[conflicts], ids[conflicts + 1]], return_inverse=True)
    pair_codes = np.unique(codes[0] * len(unique_ids) + codes[1])
    return np.stack([unique_ids[side] for side in np.divmod(pair_codes, len(unique_ids))])


def merge_ids(equivalent_pairs: Sequence[NDArray[Any]]) -> ClusterIdMap:
    """Map each ID to the minimum ID of its connected component under `equivalent_pairs`."""
    ids, codes = np.unique(np.concatenate(equivalent_pairs, axis=1), return_inverse=True)
    if len(ids) == 0:
        return ClusterIdMap(ids, ids)
    adjacency = coo_array((np.ones(codes.shape[1], bool), tuple(codes)), shape=(len(ids),) * 2)
    components = connected_components(adjacency, directed=False)[1]
    first_indices = np.unique(components, return_index=True)[1]
    return ClusterIdMap(ids, ids[first_indices[components]])


def sum_cluster_sizes(requests: Sequence[ShuffleBuffer], settings: Settings) -> ClusterCounts:
    """Sum each cluster's size over the partitions, and rank those within the size limits."""
    global_ids, partial_sizes, requester_partitions = concatenate_columns(requests, 3)
    cluster_indices = np.unique(global_ids, return_inverse=True)[1]
    sizes = np.bincount(cluster_indices, partial_sizes).astype(np.int64)
    is_kept, removed_counts = apply_size_limits(sizes, settings)
    ranks = np.where(is_kept, is_kept.cumsum() - 1, NOISE)
    return ClusterCounts(
        sizes[is_kept], requester_partitions, ranks[cluster_indices], removed_counts
    )


def count_kept_clusters(counts: ClusterCounts) -> int:
    return len(counts.sizes)


def build_label_responses(
    counts: ClusterCounts, kept_counts: Sequence[int], range_index: int, partition_count: int
) -> ShuffleBuffer:
    """The labels that each partition requested. `kept_counts` has every range's cluster count."""
    labels = np.where(counts.ranks == NOISE, NOISE, counts.ranks + sum(kept_counts[:range_index]))
    return split_by_key_range(np.arange(partition_count + 1), counts.requester_partitions, labels)
