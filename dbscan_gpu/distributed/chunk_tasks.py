"""The tasks of one input chunk: route its points to partitions, and collect their labels."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu.distributed.chunk_statistics import read_chunk_points, verify_checksum
from dbscan_gpu.distributed.duplicates import cap_duplicate_rows
from dbscan_gpu.distributed.groups import append_group_column, compute_grouped_coordinates
from dbscan_gpu.distributed.plan import PartitionPlan
from dbscan_gpu.distributed.shuffle import Columns, ShuffleBuffer
from dbscan_gpu.distributed.times import append_time_axis, read_verified_times
from dbscan_gpu.parameters import Settings
from dbscan_gpu_kernels.cpu import find_routes

# The receiver of a chunk's omitted duplicate rows, which go directly to its `collect_labels`.
LOCAL_RECEIVER = -1


def route_points(
    chunk_input: Sequence[Any], plan: PartitionPlan, chunk_index: int, settings: Settings
) -> ShuffleBuffer:
    """For each partition: points, rows, roles, multiplicities, weights and times.

    The last three are empty if there are no frequent rows, weights or times, respectively.
    """
    chunk, weights, group_codes, time_chunk = chunk_input
    points = verify_checksum("X", read_chunk_points(chunk), plan.checksums[chunk_index])
    if len(points) == 0:
        return ShuffleBuffer({})
    points = append_group_column(points.astype(plan.dtype, order="C", copy=False), group_codes)
    selection = times = None
    if plan.time_dtype is not None:
        times = read_verified_times(time_chunk, plan.time_checksums[chunk_index], plan.time_dtype)
    if len(plan.frequent_rows):
        selection = cap_duplicate_rows(points, weights, plan.frequent_rows, settings.min_samples)
        points = points[selection.sent_indices]
        weights = None if weights is None else weights[selection.sent_indices]

    coordinates = compute_grouped_coordinates(points, settings, plan.has_groups)
    routes = find_routes(append_time_axis(coordinates, times), plan.split_planes)
    del coordinates
    row_offset = plan.chunk_offsets[chunk_index]
    columns: dict[int, Columns] = {}
    empty_column = np.empty(0, np.int32)
    for partition_index, (start, end) in enumerate(pairwise(routes.starts.tolist())):
        if start < end:
            indices = routes.rows[start:end].astype(np.intp)
            chunk_rows = selection.sent_indices[indices] if selection else indices
            columns[partition_index] = (
                points.take(indices, axis=0),
                np.add(chunk_rows, row_offset, dtype=row_offset.dtype),
                routes.roles[start:end].copy(),
                selection.multiplicities[indices] if selection else empty_column,
                empty_column if weights is None else weights[indices],
                empty_column if times is None else times[indices],
            )
    if selection:
        columns[LOCAL_RECEIVER] = selection.omitted_indices, selection.representative_indices
    return ShuffleBuffer(columns)


def collect_labels(
    buffers: Sequence[ShuffleBuffer], local_buffer: ShuffleBuffer | None, start: int, end: int
) -> NDArray[np.int64]:
    """The labels of rows `start` to `end`, from the `buffers` of the partitions that own them."""
    labels = np.empty(end - start, np.int64)
    for buffer in buffers:
        for rows, values in buffer.columns.values():
            labels[np.subtract(rows, start, dtype=np.intp)] = values.astype(np.int64, copy=False)
    if local_buffer is not None and LOCAL_RECEIVER in local_buffer.columns:
        omitted_indices, representative_indices = local_buffer.columns[LOCAL_RECEIVER]
        labels[omitted_indices] = labels[representative_indices]
    return labels
