"""Cut a spanning tree at given distances."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import NOISE
from dbscan_gpu_kernels.cpu.hierarchy.condensation import find_edge_roots, find_set_root
from dbscan_gpu_kernels.cpu.jit import kernel


class Forest(NamedTuple):
    """The components of the edges merged so far."""

    # A union-find forest over the rows. A root holds minus its component's size.
    links: NDArray[np.int32]
    # For a root, the lowest row of its component.
    lowest_rows: NDArray[np.int32]


def create_forest(row_count: int) -> Forest:
    """A forest with each row in a component of its own."""
    return Forest(np.full(row_count, -1, np.int32), np.arange(row_count, dtype=np.int32))


@kernel
def merge_edges(
    forest: Forest, first_rows: NDArray[np.int32], second_rows: NDArray[np.int32]
) -> None:
    """Add edges to `forest`."""
    links, lowest_rows = forest
    for edge in range(len(first_rows)):
        larger, smaller = find_edge_roots(links, first_rows, second_rows, edge)
        if links[larger] > links[smaller]:
            larger, smaller = smaller, larger
        links[larger] += links[smaller]
        links[smaller] = larger
        lowest_rows[larger] = min(lowest_rows[larger], lowest_rows[smaller])


def label_components(forest: Forest, min_size: int) -> NDArray[np.int64]:
    """Number the components by their lowest row. Those of under `min_size` rows are NOISE."""
    labels = np.empty(len(forest.links), np.int64)
    _label_components(forest, min(min_size, len(labels) + 1), labels)
    return labels


@kernel
def _label_components(forest: Forest, min_size: int, labels: NDArray[np.int64]) -> None:
    label_count = 0
    for row in range(len(labels)):
        root = find_set_root(forest.links, row)
        if -forest.links[root] < min_size:
            labels[row] = NOISE
        elif forest.lowest_rows[root] < row:
            labels[row] = labels[forest.lowest_rows[root]]
        else:
            labels[row] = label_count
            label_count += 1
