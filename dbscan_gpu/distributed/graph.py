"""The task graph from chunks of points to chunks of labels."""

import math
from collections.abc import Sequence
from itertools import pairwise
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import List, TaskRef
from numpy.typing import NDArray

from dbscan_gpu.distributed.chunk_tasks import LOCAL_RECEIVER, collect_labels, route_points
from dbscan_gpu.distributed.merge_tasks import (
    build_label_responses,
    count_kept_clusters,
    find_equivalent_ids,
    merge_ids,
    sum_cluster_sizes,
)
from dbscan_gpu.distributed.partition_tasks import (
    fit_partition,
    request_labels,
    resolve_clusters,
    route_labels,
)
from dbscan_gpu.distributed.plan import PartitionPlan
from dbscan_gpu.distributed.shuffle import GraphBuilder, Sender, select_receivers
from dbscan_gpu.parameters import Settings

# Clusters are merged and numbered by ranges of rows, each the size of this many partitions.
PARTITIONS_PER_RANGE = 16


class FitTasks(NamedTuple):
    """The output tasks of a fit."""

    labels: list[TaskRef]  # for each chunk
    sizes: list[TaskRef]  # for each range of rows: the sizes of its clusters, in label order
    devices: list[TaskRef]  # for each partition
    removed_counts: list[TaskRef]  # for each range of rows


def add_fit_tasks(
    graph: GraphBuilder,
    inputs: Sequence[Any],
    plan: PartitionPlan,
    destinations: Sequence[NDArray[np.intp]],
    settings: Settings,
) -> FitTasks:
    """Add the tasks of a fit to `graph`.

    For each chunk, `inputs` evaluates to its points, weights, group codes and times, of which the
    last three may be None, and `destinations` lists the partitions that it may send points to.
    """
    chunk_offsets, row_count = plan.chunk_offsets, int(plan.chunk_offsets[-1])
    range_count = math.ceil(plan.partition_count / PARTITIONS_PER_RANGE)
    range_bounds = np.array(
        [row_count * index // range_count for index in range(range_count + 1)], chunk_offsets.dtype
    )

    point_senders = [
        Sender(
            graph.add_task("dbscan-route", route_points, chunk, plan, index, settings), partitions
        )
        for index, (chunk, partitions) in enumerate(zip(inputs, destinations, strict=True))
    ]
    nonempty_senders = [sender for sender in point_senders if len(sender.receivers)]
    fits = [
        graph.add_task(
            "dbscan-fit", fit_partition, buffers, settings, range_bounds, plan.has_groups
        )
        for buffers in graph.add_shuffle(nonempty_senders, plan.partition_count)
    ]
    # Separate tasks, so that the owned points can stay spilled until their labels are known.
    owned_points, provisional, boundary_cores, devices = (
        [graph.add_selection(getitem, fit, index) for fit in fits] for index in range(4)
    )

    equivalent_pairs = [
        graph.add_task("dbscan-equivalences", find_equivalent_ids, buffers)
        for buffers in _add_all_to_all(graph, boundary_cores, range_count)
    ]
    id_map = graph.add_task("dbscan-merge", merge_ids, List(*equivalent_pairs))
    resolved = [
        graph.add_task(
            "dbscan-resolve", resolve_clusters, clusters, id_map, settings, plan.has_groups
        )
        for clusters in provisional
    ]
    responses, range_counts = _add_numbering(graph, resolved, range_bounds, settings)
    sizes, removed_counts = (
        [graph.add_task("dbscan-sizes", getattr, counts, field) for counts in range_counts]
        for field in ("sizes", "removed_counts")
    )

    source_chunks = _invert_destinations(destinations)
    label_senders = [
        Sender(graph.add_task("dbscan-label", route_labels, *arguments, chunk_offsets), chunks)
        for *arguments, chunks in zip(owned_points, resolved, responses, source_chunks, strict=True)
    ]
    labels = _add_label_collection(graph, plan, point_senders, label_senders)
    return FitTasks(labels, sizes, devices, removed_counts)


def _add_numbering(
    graph: GraphBuilder,
    resolved: Sequence[TaskRef],
    range_bounds: NDArray[Any],
    settings: Settings,
) -> tuple[list[List], list[TaskRef]]:
    """Each partition's label responses, and each range's `ClusterCounts`."""
    requests = [
        graph.add_task("dbscan-request", request_labels, clusters, partition_index, range_bounds)
        for partition_index, clusters in enumerate(resolved)
    ]
    range_counts = [
        graph.add_task("dbscan-sum", sum_cluster_sizes, buffers, settings)
        for buffers in _add_all_to_all(graph, requests, len(range_bounds) - 1)
    ]
    kept_tasks = [
        graph.add_task("dbscan-count", count_kept_clusters, counts) for counts in range_counts
    ]
    kept_counts = graph.add_task("dbscan-counts", list, List(*kept_tasks))
    responses = [
        graph.add_task(
            "dbscan-respond", build_label_responses, counts, kept_counts, i, len(resolved)
        )
        for i, counts in enumerate(range_counts)
    ]
    return _add_all_to_all(graph, responses, len(resolved)), range_counts


def _add_label_collection(
    graph: GraphBuilder,
    plan: PartitionPlan,
    point_senders: Sequence[Sender],
    label_senders: Sequence[Sender],
) -> list[TaskRef]:
    """For each chunk, the task that returns its labels."""
    label_buffers = graph.add_shuffle(label_senders, len(point_senders))
    row_bounds = pairwise(plan.chunk_offsets.tolist())
    labels = []
    for sender, buffers, bounds in zip(point_senders, label_buffers, row_bounds, strict=True):
        local_buffer = None
        # No other task depends on an empty chunk, whose checksum must still be verified.
        if len(plan.frequent_rows) or len(sender.receivers) == 0:
            local_buffer = graph.add_selection(select_receivers, sender.task, (LOCAL_RECEIVER,))
        labels.append(graph.add_task("dbscan", collect_labels, buffers, local_buffer, *bounds))
    return labels


def _add_all_to_all(
    graph: GraphBuilder, tasks: Sequence[TaskRef], receiver_count: int
) -> list[List]:
    all_receivers = np.arange(receiver_count)
    return graph.add_shuffle([Sender(task, all_receivers) for task in tasks], receiver_count)


def _invert_destinations(destinations: Sequence[NDArray[np.intp]]) -> list[NDArray[np.intp]]:
    """For each partition, the chunks that may send points to it; there is at least one."""
    partitions = np.concatenate(destinations)
    chunks = np.repeat(np.arange(len(destinations)), list(map(len, destinations)))
    order = np.argsort(partitions, kind="stable")
    return np.split(chunks[order], np.bincount(partitions).cumsum()[:-1])
