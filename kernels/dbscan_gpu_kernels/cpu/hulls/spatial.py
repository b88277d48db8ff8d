"""Quickhull in space. Faces are triangles, anticlockwise from outside, and may be coplanar."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.hulls.predicates import (
    LIMB_BITS,
    GridPoints,
    Indices,
    compute_determinant_2x2,
    compute_determinant_3x3,
    find_extreme_rows,
)
from dbscan_gpu_kernels.cpu.jit import inline, kernel

# A float64 determinant errs by under 2**-50 times the sum of its six terms' magnitudes (Shewchuk,
# "Adaptive precision floating-point arithmetic and fast robust geometric predicates", 1997).
MAX_HEIGHT_ERROR = 6 * 2.0 ** (3 * LIMB_BITS - 50)

NONE = -1


class Mesh(NamedTuple):
    """The working memory for one hull. Arrays are indexed by face, unless noted."""

    # (face_count, 3): rows, or NONE first in a deleted face.
    corners: Indices
    # (face_count, 3): the face across the edge from each corner to the next.
    neighbours: Indices
    # (face_count, 3)
    normals: NDArray[np.float64]
    # The first of the linked list of rows above a face is the highest.
    apexes: Indices
    apex_heights: NDArray[np.float64]
    # A stack.
    deleted_faces: Indices
    # By row: the next row of its list.
    next_rows: Indices
    # By row, for the horizon's edge that starts there: its end, and the face that stays beside it.
    horizon_ends: Indices
    horizon_faces: Indices


def compute_spatial_hulls(
    points: GridPoints, bounds: Indices
) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """A mask of each segment's hull vertices, and its volume. A flat segment has neither.

    `points` has shape (n, 3), and segment i is its rows from `bounds[i]` to `bounds[i + 1]`.
    The mask may include other points on the hull's surface.
    """
    max_face_count = 2 * np.diff(bounds).max(initial=0)
    mesh = Mesh(
        np.empty((max_face_count, 3), np.int64),
        np.empty((max_face_count, 3), np.int64),
        np.empty((max_face_count, 3)),
        np.empty(max_face_count, np.int64),
        np.empty(max_face_count),
        np.empty(max_face_count, np.int64),
        *np.empty((3, len(points)), np.int64),
    )
    is_vertex, volumes = np.zeros(len(points), bool), np.zeros(len(bounds) - 1)
    _measure_hulls(np.ascontiguousarray(points), bounds, mesh, is_vertex, volumes)
    return is_vertex, volumes


@kernel
def _measure_hulls(
    points: GridPoints,
    bounds: Indices,
    mesh: Mesh,
    is_vertex: NDArray[np.bool_],
    volumes: NDArray[np.float64],
) -> None:
    corners = mesh.corners
    for segment in range(len(volumes)):
        start = bounds[segment]
        for face in range(_build_hull(points, start, bounds[segment + 1], mesh)):
            a, b, c = corners[face, 0], corners[face, 1], corners[face, 2]
            if a != NONE:
                is_vertex[a] = is_vertex[b] = is_vertex[c] = True
                # No point is above a face, so no term cancels another.
                volumes[segment] -= _compute_exact_height(points, a, b, c, start) / 6


@inline
def _build_hull(points: GridPoints, start: int, stop: int, mesh: Mesh) -> int:
    """Build the hull of a segment, and return the number of faces, deleted ones included."""
    a, b = find_extreme_rows(points, start, stop)
    c = _find_farthest_from_line(points, start, stop, a, b)
    d, height = a, 0.0
    for row in range(start, stop):
        row_height = _compute_exact_height(points, a, b, c, row)
        if abs(row_height) > abs(height):
            d, height = row, row_height
    if height == 0:
        return 0
    if height > 0:
        b, c = c, b
    _create_tetrahedron(points, mesh, a, b, c, d)
    for row in range(start, stop):
        for face in range(4):
            if _assign_row(points, mesh, face, row):
                break

    # Cycling through the faces refines the hull evenly, so that rows change their list rarely.
    face, face_count, deleted_count, idle_count = 0, 4, 0, 0
    while idle_count < face_count:
        idle_count += 1
        if mesh.apexes[face] != NONE:
            face_count, deleted_count = _add_apex(points, mesh, face, face_count, deleted_count)
            idle_count = 0
        face = face + 1 if face + 1 < face_count else 0
    return face_count


@inline
def _find_farthest_from_line(points: GridPoints, start: int, stop: int, a: int, b: int) -> int:
    farthest, max_area = a, 0.0
    ux, uy, uz = _subtract_points(points, b, a)
    for row in range(start, stop):
        vx, vy, vz = _subtract_points(points, row, a)
        area = (
            abs(compute_determinant_2x2(ux, uy, vx, vy))
            + abs(compute_determinant_2x2(uy, uz, vy, vz))
            + abs(compute_determinant_2x2(uz, ux, vz, vx))
        )
        if area > max_area:
            farthest, max_area = row, area
    return farthest


@inline
def _create_tetrahedron(points: GridPoints, mesh: Mesh, a: int, b: int, c: int, d: int) -> None:
    """Faces 0 to 3, for a row `d` below the face of `a`, `b` and `c`."""
    neighbours = mesh.neighbours
    _create_face(points, mesh, 0, a, b, c)
    for face in range(1, 4):
        _create_face(points, mesh, face, b, a, d)
        neighbours[0, face - 1], neighbours[face, 0] = face, 0
        neighbours[face, 1], neighbours[face, 2] = (face + 1) % 3 + 1, face % 3 + 1
        a, b, c = b, c, a


@inline
def _add_apex(
    points: GridPoints, mesh: Mesh, face: int, face_count: int, deleted_count: int
) -> tuple[int, int]:
    """Replace the faces below the apex of `face` by a cone, and return the new counts."""
    corners, neighbours, apex = mesh.corners, mesh.neighbours, mesh.apexes[face]
    deleted_count, horizon_start, orphan = _delete_visible_faces(points, mesh, face, deleted_count)

    tail, first_face, last_face = horizon_start, NONE, NONE
    while last_face == NONE or tail != horizon_start:
        if deleted_count > 0:
            deleted_count -= 1
            face = mesh.deleted_faces[deleted_count]
        else:
            face, face_count = face_count, face_count + 1
        head, outer_face = mesh.horizon_ends[tail], mesh.horizon_faces[tail]
        _create_face(points, mesh, face, tail, head, apex)
        for corner in range(3):
            if corners[outer_face, corner] == head:
                neighbours[outer_face, corner] = face
        neighbours[face, 0], neighbours[face, 2] = outer_face, last_face
        if last_face == NONE:
            first_face = face
        else:
            neighbours[last_face, 1] = face
        tail, last_face = head, face
    neighbours[last_face, 1], neighbours[first_face, 2] = first_face, last_face

    # A row of a deleted face is either above a face of the cone, or inside the hull.
    while orphan != NONE:
        row, orphan, last_face = orphan, mesh.next_rows[orphan], face
        while row != apex and not _assign_row(points, mesh, face, row):
            face = neighbours[face, 1]
            if face == last_face:
                break
    return face_count, deleted_count


@inline
def _delete_visible_faces(
    points: GridPoints, mesh: Mesh, face: int, deleted_count: int
) -> tuple[int, int, int]:
    """Delete the faces below the apex of `face`, breadth first, and record their horizon.

    Return the number of deleted faces, a row on the horizon, and the list of the faces' rows.
    """
    corners, apex = mesh.corners, mesh.apexes[face]
    # A negative height marks a face as visited.
    mesh.deleted_faces[deleted_count], mesh.apex_heights[face] = face, -1.0
    queue_end, horizon_start, orphan = deleted_count + 1, NONE, NONE
    while deleted_count < queue_end:
        face = mesh.deleted_faces[deleted_count]
        for corner in range(3):
            other_face, tail = mesh.neighbours[face, corner], corners[face, corner]
            if mesh.apex_heights[other_face] < 0:
                continue
            if _compute_height(points, mesh, other_face, apex) > 0:
                mesh.deleted_faces[queue_end], mesh.apex_heights[other_face] = other_face, -1.0
                queue_end += 1
            else:
                mesh.horizon_ends[tail] = corners[face, corner + 1 if corner < 2 else 0]
                mesh.horizon_faces[tail], horizon_start = other_face, tail
        row = mesh.apexes[face]
        while row != NONE:
            next_row = mesh.next_rows[row]
            mesh.next_rows[row], orphan, row = orphan, row, next_row
        corners[face, 0] = mesh.apexes[face] = NONE
        deleted_count += 1
    return deleted_count, horizon_start, orphan


@inline
def _create_face(points: GridPoints, mesh: Mesh, face: int, a: int, b: int, c: int) -> None:
    mesh.corners[face, 0], mesh.corners[face, 1], mesh.corners[face, 2] = a, b, c
    mesh.apexes[face], mesh.apex_heights[face] = NONE, 0.0
    ux, uy, uz = _subtract_points(points, b, a)
    vx, vy, vz = _subtract_points(points, c, a)
    mesh.normals[face, 0] = np.float64(uy) * vz - np.float64(uz) * vy
    mesh.normals[face, 1] = np.float64(uz) * vx - np.float64(ux) * vz
    mesh.normals[face, 2] = np.float64(ux) * vy - np.float64(uy) * vx


@inline
def _assign_row(points: GridPoints, mesh: Mesh, face: int, row: int) -> bool:
    """Add `row` to the list of `face`, if it is above that face."""
    height = _compute_height(points, mesh, face, row)
    if height <= 0:
        return False
    apex = mesh.apexes[face]
    if height > mesh.apex_heights[face]:
        mesh.next_rows[row], mesh.apexes[face], mesh.apex_heights[face] = apex, row, height
    else:
        mesh.next_rows[row], mesh.next_rows[apex] = mesh.next_rows[apex], row
    return True


@inline
def _compute_height(points: GridPoints, mesh: Mesh, face: int, row: int) -> float:
    """The height of `row` above `face`, times twice the face's area. The sign is exact."""
    a, normals = mesh.corners[face, 0], mesh.normals
    x, y, z = _subtract_points(points, row, a)
    height: float = normals[face, 0] * x + normals[face, 1] * y + normals[face, 2] * z
    if abs(height) > MAX_HEIGHT_ERROR:
        return height
    return _compute_exact_height(points, a, mesh.corners[face, 1], mesh.corners[face, 2], row)


@inline
def _compute_exact_height(points: GridPoints, a: int, b: int, c: int, row: int) -> float:
    ux, uy, uz = _subtract_points(points, b, a)
    vx, vy, vz = _subtract_points(points, c, a)
    x, y, z = _subtract_points(points, row, a)
    height: float = compute_determinant_3x3(ux, uy, uz, vx, vy, vz, x, y, z)
    return height


@inline
def _subtract_points(points: GridPoints, row: int, origin: int) -> tuple[int, int, int]:
    return (
        points[row, 0] - points[origin, 0],
        points[row, 1] - points[origin, 1],
        points[row, 2] - points[origin, 2],
    )
