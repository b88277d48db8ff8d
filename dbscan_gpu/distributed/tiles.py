"""Cluster files that the workers read and write."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import List, Task, TaskRef
from distributed import Client, Future, as_completed
from numpy.typing import NDArray

from dbscan_gpu.clustering.fitting import RemovedCounts
from dbscan_gpu.distributed import tile_tasks
from dbscan_gpu.distributed.chunk_statistics import check_weight_statistics, compute_min_sample_size
from dbscan_gpu.distributed.graph import FitTasks, add_fit_tasks
from dbscan_gpu.distributed.groups import add_group_statistics
from dbscan_gpu.distributed.plan import build_partition_plan
from dbscan_gpu.distributed.shuffle import GraphBuilder
from dbscan_gpu.distributed.summary_tasks import DaskReducer, SummaryWriter, add_row_tasks
from dbscan_gpu.distributed.tile_tasks import InputSplit, SplitMetadata, Target
from dbscan_gpu.files.aggregates import check_aggregate_names
from dbscan_gpu.files.atomic import Staging, get_file_signature
from dbscan_gpu.files.cloud import ParseOptions
from dbscan_gpu.files.errors import translate_file_errors
from dbscan_gpu.files.groups import merge_group_keys
from dbscan_gpu.files.output_paths import Outputs
from dbscan_gpu.files.points import CoordinateSchema, Selection, check_schemas
from dbscan_gpu.files.suffixes import get_format_suffix, get_input_suffix
from dbscan_gpu.parameters import Settings
from dbscan_gpu_kernels.contract import ProgressCallback

# The fraction of the progress bar that the first pass covers.
INSPECTION_FRACTION = 0.2


class TileFitResult(NamedTuple):
    # Rows not clustered, rows of noise, then the size of each cluster.
    counts: NDArray[np.int64]
    schema: CoordinateSchema
    devices: list[str]
    excluded_count: int
    warnings: list[str]
    settings: Settings
    removed_counts: RemovedCounts


def list_splits(
    files: Sequence[Path],
    selection: Selection,
    parse_options: ParseOptions,
    outputs: Outputs,
    staging: Staging,
) -> list[InputSplit]:
    """Split the inputs, and create a marker in each output directory for the workers to check."""
    splits = []
    for index, path in enumerate(files):
        file_signature, target = get_file_signature(path), None
        staging.input_signatures[path] = file_signature
        if outputs.targets:
            output = outputs.targets[index]
            with translate_file_errors(output, "cannot be written"):
                marker = staging.create_marker(output.resolve().parent)
            flags = outputs.overwrite, outputs.drop_noise
            target = Target(output.absolute(), staging.tag, marker, *flags)
        for row_groups in _plan_row_groups(path, parse_options, target):
            splits.append(
                InputSplit(
                    path.absolute(), row_groups, file_signature, selection, parse_options, target
                )
            )
    return splits


def cluster_tiles(
    client: Client,
    splits: Sequence[InputSplit],
    settings: Settings,
    staging: Staging,
    report_progress: ProgressCallback,
    summary_writer: SummaryWriter | None,
    complete_settings: Callable[[Settings, CoordinateSchema], Settings],
) -> TileFitResult:
    """Cluster the splits as one cloud, and add their labelled files and summary to `staging`.

    `complete_settings` adapts `settings` to the files' columns, once those are known.
    """
    graph, min_sample_size = GraphBuilder(), compute_min_sample_size(len(splits), None)
    inspections = [
        graph.add_task(
            "dbscan-inspect", tile_tasks.inspect_split, split, settings, min_sample_size, seed
        )
        for seed, split in enumerate(splits)
    ]
    with _run_tasks(
        client,
        graph,
        [inspections],
        lambda fraction: report_progress(INSPECTION_FRACTION * fraction),
    ) as futures:
        (split_metadata,) = client.gather(futures)
    schema = check_schemas([metadata.schema for metadata in split_metadata])
    settings, group_columns = complete_settings(settings, schema), split_metadata[0].group_columns
    check_aggregate_names(
        [split.path for split in splits], [metadata.value_names for metadata in split_metadata]
    )
    if summary_writer:
        summary_writer.check_columns(schema)
    group_codes, group_names = merge_group_keys([each.group_names for each in split_metadata])

    graph = GraphBuilder()
    results = _plan_and_add_fit_tasks(graph, splits, split_metadata, group_codes, settings)
    task_groups = [
        _add_writes(graph, splits, results.labels),
        results.sizes,
        results.devices,
        results.removed_counts,
    ]
    row_tasks = []
    if summary_writer:
        row_tasks = add_row_tasks(graph, splits, split_metadata, group_codes, results.labels)
    with _run_tasks(
        client,
        graph,
        [*task_groups, row_tasks],
        lambda fraction: report_progress(
            INSPECTION_FRACTION + (1 - INSPECTION_FRACTION) * fraction
        ),
    ) as (*futures, row_futures):
        staged_outputs, sizes, devices, removed_counts = client.gather(futures)
        for staged in staged_outputs:
            staging.moves += staged.moves
            staging.obsolete_paths += staged.obsolete_paths
        if summary_writer:
            reduce = DaskReducer(client, row_futures)
            summary_writer.write_summary(
                staging, reduce, schema, group_columns, group_names, settings
            )

    clustered_count = sum(metadata.point_statistics.row_count for metadata in split_metadata)
    unclustered_count = sum(metadata.row_count for metadata in split_metadata) - clustered_count
    noise_count = clustered_count - sum(
        int(range_cluster_sizes.sum()) for range_cluster_sizes in sizes
    )
    counts = np.concatenate([[unclustered_count, noise_count], *sizes])
    return TileFitResult(
        counts,
        schema,
        sorted(set(devices)) or ["cpu"],
        sum(metadata.excluded_count for metadata in split_metadata),
        [warning for metadata in split_metadata for warning in metadata.warnings],
        settings,
        RemovedCounts(*map(sum, zip(*removed_counts, strict=True))),
    )


def _plan_row_groups(
    path: Path, parse_options: ParseOptions, target: Target | None
) -> Sequence[range | None]:
    """The row groups of each split, or [None] for a file that is read whole."""
    suffixes = {
        get_input_suffix(path, parse_options.suffix),
        get_format_suffix(target.path) if target else ".parquet",
    }
    if not (suffixes <= {".parquet", ".geoparquet"} and path.is_file()):
        return [None]
    with translate_file_errors(path, "cannot be read"):
        from dbscan_gpu.distributed.row_groups import partition_row_groups
    ranges = partition_row_groups(path)
    return ranges if len(ranges) > 1 else [None]


def _plan_and_add_fit_tasks(
    graph: GraphBuilder,
    splits: Sequence[InputSplit],
    split_metadata: Sequence[SplitMetadata],
    group_codes: Sequence[NDArray[Any]],
    settings: Settings,
) -> FitTasks:
    has_negative_weights = check_weight_statistics(
        [metadata.weight_statistics for metadata in split_metadata if metadata.weight_statistics]
    )
    split_statistics = [
        metadata.point_statistics
        if metadata.sample_groups is None
        else add_group_statistics(metadata.point_statistics, codes[metadata.sample_groups], codes)
        for metadata, codes in zip(split_metadata, group_codes, strict=True)
    ]
    if not any(statistics.row_count for statistics in split_statistics):
        return FitTasks(
            [graph.add_task("dbscan", np.empty, 0, np.int64) for _ in splits], [], [], []
        )
    reads = [
        Task(None, tile_tasks.read_split_points, split, codes)
        for split, codes in zip(splits, group_codes, strict=True)
    ]
    has_groups = bool(split_metadata[0].group_columns)
    time_statistics = [each.time_statistics for each in split_metadata if each.time_statistics]
    plan, destinations = build_partition_plan(
        split_statistics, settings, None, has_negative_weights, has_groups, time_statistics
    )
    return add_fit_tasks(graph, reads, plan, destinations, settings)


def _add_writes(
    graph: GraphBuilder, splits: Sequence[InputSplit], labels: Sequence[TaskRef]
) -> list[TaskRef]:
    """For each output, the task that gives its `StagedOutput`."""
    output_tasks = []
    pairs = zip(splits, labels, strict=True)
    for target, group in groupby(pairs, lambda pair: pair[0].target):
        if target:
            writes = [
                graph.add_task("dbscan-write", tile_tasks.write_split, split, target, label_task)
                for split, label_task in group
            ]
            if len(writes) > 1:
                writes = [
                    graph.add_task(
                        "dbscan-file", tile_tasks.concatenate_splits, target, List(*writes)
                    )
                ]
            output_tasks += writes
    return output_tasks


@contextmanager
def _run_tasks(
    client: Client,
    graph: GraphBuilder,
    groups: Sequence[Sequence[TaskRef]],
    report_progress: ProgressCallback,
) -> Iterator[list[list[Future]]]:
    """The tasks' finished futures, valid within the block. The first error cancels the rest."""
    futures = client.get(
        graph.tasks, [[task.key for task in group] for group in groups], sync=False
    )
    all_futures = [future for group in futures for future in group]
    try:
        for completed_count, future in enumerate(as_completed(all_futures, loop=client.loop)):
            if future.status != "finished":
                future.result()
            report_progress(completed_count / len(all_futures))
        yield futures
    finally:
        client.cancel(all_futures)
