"""The columns of the table that describe each cluster's shape."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from dbscan_gpu.analysis.arguments import Table
from dbscan_gpu.analysis.summary import hulls
from dbscan_gpu.analysis.summary.boxes import Boxes, compute_areas, compute_boxes
from dbscan_gpu.analysis.summary.coordinates import Positions
from dbscan_gpu.analysis.summary.frames import Frames
from dbscan_gpu.analysis.summary.rows import LabelledRows, Reducer, select_members
from dbscan_gpu.analysis.summary.segments import Segments, argsort_keys, concatenate_by_cluster
from dbscan_gpu_kernels.common.arrays import split_into_blocks
from dbscan_gpu_kernels.contract import Array
from dbscan_gpu_kernels.cpu import ParallelExecutor

# Blocks of this many coordinates bound the temporaries, and are the unit of work of a thread.
BLOCK_VALUES = 2**17
# The same for the boxes, whose blocks are extended to whole hulls.
BLOCK_VERTICES = 2**14

# Distances from the centre are equal within this fraction of the centre's offset, which bounds
# the rounding of the centre: the two members of a pair must tie.
RELATIVE_CENTRE_ERROR = 2.0**-42


class Spreads(NamedTuple):
    """The distances of members from their centre: one value for each of ascending `clusters`."""

    clusters: Array
    nearest_rows: Array
    nearest_distances: Array
    # Weighted.
    squared_distance_sums: Array


class Shapes(NamedTuple):
    spreads: Spreads
    footprints: hulls.Footprints
    # Only in 3-D.
    solids: hulls.Solids | None


def compute_geometry(
    reduce: Reducer, positions: Positions, frames: Frames, n_jobs: int | None
) -> tuple[Table, hulls.Footprints]:
    """The geometry columns, and the hulls of the first two coordinates."""
    tolerances = frames.max_error + RELATIVE_CENTRE_ERROR * _compute_norms(frames.centre_offsets)
    spreads, footprints, solids = reduce(
        partial(_compute_shapes, positions.labels, frames, tolerances, n_jobs),
        partial(_merge_shapes, tolerances),
    )
    areas, boxes = _measure_footprints(footprints, n_jobs)
    with np.errstate(invalid="ignore"):  # negative weights can make the mean square negative
        radii = np.sqrt(spreads.squared_distance_sums / positions.weights)
    table = {
        "centre_row": spreads.nearest_rows,
        "radius_of_gyration": radii,
        "hull_area": areas,
        "box_length": boxes.lengths,
        "box_width": boxes.widths,
        "box_yaw": boxes.yaws,
    }
    for index, centres in enumerate(frames.compute_coordinates(boxes.centres).T):
        axis = positions.periodic_axes.get(index)
        table[f"box_centre_{index}"] = axis.wrap_values(centres) if axis else centres.copy()
    if solids is not None:
        starts = Segments.from_keys(solids.clusters).starts
        table["box_height"] = np.maximum.reduceat(solids.offsets[:, 2], starts)
        table["hull_volume"] = solids.volumes[starts]
    return table, footprints


def _compute_shapes(
    cluster_labels: Array, frames: Frames, tolerances: Array, n_jobs: int | None, rows: LabelledRows
) -> Shapes:
    indices, clusters = select_members(rows.labels, cluster_labels)
    order = argsort_keys(clusters)
    column_count = rows.points.shape[1]
    blocks = split_into_blocks(max(len(order), 1), column_count, BLOCK_VALUES)

    def compute_block(block: slice) -> Shapes:
        members = indices[order[block]], clusters[order[block]]
        return _compute_sorted_shapes(frames, tolerances, rows, *members)

    parts = _map_blocks(compute_block, blocks, n_jobs)
    return _merge_shapes(tolerances, parts) if len(parts) > 1 else parts[0]


def _measure_footprints(footprints: hulls.Footprints, n_jobs: int | None) -> tuple[Array, Boxes]:
    """The area and the box of each hull."""
    clusters, offsets = footprints.clusters, footprints.offsets
    starts = np.unique(clusters.searchsorted(clusters[::BLOCK_VERTICES])).tolist() or [0]

    def measure_block(block: slice) -> tuple[Array, ...]:
        segments = Segments.from_keys(clusters[block])
        return compute_areas(segments, offsets[block]), *compute_boxes(segments, offsets[block])

    blocks = list(starmap(slice, pairwise([*starts, len(clusters)])))
    areas, *boxes = map(
        np.concatenate, zip(*_map_blocks(measure_block, blocks, n_jobs), strict=True)
    )
    return areas, Boxes(*boxes)


def _map_blocks[Result](
    compute: Callable[[slice], Result], blocks: Sequence[slice], n_jobs: int | None
) -> list[Result]:
    """The results of `compute` on threads, in the order of `blocks`."""
    results: dict[int, Result] = {}
    executor = ParallelExecutor(n_jobs, (len(blocks) - 1) * BLOCK_VALUES)
    executor.run_tasks(lambda block: results.update({block.start: compute(block)}), blocks)
    return [results[block.start] for block in blocks]


def _compute_sorted_shapes(
    frames: Frames, tolerances: Array, rows: LabelledRows, indices: Array, clusters: Array
) -> Shapes:
    """The shapes of the `indices` of `rows`, whose `clusters` are ascending."""
    points = rows.points[indices]
    offsets = frames.compute_offsets(points, clusters)
    distances = _compute_norms(offsets - frames.centre_offsets.take(clusters, axis=0))
    squares = distances**2 if rows.weights is None else distances**2 * rows.weights[indices]
    row_indices = indices if rows.row_indices is None else rows.row_indices[indices]
    spreads = _reduce_spreads(Spreads(clusters, row_indices, distances, squares), tolerances)
    solids = None
    if offsets.shape[1] == 3:
        # The footprint's vertices are among the solid's.
        solids, vertices = hulls.compute_solids(clusters, offsets)
        clusters, offsets, points = solids.clusters, solids.offsets, points[vertices]
    footprints = hulls.compute_footprints(clusters, offsets[:, :2], points[:, :2])
    return Shapes(spreads, footprints, solids)


def _merge_shapes(tolerances: Array, parts: Sequence[Shapes]) -> Shapes:
    """Merge `parts`, among which each cluster's rows are ascending."""
    solids = [part.solids for part in parts if part.solids is not None]
    return Shapes(
        _reduce_spreads(concatenate_by_cluster([part.spreads for part in parts]), tolerances),
        hulls.merge_footprints([part.footprints for part in parts]),
        hulls.merge_solids(solids) if solids else None,
    )


def _reduce_spreads(spreads: Spreads, tolerances: Array) -> Spreads:
    """One entry for each cluster, from entries that are sorted by cluster and then by row."""
    segments = Segments.from_keys(spreads.clusters)
    nearest = segments.find_first_minima(spreads.nearest_distances, tolerances[spreads.clusters])
    return Spreads(
        spreads.clusters[nearest],
        spreads.nearest_rows[nearest],
        spreads.nearest_distances[nearest],
        np.add.reduceat(spreads.squared_distance_sums, segments.starts),
    )


def _compute_norms(vectors: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
