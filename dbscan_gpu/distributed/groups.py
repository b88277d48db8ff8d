"""Groups on Dask: each row's group code travels as the last column of its point.

Routing treats that column as an axis with a search radius of zero, so a split plane between two
groups needs no halo.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu.arrays.groups import encode_groups
from dbscan_gpu.distributed.chunk_statistics import ChunkStatistics, compute_routing_coordinates
from dbscan_gpu.parameters import Settings

# The distance between consecutive codes on the group axis. It gives that axis the largest extent,
# which `partition_space` prefers to split.
GROUP_SPACING = 2.0**512


def append_group_column(points: NDArray[Any], codes: NDArray[Any] | None) -> NDArray[Any]:
    """`points` with the unsigned `codes` as a last column, in a dtype that holds both exactly."""
    return points if codes is None else np.column_stack([points, codes])


def split_group_column(
    points: NDArray[Any], has_groups: bool
) -> tuple[NDArray[Any], NDArray[np.int32] | None]:
    """The coordinates, and group codes for a backend or None."""
    if not has_groups:
        return points, None
    return np.ascontiguousarray(points[:, :-1]), encode_groups(points[:, -1].astype(np.int64))


def compute_grouped_coordinates(
    points: NDArray[Any], settings: Settings, has_groups: bool
) -> NDArray[Any]:
    """`compute_routing_coordinates`, followed by the group axis if `has_groups`."""
    if not has_groups:
        return compute_routing_coordinates(points, settings)
    coordinates = compute_routing_coordinates(points[:, :-1], settings)
    return np.column_stack([coordinates, points[:, -1].astype(np.float64) * GROUP_SPACING])


def add_group_statistics(
    statistics: ChunkStatistics, sample_codes: NDArray[Any], all_codes: NDArray[Any]
) -> ChunkStatistics:
    """`statistics` with the group column, for a chunk whose codes are among `all_codes`."""
    if statistics.row_count == 0:
        return statistics
    group_bounds = np.array([all_codes.min(), all_codes.max()], np.float64) * GROUP_SPACING
    return statistics._replace(
        sample=append_group_column(statistics.sample, sample_codes),
        bounds=np.column_stack([statistics.bounds, group_bounds]),
    )


def iterate_groups(
    queries: NDArray[Any], targets: NDArray[Any], has_groups: bool
) -> Iterator[tuple[Any, Any]]:
    """For each group among `queries`, selectors of its rows in `queries` and in `targets`."""
    if not has_groups:
        yield slice(None), slice(None)
        return
    for code in np.unique(queries[:, -1]):
        yield queries[:, -1] == code, targets[:, -1] == code
