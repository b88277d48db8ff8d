"""Quickhull in the plane."""

import numpy as np

from dbscan_gpu_kernels.cpu.hulls.predicates import (
    GridPoints,
    Indices,
    compute_determinant_2x2,
    find_extreme_rows,
    precedes_point,
)
from dbscan_gpu_kernels.cpu.jit import inline, kernel

# The columns of a pending edge: its two rows, and the range of `order` that is outside it.
TAIL, HEAD, START, STOP = range(4)


def find_planar_vertices(points: GridPoints, bounds: Indices) -> Indices:
    """The rows of each segment's hull vertices, anticlockwise; one or two if it has no area.

    `points` has shape (n, 2), and segment i is its rows from `bounds[i]` to `bounds[i + 1]`.
    """
    vertices = np.empty(len(points), np.int64)
    edges = np.empty((np.diff(bounds).max(initial=0), 4), np.int64)
    order = np.arange(len(points), dtype=np.int64)
    return vertices[: _trace_hulls(np.ascontiguousarray(points), bounds, order, edges, vertices)]


@kernel
def _trace_hulls(
    points: GridPoints, bounds: Indices, order: Indices, edges: Indices, vertices: Indices
) -> int:
    """Fill `vertices`, and return their count. `edges` is a stack."""
    vertex_count = 0
    for segment in range(len(bounds) - 1):
        start, stop = bounds[segment], bounds[segment + 1]
        # The first edge leads from a vertex back to itself.
        tail, apex = find_extreme_rows(points, start, stop)
        head, edge_count = tail, 0
        while True:
            if apex != tail:
                middle = _partition_rows(points, order, start, stop, tail, apex)
                edges[edge_count, TAIL], edges[edge_count, HEAD] = apex, head
                edges[edge_count, START] = middle
                edges[edge_count, STOP] = _partition_rows(points, order, middle, stop, apex, head)
                head, stop, edge_count = apex, middle, edge_count + 1
            else:
                vertices[vertex_count] = tail
                vertex_count += 1
                if edge_count == 0:
                    break
                edge_count -= 1
                tail, head = edges[edge_count, TAIL], edges[edge_count, HEAD]
                start, stop = edges[edge_count, START], edges[edge_count, STOP]
            apex = _find_apex(points, order, start, stop, tail, head)
    return vertex_count


@inline
def _compute_turn(points: GridPoints, tail: int, head: int, origin: int, row: int) -> float:
    """Negative if `row` is to the right of `origin`, looking from `tail` to `head`."""
    turn: float = compute_determinant_2x2(
        points[head, 0] - points[tail, 0],
        points[head, 1] - points[tail, 1],
        points[row, 0] - points[origin, 0],
        points[row, 1] - points[origin, 1],
    )
    return turn


@inline
def _partition_rows(
    points: GridPoints, order: Indices, start: int, stop: int, tail: int, head: int
) -> int:
    """Move the rows to the right of an edge to the front of the range, and return their end."""
    for index in range(start, stop):
        row = order[index]
        # Swapping regardless avoids an unpredictable branch.
        order[index], order[start] = order[start], row
        start += _compute_turn(points, tail, head, tail, row) < 0
    return start


@inline
def _find_apex(
    points: GridPoints, order: Indices, start: int, stop: int, tail: int, head: int
) -> int:
    """The row farthest to the right of an edge, or `tail` for an empty range.

    Ties are collinear, and only their extremes are vertices.
    """
    apex = tail
    for index in range(start, stop):
        turn = _compute_turn(points, tail, head, apex, order[index])
        if turn < 0 or (turn == 0 and precedes_point(points, order[index], apex)):
            apex = order[index]
    return apex
