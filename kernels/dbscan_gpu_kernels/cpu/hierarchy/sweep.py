"""DBSCAN's cluster statistics at many values of eps, from one spanning tree.

The clusters' cores at eps are the components of the edges up to eps. A point that is not core has
fewer than `min_samples` neighbours, so its list of nearest neighbours holds them all.
A *step* is an index into the ascending values of eps; their count stands for "never".
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import Neighbours, WeightedEdges
from dbscan_gpu_kernels.cpu.hierarchy.condensation import find_edge_roots, find_set_root
from dbscan_gpu_kernels.cpu.jit import inline, kernel, to_int64

# A row of the forest of every step, in which a root is the lowest core row of its cluster. The row
# is core from `core_step` on, and has `parent` from `link_step` on. One record is one cache miss.
NODE_DTYPE = np.dtype([("core_step", "i4"), ("link_step", "i4"), ("parent", "i4")])


class _SizeChanges(NamedTuple):
    """Changes to the sizes of clusters. Each applies to a root, before the merges of its step."""

    steps: NDArray[np.int32]
    roots: NDArray[np.int32]
    amounts: NDArray[np.int32]


def sweep_spanning_tree(
    edges: WeightedEdges,
    core_distances: NDArray[np.float64],
    query_rows: NDArray[np.intp],
    neighbours: Neighbours,
    eps_values: NDArray[np.float64],
) -> NDArray[np.int64]:
    """The cluster count, noise count and largest size at each of the ascending `eps_values`.

    `neighbours` are the `min_samples - 1` nearest to each of `query_rows`, which must include
    every row that is a border point at some eps.
    """
    row_count, step_count = len(core_distances), len(eps_values)
    core_steps = eps_values.searchsorted(core_distances).astype(np.int32)
    core_counts = _count_up_to_step(core_steps, step_count)
    edge_counts = edges.weights.searchsorted(eps_values, "right")
    nodes, merged_roots = np.empty(row_count, NODE_DTYPE), np.empty(edge_counts[-1], np.int32)
    nodes["core_step"], nodes["link_step"] = core_steps, step_count
    _link_roots(edges, edge_counts, np.full(row_count, -1, np.int32), nodes, merged_roots)

    # Each row's first cluster: its own when it becomes core, unless it is a border point before.
    entries = _SizeChanges(
        core_steps, np.arange(row_count, dtype=np.int32), np.ones(row_count, np.int32)
    )
    changes, query = [entries], 0
    scratch = np.empty((2, neighbours.rows.shape[1]), np.int32)
    while query < len(query_rows):
        moves = _SizeChanges(*np.empty((3, row_count // 8 + 2 * step_count), np.int32))
        query, count = _trace_borders(
            nodes, query_rows, neighbours, eps_values, query, scratch, entries, moves
        )
        changes.append(_SizeChanges(*(column[:count] for column in moves)))
    all_changes = _SizeChanges(*map(np.concatenate, zip(*changes, strict=True)))
    max_sizes = _compute_max_sizes(nodes, merged_roots, edge_counts, all_changes)
    noise_counts = row_count - _count_up_to_step(entries.steps, step_count)
    return np.stack([core_counts - edge_counts, noise_counts, max_sizes], axis=1)


def _count_up_to_step(steps: NDArray[np.int32], step_count: int) -> NDArray[np.int64]:
    return np.cumsum(np.bincount(steps, minlength=step_count)[:step_count])


def _compute_max_sizes(
    nodes: NDArray[np.void],
    merged_roots: NDArray[np.int32],
    edge_counts: NDArray[np.intp],
    changes: _SizeChanges,
) -> NDArray[np.int64]:
    step_count = len(edge_counts)
    order = np.argsort(changes.steps.astype(np.min_scalar_type(step_count)), kind="stable")
    change_bounds = pairwise([0, *_count_up_to_step(changes.steps, step_count)])
    sizes, max_sizes = np.zeros(len(nodes), np.int32), np.empty(step_count, np.int64)
    bounds = zip(change_bounds, pairwise([0, *edge_counts]), strict=True)
    for step, (change_range, edge_range) in enumerate(bounds):
        indices, roots = order[slice(*change_range)], merged_roots[slice(*edge_range)]
        np.add.at(sizes, changes.roots[indices], changes.amounts[indices])
        np.add.at(sizes, nodes["parent"][roots], sizes[roots])
        sizes[roots] = 0
        max_sizes[step] = sizes.max()
    return max_sizes


@kernel
def _link_roots(
    edges: WeightedEdges,
    edge_counts: NDArray[np.intp],
    links: NDArray[np.int32],
    nodes: NDArray[np.void],
    merged_roots: NDArray[np.int32],
) -> None:
    """Link `nodes`, and set in `merged_roots` the root that each edge removes."""
    start = 0
    for step in range(len(edge_counts)):
        for edge in range(start, edge_counts[step]):
            root, other_root = find_edge_roots(links, edges.first_rows, edges.second_rows, edge)
            merged_roots[edge] = max(root, other_root)
            links[max(root, other_root)] = min(root, other_root)
        # Linking to the final root of the step bounds the depth by the step count.
        for edge in range(start, edge_counts[step]):
            row = to_int64(merged_roots[edge])
            nodes[row]["parent"], nodes[row]["link_step"] = find_set_root(links, row), step
        start = edge_counts[step]


@inline
def _find_root_at_step(nodes: NDArray[np.void], row: int, step: int) -> int:
    while nodes[row]["link_step"] <= step:
        row = to_int64(nodes[row]["parent"])
    return row


@kernel
def _trace_borders(
    nodes: NDArray[np.void],
    query_rows: NDArray[np.intp],
    neighbours: Neighbours,
    eps_values: NDArray[np.float64],
    first_query: int,
    scratch: NDArray[np.int32],
    entries: _SizeChanges,
    moves: _SizeChanges,
) -> tuple[int, int]:
    """Record where each border point enters, and its moves to a cluster with a lower root.

    Stop when `moves` may overflow. Return the next query, and the count of `moves`. Becoming core
    is no move, since that merges all the adjacent clusters.
    """
    move_count, rows, steps = 0, scratch[0], scratch[1]
    for query in range(first_query, len(query_rows)):
        if move_count + 2 * len(eps_values) > len(moves.steps):
            return query, move_count
        row = query_rows[query]
        core_step = to_int64(nodes[row]["core_step"])

        # The neighbours that are core and within eps before `core_step`, and from which step.
        count, distance_step, step, root = 0, 0, core_step, 0
        for rank in range(len(rows)):
            neighbour = to_int64(neighbours.rows[query, rank])
            first_step = max(to_int64(nodes[neighbour]["core_step"]), distance_step)
            distance = neighbours.distances[query, rank]
            while first_step < core_step and eps_values[first_step] < distance:
                first_step = distance_step = first_step + 1
            if first_step < core_step:
                rows[count], steps[count] = neighbour, first_step
                count += 1
                if first_step < step:
                    step, root = first_step, neighbour
        if count == 0:
            continue
        root = _find_root_at_step(nodes, root, step)
        entries.steps[row], entries.roots[row] = step, root

        # Most neighbours are by then in the first one's cluster, and offer no other.
        rival_count = 0
        for index in range(count):
            first_step = to_int64(steps[index])
            rival = _find_root_at_step(nodes, to_int64(rows[index]), first_step)
            if rival != _find_root_at_step(nodes, root, first_step):
                rows[rival_count], steps[rival_count] = rival, first_step
                rival_count += 1
        if rival_count == 0:
            continue
        rows[rival_count], steps[rival_count] = root, step

        while step < core_step:
            best_root = root = _find_root_at_step(nodes, root, step)
            next_step = core_step
            for index in range(rival_count + 1):
                if steps[index] > step:
                    next_step = min(next_step, to_int64(steps[index]))
                    continue
                rival = _find_root_at_step(nodes, to_int64(rows[index]), step)
                rows[index], best_root = rival, min(best_root, rival)
                next_step = min(next_step, to_int64(nodes[rival]["link_step"]))
            if best_root != root:
                moves.steps[move_count] = moves.steps[move_count + 1] = step
                moves.roots[move_count], moves.amounts[move_count] = root, -1
                moves.roots[move_count + 1], moves.amounts[move_count + 1] = best_root, 1
                move_count += 2
            step, root = next_step, best_root
    return len(query_rows), move_count
