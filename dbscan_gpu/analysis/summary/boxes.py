"""The area and the minimum-area box of many convex polygons, by rotating calipers.

Toussaint, "Solving geometric problems with the rotating calipers", 1983. Shapely's
`oriented_envelope` leaves ties to rounding, and a triangle or a regular polygon always has some.
"""

from typing import NamedTuple

import numpy as np

from dbscan_gpu.analysis.summary.segments import Segments
from dbscan_gpu_kernels.contract import Array

# Areas and sides that differ by this fraction are equal, and a yaw this near to pi is zero.
TIE_TOLERANCE = 1e-9


class Boxes(NamedTuple):
    lengths: Array
    widths: Array
    # The direction of the length, in [0, pi).
    yaws: Array
    # (n, 2)
    centres: Array


def compute_areas(segments: Segments, vertices: Array) -> Array:
    """The area of each polygon, whose (n, 2) `vertices` are anticlockwise."""
    x, y = (vertices - segments.broadcast_to_rows(vertices[segments.starts])).T
    next_indices = segments.compute_next_indices()
    return abs(np.add.reduceat(x * y[next_indices] - y * x[next_indices], segments.starts)) / 2


def compute_boxes(segments: Segments, vertices: Array) -> Boxes:
    """Each polygon's box of minimum area; among equal ones, that with the lowest yaw."""
    points = vertices[:, 0] + 1j * vertices[:, 1]
    next_indices = segments.compute_next_indices()
    edges = points[next_indices] - points
    edges[edges == 0] = 1  # a single point
    directions = edges / abs(edges)

    # The box has a side along an edge. In each edge's frame, the polygon is above the real axis.
    front, top, back = (
        (points[indices] - points) * directions.conj()
        for indices in _find_extreme_vertices(segments, directions, next_indices)
    )
    along = front.real - back.real
    across = np.maximum(top.imag, 0) * segments.broadcast_to_rows(segments.sizes > 2)
    lengths, widths = np.maximum(along, across), np.minimum(along, across)
    edge_yaws, normal_yaws = _compute_yaws(directions), _compute_yaws(1j * directions)
    is_square = widths >= lengths * (1 - TIE_TOLERANCE)
    yaws = np.where(along > across, edge_yaws, normal_yaws)
    yaws[is_square] = np.minimum(edge_yaws, normal_yaws)[is_square]

    # Relative to one side, so that the product neither overflows nor underflows.
    scales = segments.broadcast_minima(lengths)
    areas = lengths / np.where(scales > 0, scales, 1) * widths
    is_minimal = areas <= segments.broadcast_minima(areas) * (1 + TIE_TOLERANCE)
    best = segments.find_first_minima(np.where(is_minimal, yaws, np.inf))
    centres = (points + directions * (front.real + back.real + 1j * across) / 2)[best]
    return Boxes(lengths[best], widths[best], yaws[best], np.c_[centres.real, centres.imag])


def _find_extreme_vertices(
    segments: Segments, directions: Array, next_indices: Array
) -> list[Array]:
    """For each edge, the vertices at which the boundary has turned by 90, 180 and 270 degrees."""
    turns = abs(np.angle(directions[next_indices] * directions.conj()))
    # One ascending sequence for all the polygons, so that one binary search serves them all.
    angles = np.append(0, turns.cumsum())[:-1]
    first_indices, last_indices = map(
        segments.broadcast_to_rows, (segments.starts, segments.last_indices)
    )
    extremes = []
    for quarter_turns in (1, 2, 3):
        targets = angles + quarter_turns * np.pi / 2
        targets -= 2 * np.pi * (targets > angles[last_indices])
        extremes.append(np.clip(np.searchsorted(angles, targets), first_indices, last_indices))
    return extremes


def _compute_yaws(directions: Array) -> Array:
    yaws = np.angle(directions) % np.pi
    return np.where(yaws > np.pi - TIE_TOLERANCE, 0.0, yaws)
