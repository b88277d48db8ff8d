"""The object table of files, as passes over their labelled splits."""

from collections.abc import Callable, Sequence
from itertools import accumulate, batched
from operator import call
from typing import Any, Protocol

import dask
from dask.task_spec import List, TaskRef
from distributed import Client, Future

from dbscan_gpu.analysis.summary.rows import LabelledRows, Reducer
from dbscan_gpu.distributed.shuffle import GraphBuilder
from dbscan_gpu.distributed.tile_tasks import InputSplit, SplitMetadata, read_labelled_rows
from dbscan_gpu.files.atomic import Staging
from dbscan_gpu.files.cloud import Array
from dbscan_gpu.files.groups import GroupKey
from dbscan_gpu.files.points import CoordinateSchema
from dbscan_gpu.parameters import Settings

# A task merges this many partial results, so that none holds those of every split.
MERGE_FAN_IN = 8


class SummaryWriter(Protocol):
    """The command's `--summary`."""

    def check_columns(self, schema: CoordinateSchema) -> None: ...

    def write_summary(
        self,
        staging: Staging,
        reduce: Reducer,
        schema: CoordinateSchema,
        group_columns: Sequence[str],
        group_names: Sequence[GroupKey],
        settings: Settings,
    ) -> None: ...


def add_row_tasks(
    graph: GraphBuilder,
    splits: Sequence[InputSplit],
    split_metadata: Sequence[SplitMetadata],
    group_codes: Sequence[Array],
    labels: Sequence[TaskRef],
) -> list[TaskRef]:
    """For each split, the task that returns its `LabelledRows`."""
    names = split_metadata[0].value_names
    offsets = accumulate((metadata.row_count for metadata in split_metadata[:-1]), initial=0)
    return [
        graph.add_task("dbscan-rows", read_labelled_rows, split, codes, names, offset, label_task)
        for split, codes, offset, label_task in zip(
            splits, group_codes, offsets, labels, strict=True
        )
    ]


class DaskReducer:
    """A `Reducer` over `LabelledRows` that the workers hold."""

    def __init__(self, client: Client, chunks: Sequence[Future]) -> None:
        self.client, self.chunks = client, chunks

    def __call__[Partial](
        self,
        compute: Callable[[LabelledRows], Partial],
        merge: Callable[[Sequence[Partial]], Partial],
    ) -> Partial:
        graph = GraphBuilder()
        # The functions hold arrays with a row for each cluster, so each is sent only once.
        compute_task, merge_task = (
            graph.add_task("dbscan-pass", _return_argument, each) for each in (compute, merge)
        )
        tasks = [
            graph.add_task("dbscan-partial", call, compute_task, chunk) for chunk in self.chunks
        ]
        while len(tasks) > 1:
            tasks = [
                graph.add_task("dbscan-combine", call, merge_task, List(*batch))
                for batch in batched(tasks, MERGE_FAN_IN)
            ]
        # Scattering would avoid the warning, but scattered data is lost with its worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            result: Partial = self.client.get(graph.tasks, tasks[0].key)
        return result


def _return_argument(argument: Any) -> Any:
    return argument
