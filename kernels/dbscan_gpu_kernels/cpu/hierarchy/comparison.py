"""Compare the components at each cut of a spanning tree with reference clusters.

The measures are BCubed's: Bagga and Baldwin, "Entity-Based Cross-Document Coreferencing Using the
Vector Space Model", COLING 1998. A row is not counted as its own companion.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import NOISE, WeightedEdges
from dbscan_gpu_kernels.cpu.hierarchy.condensation import find_edge_roots
from dbscan_gpu_kernels.cpu.jit import kernel, to_int64


class CutStatistics(NamedTuple):
    """One value for each cut. Only components of two or more rows count."""

    clustered_counts: NDArray[np.float64]
    max_sizes: NDArray[np.float64]
    # The sum of the components' squared sizes.
    pair_counts: NDArray[np.float64]
    # The mean fraction of a row's component that is in its reference cluster, and the reverse.
    precisions: NDArray[np.float64]
    recalls: NDArray[np.float64]


# At a root: the label and count of the component's labelled rows, and its ordered pairs of rows
# with equal labels. One record is one cache miss.
COMPONENT_DTYPE = np.dtype([("label", "i4"), ("labelled_count", "i4"), ("shared_pairs", "f8")])


def compare_cuts(
    edges: WeightedEdges, edge_counts: NDArray[np.intp], labels: NDArray[np.int64]
) -> CutStatistics:
    """The statistics after each of the ascending `edge_counts`.

    The rows of each cluster in `labels` must be connected before they meet another cluster's.
    """
    components = np.zeros(len(labels), COMPONENT_DTYPE)
    components["label"], components["labelled_count"] = labels, labels != NOISE
    sizes = np.bincount(labels - NOISE)[1:]
    recall_weights = 1 / (np.maximum(sizes - 1, 1) * max(sizes.sum(), 1))
    statistics = CutStatistics(*np.empty((5, len(edge_counts))))
    links = np.full(len(labels), -1, np.int32)
    _compare_cuts(edges, edge_counts, recall_weights, links, components, statistics)
    return statistics


@kernel
def _compare_cuts(
    edges: WeightedEdges,
    edge_counts: NDArray[np.intp],
    recall_weights: NDArray[np.float64],
    links: NDArray[np.int32],
    components: NDArray[np.void],
    statistics: CutStatistics,
) -> None:
    clustered_count = max_size = pair_count = merged_count = 0
    precision_sum = recall = 0.0
    for cut in range(len(edge_counts)):
        for edge in range(merged_count, edge_counts[cut]):
            root, other_root = find_edge_roots(links, edges.first_rows, edges.second_rows, edge)
            if links[root] > links[other_root]:
                root, other_root = other_root, root
            size, other_size = -to_int64(links[root]), -to_int64(links[other_root])
            merged, other = components[root], components[other_root]

            precision_sum -= merged["shared_pairs"] / max(size - 1, 1)
            precision_sum -= other["shared_pairs"] / max(other_size - 1, 1)
            merged["shared_pairs"] += other["shared_pairs"]
            if merged["label"] == other["label"] and merged["label"] != NOISE:
                new_pairs = 2.0 * merged["labelled_count"] * other["labelled_count"]
                merged["shared_pairs"] += new_pairs
                recall += new_pairs * recall_weights[merged["label"]]
            precision_sum += merged["shared_pairs"] / (size + other_size - 1)
            merged["label"] = max(merged["label"], other["label"])
            merged["labelled_count"] += other["labelled_count"]

            links[root], links[other_root] = -(size + other_size), root
            clustered_count += (size == 1) + (other_size == 1)
            pair_count += 2 * size * other_size + (size == 1) + (other_size == 1)
            max_size = max(max_size, size + other_size)
        merged_count = edge_counts[cut]
        statistics.clustered_counts[cut], statistics.max_sizes[cut] = clustered_count, max_size
        statistics.pair_counts[cut], statistics.recalls[cut] = pair_count, recall
        statistics.precisions[cut] = precision_sum / max(clustered_count, 1)
