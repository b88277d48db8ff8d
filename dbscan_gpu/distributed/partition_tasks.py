"""The tasks of one spatial partition: fit it once, then resolve what depends on the others.

A partition *owns* the points in its box; the rest are its halo. A cluster is *shared* if another
partition also has one of its core points, so that its global ID may be below its provisional ID
(see `merge_tasks`). A border point is *ambiguous* if its cluster depends on the global IDs.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu.arrays.device_arrays import copy_to_host
from dbscan_gpu.arrays.time_windows import build_time_window
from dbscan_gpu.arrays.weights import build_density
from dbscan_gpu.clustering.prediction import predict_clusters
from dbscan_gpu.distributed.groups import iterate_groups, split_group_column
from dbscan_gpu.distributed.merge_tasks import ClusterIdMap
from dbscan_gpu.distributed.shuffle import ShuffleBuffer, concatenate_columns, split_by_key_range
from dbscan_gpu.parameters import Settings
from dbscan_gpu.search.execution import run_fit
from dbscan_gpu.search.selection import QueryKind, select_search
from dbscan_gpu_kernels.common.phases import number_clusters
from dbscan_gpu_kernels.contract import NOISE, Density, Index
from dbscan_gpu_kernels.cpu import FAR, NEAR, PRIVATE

IntegerArray = NDArray[Any]


class LocalFit(NamedTuple):
    """The result of the phases. Indices and cluster numbers are local to the partition."""

    clusters: IntegerArray
    # Read only by `run_fit`, which compares two results if float64 rounds the points.
    is_core: NDArray[np.bool_]
    first_core_indices: IntegerArray
    # The core points that are also marked as core in another partition.
    boundary_core_indices: IntegerArray
    # The owned ambiguous points, and the core points within eps of any of them.
    ambiguous_border_indices: IntegerArray
    adjacent_core_indices: IntegerArray


class OwnedPoints(NamedTuple):
    """The owned points' rows and local clusters: most of a partition's result, by size."""

    rows: IntegerArray
    clusters: NDArray[np.int32]


class ProvisionalClusters(NamedTuple):
    """A partition's clusters before merging."""

    provisional_ids: IntegerArray
    # The number of owned rows in each, without the ambiguous ones.
    sizes: NDArray[np.int64]
    ambiguous_points: NDArray[Any]
    # Indices into `OwnedPoints`.
    ambiguous_indices: IntegerArray
    ambiguous_multiplicities: IntegerArray
    adjacent_core_points: NDArray[Any]
    adjacent_core_clusters: IntegerArray
    # Of the ambiguous points and of the adjacent core points; None without `time_eps`.
    times: tuple[NDArray[Any], NDArray[Any]] | None


class ResolvedClusters(NamedTuple):
    """A partition's clusters after merging."""

    # Ascending; only of the clusters that have an owned row.
    global_ids: IntegerArray
    sizes: NDArray[np.int64]
    # The index into `global_ids` for each local cluster. The last entry maps NOISE to NOISE.
    id_indices: IntegerArray
    # For each ambiguous point: its index into `OwnedPoints`, and into `global_ids`.
    ambiguous_indices: IntegerArray
    ambiguous_id_indices: IntegerArray


def fit_partition(
    buffers: Sequence[ShuffleBuffer],
    settings: Settings,
    range_bounds: IntegerArray,
    has_groups: bool,
) -> tuple[OwnedPoints, ProvisionalClusters, ShuffleBuffer, str]:
    """Fit the points in `buffers`.

    The last two results are the boundary cores' rows and provisional IDs, split by `range_bounds`,
    and the name of the device.
    """
    points, rows, roles, multiplicities, weights, times = concatenate_columns(buffers, 6)
    density = build_density(weights if len(weights) else None, settings.min_samples, len(points))
    coordinates, groups = split_group_column(points, has_groups)
    plan = select_search(
        coordinates,
        settings,
        QueryKind.PARTITION_FIT,
        has_negative_weights=density.has_negative_weights,
    )
    if len(times):
        plan = plan._replace(
            time_window=build_time_window(times, settings.time_eps, settings.n_jobs)
        )
    fit, device = run_fit(
        plan, lambda index, density, _: _run_phases(index, density, roles), density, groups
    )
    clusters, ambiguous = fit.clusters, fit.ambiguous_border_indices
    provisional_ids = rows[fit.first_core_indices]
    boundary_rows = rows[fit.boundary_core_indices]
    boundary_ids = provisional_ids[clusters[fit.boundary_core_indices]]
    boundary_cores = split_by_key_range(range_bounds, boundary_rows, boundary_rows, boundary_ids)

    is_owned = roles < NEAR
    clusters[ambiguous] = NOISE
    owned_points = OwnedPoints(rows[is_owned], clusters[is_owned])
    sizes = np.bincount(
        np.add(owned_points.clusters, 1, dtype=np.intp),
        multiplicities[is_owned] if len(multiplicities) else None,
        len(provisional_ids) + 1,
    )
    provisional = ProvisionalClusters(
        provisional_ids,
        sizes[1:].astype(np.int64),
        points[ambiguous],
        np.searchsorted(owned_points.rows, rows[ambiguous]),
        multiplicities[ambiguous] if len(multiplicities) else np.ones(len(ambiguous), np.int32),
        points[fit.adjacent_core_indices],
        clusters[fit.adjacent_core_indices],
        (times[ambiguous], times[fit.adjacent_core_indices]) if len(times) else None,
    )
    return owned_points, provisional, boundary_cores, device


def _run_phases(index: Index, density: Density, roles: NDArray[np.uint8]) -> LocalFit:
    order = copy_to_host(index.rows)
    # Some neighbours of a FAR point are outside the partition, so its core status is unknown.
    is_core = copy_to_host(index.mark_cores(density)) & (roles.take(order) != FAR)
    components = index.link_cores(is_core)
    first_rows = copy_to_host(components.first_rows)
    numbers = number_clusters(first_rows, np)
    labelling = index.attach_borders(components.ids, numbers)
    clusters = copy_to_host(labelling.labels).astype(np.int32)
    is_core = copy_to_host(labelling.is_core)
    del labelling
    boundary_cores = np.flatnonzero(is_core & (roles != PRIVATE))
    no_indices = np.empty(0, np.intp)
    fit = LocalFit(clusters, is_core, np.sort(first_rows), boundary_cores, no_indices, no_indices)
    if len(boundary_cores) == 0:
        return fit

    # Merging lowers only the IDs of shared clusters, so a border point keeps its minimum cluster
    # unless another, shared, one is within eps. Reversed numbers find the maximum shared cluster.
    max_number = len(numbers) - 1
    is_shared = np.zeros(len(numbers), bool)
    is_shared[clusters[boundary_cores]] = True
    shared_components = np.where(is_shared[numbers], np.arange(len(numbers)), NOISE)
    ids = np.append(shared_components, NOISE).astype(np.int32).take(copy_to_host(components.ids))
    borders = np.flatnonzero(~is_core & (clusters != NOISE) & (roles < NEAR))
    reversed_labels = copy_to_host(index.attach_borders(ids, max_number - numbers).labels)[borders]
    is_ambiguous = (reversed_labels != NOISE) & (max_number - reversed_labels != clusters[borders])
    ambiguous = borders[is_ambiguous]
    if len(ambiguous) == 0:
        return fit
    adjacent_cores = np.flatnonzero(_mark_neighbours(index, order, ambiguous) & is_core)
    return fit._replace(ambiguous_border_indices=ambiguous, adjacent_core_indices=adjacent_cores)


def _mark_neighbours(index: Index, order: IntegerArray, targets: IntegerArray) -> Any:
    """A mask of the points within eps of `targets`, from a search with those as the only cores."""
    is_target = np.zeros(len(order), bool)
    is_target[targets] = True
    ids = np.where(is_target.take(order), np.int32(0), np.int32(NOISE))
    return copy_to_host(index.attach_borders(ids, np.zeros(1, np.int32)).labels) != NOISE


def resolve_clusters(
    provisional: ProvisionalClusters, id_map: ClusterIdMap, settings: Settings, has_groups: bool
) -> ResolvedClusters:
    """Give each cluster its global ID, and each ambiguous point the minimum one within eps."""
    global_ids, id_indices = np.unique(
        id_map.resolve_ids(provisional.provisional_ids), return_inverse=True
    )
    sizes = np.bincount(id_indices, provisional.sizes, len(global_ids)).astype(np.int64)
    borders, cores = provisional.ambiguous_points, provisional.adjacent_core_points
    ambiguous_id_indices = np.empty(len(borders), np.intp)
    if len(borders):
        times = provisional.times
        for border_rows, core_rows in iterate_groups(borders, cores, has_groups):
            core_id_indices = id_indices[provisional.adjacent_core_clusters[core_rows]]
            ambiguous_id_indices[border_rows] = predict_clusters(
                split_group_column(borders[border_rows], has_groups)[0],
                split_group_column(cores[core_rows], has_groups)[0],
                np.arange(len(core_id_indices)),
                core_id_indices,
                settings,
                times and np.concatenate([times[0][border_rows], times[1][core_rows]]),
            )
        np.add.at(sizes, ambiguous_id_indices, provisional.ambiguous_multiplicities)
    has_owned_rows = sizes > 0
    compacted_indices = has_owned_rows.cumsum() - 1
    return ResolvedClusters(
        global_ids[has_owned_rows],
        sizes[has_owned_rows],
        np.append(compacted_indices[id_indices], NOISE),
        provisional.ambiguous_indices,
        compacted_indices[ambiguous_id_indices],
    )


def request_labels(
    resolved: ResolvedClusters, partition_index: int, range_bounds: IntegerArray
) -> ShuffleBuffer:
    """For each range of rows: the global IDs in it, their sizes here, and `partition_index`."""
    ids = resolved.global_ids
    requester_partitions = np.full(len(ids), partition_index, np.int32)
    return split_by_key_range(range_bounds, ids, ids, resolved.sizes, requester_partitions)


def route_labels(
    owned_points: OwnedPoints,
    resolved: ResolvedClusters,
    responses: Sequence[ShuffleBuffer],
    chunk_offsets: IntegerArray,
) -> ShuffleBuffer:
    """For each chunk: its rows that this partition owns, and their labels."""
    id_labels = np.append(concatenate_columns(responses, 1)[0], NOISE).astype(chunk_offsets.dtype)
    labels = id_labels[resolved.id_indices].take(owned_points.clusters)
    labels[resolved.ambiguous_indices] = id_labels[resolved.ambiguous_id_indices]
    return split_by_key_range(chunk_offsets, owned_points.rows, owned_points.rows, labels)
