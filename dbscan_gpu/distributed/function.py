"""DBSCAN on Dask arrays and data frames."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, TaskRef
from numpy.typing import ArrayLike

from dbscan_gpu.arrays.scalars import check_count
from dbscan_gpu.arrays.time_windows import check_has_both
from dbscan_gpu.arrays.validation import (
    check_one_per_row,
    check_points,
    convert_to_numbers,
    get_column_names,
)
from dbscan_gpu.distributed.chunk_statistics import (
    WeightStatistics,
    check_partitionable_metric,
    check_weight_statistics,
    compute_chunk_statistics,
    compute_min_sample_size,
    compute_weight_statistics,
    raise_first_error,
    read_weights,
    verify_checksum,
)
from dbscan_gpu.distributed.graph import add_fit_tasks
from dbscan_gpu.distributed.plan import build_partition_plan
from dbscan_gpu.distributed.shuffle import GraphBuilder
from dbscan_gpu.distributed.times import (
    align_time_chunks,
    inspect_time_chunk,
    split_into_time_chunks,
)
from dbscan_gpu.errors import InputError, ParameterError
from dbscan_gpu.metrics.column_order import check_column_order
from dbscan_gpu.metrics.spaces import check_boxsize, check_column_eps
from dbscan_gpu.parameters import check_settings


def fit_predict(
    X: Any,
    eps: float | ArrayLike = 0.5,
    *,
    min_samples: int = 5,
    metric: str = "minkowski",
    p: float | None = None,
    sample_weight: Any = None,
    min_cluster_size: int | None = None,
    boxsize: ArrayLike | None = None,
    device: str = "auto",
    n_jobs: int | None = 1,
    n_parts: int | None = None,
    times: Any = None,
    time_eps: float | timedelta | np.timedelta64 | None = None,
    max_cluster_size: int | None = None,
) -> da.Array:
    """Cluster points that are distributed over Dask's workers, with the labels of `dbscan`.

    The call reads `X` once, to validate it and to divide space into partitions. The clustering runs
    when the result is computed; it reads `X` again, and raises a `ValueError` if `X` has changed.
    Both passes use the active `Client`, or else local threads.

    Parameters
    ----------
    X : Dask array or data frame of shape (n_samples, n_features)
        The points, in any order. Chunks may be empty or of unknown size.
    eps, min_samples, min_cluster_size, boxsize, time_eps, max_cluster_size
        As in `dbscan_gpu.DBSCAN`.
    metric, p
        As in `dbscan_gpu.dbscan`, for the metrics that have a kernel. The default is Euclidean.
    sample_weight : Dask array or series, array-like or number, optional
        Each row's contribution to `min_samples`. Its chunks may differ from those of `X`.
    device : str, default="auto"
        The device on which each worker fits its partitions.
    n_jobs : int or None, default=1
        CPU threads for each partition. Dask already fits one partition on each of its threads.
    n_parts : int, optional
        The maximum number of spatial partitions. By default each has a few million points.
    times : Dask array or series, or array-like, optional
        As in `dbscan_gpu.DBSCAN.fit`. Its chunks may differ from those of `X`.

    Returns
    -------
    labels : Dask array of shape (n_samples,)
        Each row's cluster, or -1 for noise, as int64 in the chunks of `X`.

    Warns
    -----
    RuntimeWarning
        If the partitions' halos would copy most of the data.

    Examples
    --------
    >>> import dask.array as da
    >>> from dbscan_gpu.distributed import fit_predict
    >>> X = da.from_array([[0, 0], [9, 9], [0, 1], [0, 2]], chunks=2)
    >>> fit_predict(X, eps=1, min_samples=3).compute()
    array([ 0, -1,  0,  0])
    """
    settings = check_settings(
        eps,
        min_samples=min_samples,
        metric=metric,
        p=p,
        n_jobs=n_jobs,
        device=device,
        min_cluster_size=min_cluster_size,
        boxsize=boxsize,
        max_cluster_size=max_cluster_size,
        time_eps=time_eps,
    )
    check_partitionable_metric(settings)
    n_parts = None if n_parts is None else check_count("n_parts", n_parts)
    chunks = _split_into_row_chunks(X)
    check_boxsize(boxsize, X.shape[1], settings.metric)
    if settings.column_eps is not None:
        check_column_eps(settings.column_eps, X.shape[1])
    check_column_order(get_column_names(X), settings.metric)
    weights = _convert_weights_to_dask(sample_weight)
    check_has_both(times, settings.time_eps)
    time_chunks = split_into_time_chunks(times)

    min_sample_size = compute_min_sample_size(len(chunks), n_parts)
    inspect_points, inspect_weights = map(
        dask.delayed, (compute_chunk_statistics, compute_weight_statistics)
    )
    chunk_statistics, weight_statistics, time_statistics = dask.compute(
        [inspect_points(chunk, settings, min_sample_size, i) for i, chunk in enumerate(chunks)],
        [] if weights is None else [inspect_weights(chunk) for chunk in weights.to_delayed().flat],
        _inspect_times(time_chunks, min_sample_size),
    )
    raise_first_error(chunk_statistics)
    has_negative_weights = check_weight_statistics(weight_statistics)
    row_counts = tuple(statistics.row_count for statistics in chunk_statistics)
    weight_chunks = []
    if weights is not None:
        weight_chunks = _align_weights(weights, weight_statistics, row_counts)
    raise_first_error(time_statistics)
    time_counts = tuple(statistics.row_count for statistics in time_statistics)
    if time_chunks and time_counts != row_counts:
        time_chunks = align_time_chunks(time_chunks, time_counts, row_counts)
        (time_statistics,) = dask.compute(_inspect_times(time_chunks, min_sample_size))
    if not any(row_counts):
        return _copy_row_chunks(X, da.empty(0, chunks=(row_counts,), dtype=np.int64))

    graph = GraphBuilder()
    plan, destinations = build_partition_plan(
        chunk_statistics, settings, n_parts, has_negative_weights, time_statistics=time_statistics
    )
    weight_tasks = [TaskRef(chunk.key) for chunk in weight_chunks] or [None] * len(chunks)
    time_tasks = [TaskRef(chunk.key) for chunk in time_chunks] or [None] * len(chunks)
    inputs = [
        List(TaskRef(chunk.key), weight_task, None, time_task)
        for chunk, weight_task, time_task in zip(chunks, weight_tasks, time_tasks, strict=True)
    ]
    name = add_fit_tasks(graph, inputs, plan, destinations, settings).labels[0].key[0]
    # All the chunks of a collection share its graph, so the first represents it.
    tasks = HighLevelGraph.from_collections(
        name, graph.tasks, [chunks[0], *weight_chunks[:1], *time_chunks]
    )
    return _copy_row_chunks(X, da.Array(tasks, name, (row_counts,), meta=np.empty(0, np.int64)))


def _inspect_times(chunks: Sequence[Delayed], min_sample_size: int) -> list[Delayed]:
    inspect = dask.delayed(inspect_time_chunk)
    return [inspect(chunk, min_sample_size, seed) for seed, chunk in enumerate(chunks)]


def _split_into_row_chunks(X: Any) -> list[Delayed]:
    """The chunks of `X`, each with all the columns."""
    if isinstance(X, da.Array):
        if X.ndim != 2:
            raise InputError(f"X must be 2-D, with one point a row; got shape {X.shape}", "X")
        if np.isnan(X.shape[1]):
            raise InputError(
                "X must have a known number of columns; call X.compute_chunk_sizes()", "X"
            )
        check_points(np.empty((0, X.shape[1]), X.dtype))
        return list(X.rechunk({1: -1}).to_delayed().flat)
    if not (dask.is_dask_collection(X) and hasattr(X, "columns")):
        expected = "a Dask array or data frame (for points in memory, use dbscan_gpu.dbscan)"
        raise ParameterError("X", expected, type(X).__name__)
    chunks: list[Delayed] = X.to_delayed()
    # Dask's optimiser may fuse small chunks, but the labels must be aligned with those of X.
    return chunks if len(chunks) == X.npartitions else X.to_delayed(optimize_graph=False)


def _convert_weights_to_dask(sample_weight: Any) -> Any:
    """`sample_weight` as a 0-D or 1-D Dask array; None stays None."""
    if sample_weight is None:
        return None
    if not dask.is_dask_collection(sample_weight):
        sample_weight = da.from_array(convert_to_numbers("sample_weight", sample_weight))
    elif not isinstance(sample_weight, da.Array):
        sample_weight = sample_weight.to_dask_array()
    if sample_weight.ndim > 1:
        raise InputError(
            f"sample_weight must be 1-D; got shape {sample_weight.shape}", "sample_weight"
        )
    return sample_weight


def _align_weights(
    weights: da.Array, statistics: Sequence[WeightStatistics], row_counts: tuple[int, ...]
) -> list[Delayed]:
    """`weights`, verified against the checksums in `statistics`, in chunks of `row_counts`."""
    if weights.ndim:
        weights = _declare_chunk_sizes(weights, tuple(chunk.row_count for chunk in statistics))
        check_one_per_row("sample_weight", weights, sum(row_counts))
    checksums = np.array([chunk.checksum for chunk in statistics]).reshape(weights.numblocks)
    meta = np.empty((0,) * weights.ndim, weights.dtype)
    weights = weights.map_blocks(partial(_verify_weights, checksums), meta=meta)
    if weights.ndim == 0:
        weights = da.broadcast_to(weights, (sum(row_counts),), chunks=(row_counts,))
    return list(weights.rechunk((row_counts,), method="tasks").to_delayed())


def _verify_weights(checksums: Any, chunk: Any, block_id: tuple[int, ...] = ()) -> Any:
    return verify_checksum("sample_weight", read_weights(chunk), checksums[block_id])


def _copy_row_chunks(X: Any, labels: da.Array) -> da.Array:
    """Declare the chunk sizes of `X` for `labels`: Dask cannot align unknown with known sizes."""
    return _declare_chunk_sizes(labels, X.chunks[0]) if isinstance(X, da.Array) else labels


def _declare_chunk_sizes(values: da.Array, sizes: tuple[float, ...]) -> da.Array:
    return da.Array(values.dask, values.name, (sizes,), meta=values)
