"""`dbscan-gpu cluster --scheduler`: the same command, on Dask's workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from dbscan_gpu.cli import terminal

if TYPE_CHECKING:
    from distributed import Client

    from dbscan_gpu.cli.report import Report
    from dbscan_gpu.cli.summary_output import SummaryOutput
    from dbscan_gpu.files.cloud import ParseOptions
    from dbscan_gpu.files.output_paths import Outputs
    from dbscan_gpu.files.points import CoordinateSchema, Selection
    from dbscan_gpu.parameters import Settings

LOCAL = "local"

Scheduler = Annotated[
    str | None,
    Option(
        metavar="local|ADDRESS",
        help="Run on Dask, for files that together exceed memory: on this machine, or on the "
        "cluster at this address.",
    ),
]


def check_options(
    scheduler: str,
    *,
    standardize: bool,
    split: Path | None,
    jobs: int | None,
    plot: Path | None,
) -> None:
    """Raise BadParameter for the options that are unsupported on Dask."""
    if not scheduler.strip():
        raise BadParameter(f"--scheduler must be {LOCAL} or an address, but is empty")
    given = {"--standardize": standardize, "--split": split, "--plot": plot}
    if conflicts := [name for name, is_given in given.items() if is_given]:
        raise BadParameter(f"--scheduler cannot be used with {' or '.join(conflicts)}")
    if jobs is not None and scheduler != LOCAL:
        raise BadParameter(
            "--jobs cannot be used with a scheduler's address: the workers set their threads"
        )


def run_on_dask(
    scheduler: str,
    files: Sequence[Path],
    selection: Selection,
    parse_options: ParseOptions,
    settings: Settings,
    outputs: Outputs,
    summary_output: SummaryOutput | None,
    start_time: float,
    complete_settings: Callable[[Settings, CoordinateSchema], Settings],
) -> Report:
    """Cluster the files and write the outputs. `start_time` is when the command began."""
    from dbscan_gpu.cli.report import Report
    from dbscan_gpu.distributed.chunk_statistics import check_partitionable_metric
    from dbscan_gpu.distributed.tiles import cluster_tiles, list_splits
    from dbscan_gpu.files.atomic import Staging

    check_partitionable_metric(settings)
    with Staging() as staging:
        splits = list_splits(files, selection, parse_options, outputs, staging)
        with (
            _connect_client(scheduler, settings.n_jobs) as client,
            terminal.track_phase("clustering") as report_progress,
        ):
            fit_start_time = perf_counter()
            result = cluster_tiles(
                client,
                splits,
                settings._replace(n_jobs=1),
                staging,
                report_progress,
                summary_output,
                complete_settings,
            )
            fit_seconds = perf_counter() - fit_start_time
    device, seconds = ", ".join(result.devices), perf_counter() - start_time
    terminal.show_warnings(result.warnings)
    written_paths = [*outputs.targets, *([summary_output.path] if summary_output else [])]
    return Report(
        result.counts,
        result.schema.names,
        result.settings,
        device,
        fit_seconds,
        seconds,
        written_paths,
        result.excluded_count,
        removed_counts=result.removed_counts,
        column_scales=result.schema.scales,
    )


@contextmanager
def _connect_client(scheduler: str, n_jobs: int | None) -> Iterator[Client]:
    from distributed import Client, KilledWorker

    from dbscan_gpu.distributed.local_cluster import start_local_cluster
    from dbscan_gpu_kernels.cpu import resolve_thread_count

    with ExitStack() as stack:
        cluster = scheduler
        if scheduler == LOCAL:
            cluster = stack.enter_context(start_local_cluster(resolve_thread_count(n_jobs)))
        try:
            yield stack.enter_context(Client(cluster))
        except KilledWorker as error:
            cause = "workers terminated repeatedly, most likely for lack of memory"
            advice = (
                "each thread loads a file or a row group, so use smaller files or fewer threads"
            )
            raise MemoryError(f"{cause}; {advice}") from error
