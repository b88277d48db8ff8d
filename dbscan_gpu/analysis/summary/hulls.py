"""Convex hulls of many clusters, whose coordinates are rounded to a grid for the exact kernels."""

import sys
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from dbscan_gpu.analysis.summary.segments import Segments, concatenate_by_cluster
from dbscan_gpu_kernels.contract import Array
from dbscan_gpu_kernels.cpu import GRID_BITS, compute_spatial_hulls, find_planar_vertices


class Footprints(NamedTuple):
    """The vertices of each cluster's 2-D hull, anticlockwise; only one or two if it has no area."""

    # Ascending indices into the table.
    clusters: Array
    # (n, 2), from the cluster's origin.
    offsets: Array
    # (n, 2), as in the input, so that an outline passes exactly through its members.
    coordinates: Array


class Solids(NamedTuple):
    """The vertices of each cluster's 3-D hull."""

    clusters: Array
    offsets: Array
    # The volume of each vertex's hull.
    volumes: Array


def compute_footprints(clusters: Array, offsets: Array, coordinates: Array) -> Footprints:
    """The hulls of 2-D `offsets`, which are sorted by `clusters`."""
    segments = Segments.from_keys(clusters)
    grid_points, exponents = _round_to_grid(segments, offsets)
    vertices = find_planar_vertices(grid_points, segments.bounds)
    # Only the rounded vertices are certain to form a convex polygon.
    row_exponents = segments.broadcast_to_rows(exponents).take(vertices, axis=0)
    vertex_offsets = np.ldexp(grid_points.take(vertices, axis=0), row_exponents)
    return Footprints(clusters[vertices], vertex_offsets, coordinates.take(vertices, axis=0))


def merge_footprints(parts: Sequence[Footprints]) -> Footprints:
    return _merge_hulls(parts, lambda shared: compute_footprints(*shared))


def compute_solids(clusters: Array, offsets: Array) -> tuple[Solids, Array]:
    """The hulls of 3-D `offsets`, which are sorted by `clusters`; and the vertices' indices."""
    segments = Segments.from_keys(clusters)
    grid_points, exponents = _round_to_grid(segments, offsets)
    is_vertex, volumes = compute_spatial_hulls(grid_points, segments.bounds)

    # A flat cluster keeps its vertices too. At least one projection shows them all.
    flat_rows = np.flatnonzero(segments.broadcast_to_rows(volumes == 0))
    flat_points, flat_bounds = (
        grid_points[flat_rows],
        Segments.from_keys(clusters[flat_rows]).bounds,
    )
    for axes in combinations(range(3), 2):
        is_vertex[flat_rows[find_planar_vertices(flat_points[:, axes], flat_bounds)]] = True

    vertices = np.flatnonzero(is_vertex)
    volumes = segments.broadcast_to_rows(np.ldexp(volumes, exponents.sum(axis=1)))
    return Solids(clusters[vertices], offsets[vertices], volumes[vertices]), vertices


def merge_solids(parts: Sequence[Solids]) -> Solids:
    return _merge_hulls(parts, lambda shared: compute_solids(shared.clusters, shared.offsets)[0])


def _merge_hulls[Hulls: (Footprints, Solids)](
    parts: Sequence[Hulls], recompute: Callable[[Hulls], Hulls]
) -> Hulls:
    """Concatenate `parts`, and `recompute` the hulls of the clusters that are in several."""
    clusters = [part.clusters[Segments.from_keys(part.clusters).starts] for part in parts]
    distinct, counts = np.unique_counts(np.concatenate(clusters))
    hulls = concatenate_by_cluster(parts)
    is_shared = np.isin(hulls.clusters, distinct[counts > 1])
    shared_rows = np.flatnonzero(is_shared)
    merged = recompute(type(hulls)(*(field.take(shared_rows, axis=0) for field in hulls)))
    # A merged hull has no more vertices than its parts, so it overwrites their first rows.
    segments = Segments.from_keys(merged.clusters)
    shifts = hulls.clusters.searchsorted(merged.clusters[segments.starts]) - segments.starts
    merged_rows = np.arange(len(merged.clusters)) + segments.broadcast_to_rows(shifts)
    is_kept = ~is_shared
    is_kept[merged_rows] = True
    for field, merged_field in zip(hulls, merged, strict=True):
        field[merged_rows] = merged_field
    return type(hulls)(*(field.compress(is_kept, axis=0) for field in hulls))


def _round_to_grid(segments: Segments, offsets: Array) -> tuple[Array, Array]:
    """`offsets` as integers of GRID_BITS; and each segment's binary exponent for each column."""
    # An offset overflows if its cluster spans more than the float64 maximum.
    offsets = offsets.clip(-sys.float_info.max, sys.float_info.max)
    exponents = np.frexp(np.maximum.reduceat(abs(offsets), segments.starts))[1] - GRID_BITS
    scaled = np.ldexp(offsets, -segments.broadcast_to_rows(exponents))
    return np.rint(scaled).astype(np.int64, order="C"), exponents
