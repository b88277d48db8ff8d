"""The worker tasks on files: inspect a split, read its points, and write it with labels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu.analysis.summary.rows import LabelledRows
from dbscan_gpu.distributed import chunk_statistics
from dbscan_gpu.distributed.times import TimeStatistics, compute_time_statistics
from dbscan_gpu.errors import FileError
from dbscan_gpu.files import registry
from dbscan_gpu.files.atomic import FileSignature, Staging, get_file_signature
from dbscan_gpu.files.cloud import Array, Cloud, ParseOptions
from dbscan_gpu.files.errors import translate_file_errors
from dbscan_gpu.files.groups import GroupKey
from dbscan_gpu.files.points import CoordinateSchema, Points, Selection, extract_points
from dbscan_gpu.files.writers import create_checked_writer, describe_metadata_loss, write_labelled
from dbscan_gpu.parameters import Settings

MAX_CLUSTER_COUNT = 2**31  # ClusterID is an int32

SHARED_PATHS_ADVICE = "every worker needs the same paths as this machine"


class StagedOutput(NamedTuple):
    """What a worker's `Staging` holds for one output and its sidecar files."""

    # The temporary path of each complete file, and its target path.
    moves: list[tuple[Path, Path]]
    obsolete_paths: list[Path]


class Target(NamedTuple):
    """An output. Its temporary file has the `tag` of the run, which lasts while `marker` exists."""

    path: Path
    tag: str
    marker: Path
    overwrite: bool
    drop_noise: bool


class InputSplit(NamedTuple):
    """An input file, or consecutive row groups of a Parquet file, with its options."""

    path: Path
    row_groups: range | None
    file_signature: FileSignature
    selection: Selection
    parse_options: ParseOptions
    target: Target | None


class SplitMetadata(NamedTuple):
    """The result of the first pass over a split."""

    schema: CoordinateSchema
    row_count: int
    point_statistics: chunk_statistics.ChunkStatistics
    weight_statistics: chunk_statistics.WeightStatistics | None
    excluded_count: int
    warnings: list[str]
    group_columns: list[str]
    group_names: list[GroupKey]
    # The index into `group_names` of each row of the sample.
    sample_groups: Array | None
    value_names: list[str]
    time_statistics: TimeStatistics | None


@contextmanager
def _release_memory_afterwards() -> Iterator[None]:
    """Dask cannot spill Arrow's memory pool, and would pause the worker."""
    yield
    registry.release_memory()


@_release_memory_afterwards()
def inspect_split(
    split: InputSplit, settings: Settings, min_sample_size: int, seed: int
) -> SplitMetadata:
    """Compute the statistics of `split`; raise FileError if `split.target` cannot be written."""
    cloud, points = _read_split(split)
    if split.target:
        _check_marker(split.target)
        create_checked_writer(cloud, split.target.path, split.target.overwrite)
        points.warnings.extend(describe_metadata_loss(cloud, split.target.path))
    point_statistics = chunk_statistics.compute_chunk_statistics(
        points.X, settings, min_sample_size, seed
    )
    weight_statistics = (
        None
        if points.weights is None
        else chunk_statistics.compute_weight_statistics(points.weights)
    )
    if isinstance(point_statistics, ValueError):
        raise _create_split_error(split, str(point_statistics))
    if isinstance(weight_statistics, ValueError):
        raise _create_split_error(split, str(weight_statistics))
    sample_rows = chunk_statistics.select_sample_rows(len(points.X), min_sample_size, seed)
    return SplitMetadata(
        points.schema,
        len(cloud),
        point_statistics,
        weight_statistics,
        points.excluded_count,
        points.warnings,
        points.group_columns,
        points.group_names,
        None if points.groups is None else points.groups[sample_rows],
        list(points.values),
        None
        if points.times is None
        else compute_time_statistics(points.times, min_sample_size, seed),
    )


@_release_memory_afterwards()
def read_split_points(split: InputSplit, group_codes: Array) -> tuple[Array | None, ...]:
    """The points, weights, group codes and times. `group_codes` is indexed as `group_names`."""
    points = _read_split(split)[1]
    groups = None if points.groups is None else group_codes[points.groups]
    return points.X, points.weights, groups, points.times


@_release_memory_afterwards()
def read_labelled_rows(
    split: InputSplit,
    group_codes: Array,
    value_names: Sequence[str],
    row_offset: int,
    labels: Array,
) -> LabelledRows:
    """The input of a summary. `row_offset` counts the rows of the earlier splits."""
    points = _read_split(split)[1]
    return LabelledRows(
        np.ascontiguousarray(points.X),
        labels,
        points.weights,
        dict(zip(value_names, points.values.values(), strict=True)),
        points.times,
        None if points.groups is None else group_codes[points.groups],
        np.flatnonzero(points.used_mask) + row_offset,
    )


@_release_memory_afterwards()
def write_split(split: InputSplit, target: Target, labels: NDArray[np.int64]) -> StagedOutput:
    if labels.max(initial=0) >= MAX_CLUSTER_COUNT:
        cause = f"ClusterID cannot number more than {MAX_CLUSTER_COUNT:,} clusters"
        raise FileError(target.path, f"{cause}; raise --min-cluster-size")
    cloud, points = _read_split(split)
    writer = create_checked_writer(cloud, target.path, target.overwrite)
    with _open_staging(target) as staging:
        write_labelled(
            staging, writer, target.path, points.scatter_labels(labels), target.drop_noise
        )
    return StagedOutput(staging.moves, staging.obsolete_paths)


@_release_memory_afterwards()
def concatenate_splits(target: Target, splits: Sequence[StagedOutput]) -> StagedOutput:
    """Concatenate the labelled splits of a Parquet file. They are kept for a retry."""
    from dbscan_gpu.distributed.row_groups import concatenate_files

    with _open_staging(target) as staging, staging.open(target.path) as stream:
        concatenate_files([temporary for split in splits for temporary, _ in split.moves], stream)
    return StagedOutput(staging.moves, staging.obsolete_paths)


def _read_split(split: InputSplit) -> tuple[Cloud, Points]:
    if not split.path.exists():
        raise FileError(split.path, f"a worker cannot access it; {SHARED_PATHS_ADVICE}")
    try:
        if split.row_groups is None:
            cloud = registry.read_cloud(split.path, split.parse_options)
        else:
            from dbscan_gpu.files.formats import parquet

            with translate_file_errors(split.path, "truncated or damaged"):
                cloud = parquet.read_cloud(split.path, split.parse_options, split.row_groups)
        points = extract_points(cloud, split.selection)
    except FileError as error:
        raise _create_split_error(split, error.reason, error.row_index) from error
    if get_file_signature(split.path) != split.file_signature:
        raise FileError(split.path, "it changed during the run, or a worker sees another file")
    return cloud, points


def _create_split_error(split: InputSplit, reason: str, row_index: int | None = None) -> FileError:
    """Rows in `reason` count from the split's start, so only a first split keeps `row_index`."""
    start = split.row_groups.start if split.row_groups else 0
    if start:
        return FileError(split.path, f"from row group {start} on: {reason}")
    return FileError(split.path, reason, row_index)


@contextmanager
def _open_staging(target: Target) -> Iterator[Staging]:
    """A `Staging` that the client commits."""
    staging = Staging(target.tag)
    try:
        yield staging
        # Dask cannot stop a running task, so this one may have outlived its run.
        _check_marker(target)
    except BaseException:
        staging.discard()
        raise


def _check_marker(target: Target) -> None:
    if not target.marker.exists():
        raise FileError(target.path, f"a worker cannot access its directory; {SHARED_PATHS_ADVICE}")
