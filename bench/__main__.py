"""Compare dbscan_gpu with other DBSCAN implementations, or profile it alone."""

import secrets
from collections.abc import Callable, Iterator
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

import psutil
import typer
from typer import Argument, Option

from bench import machine, workloads
from bench.commits import build_commit_implementation, export_commit
from bench.implementations import IMPLEMENTATIONS
from bench.markdown import TableRow, format_number, format_table
from bench.plots import save_plots
from bench.report import render_report
from bench.results import Comparison
from bench.runner import NOT_APPLICABLE, BenchmarkRun, RunLimits, run_benchmark
from bench.workloads import Workload

app = typer.Typer(help=__doc__, add_completion=False, no_args_is_help=True)

DEFAULT_OUTPUT_DIRECTORY = Path("bench-results")
JSON_FILE_NAME = "comparison.json"
OutputDirectory = Annotated[Path, Option("--out", "-o", help="Output directory.")]

STUDY_MODULES = {
    "phases": "bench.phases",
    "nearest": "bench.nearest",
    **dict.fromkeys(("scale", "small", "startup", "compilation", "cliffs"), "bench.studies"),
    **dict.fromkeys(("features", "outlier", "groups", "boxsize"), "bench.features"),
    **dict.fromkeys(("sweep", "suggestion"), "bench.eps"),
}


@app.command("compare")
def compare_implementations(
    workload_patterns: Annotated[
        list[str] | None,
        Argument(help="Workload names, patterns such as '*-2d-*', real, generated or large."),
    ] = None,
    implementation_names: Annotated[
        list[str] | None,
        Option("--contender", "-c", help=f"Implementation to time: {', '.join(IMPLEMENTATIONS)}."),
    ] = None,
    revisions: Annotated[
        list[str] | None, Option("--against", help="Also time dbscan_gpu at this git commit.")
    ] = None,
    input_path: Annotated[
        Path | None, Option("--file", exists=True, help="Point file to cluster. Requires --eps.")
    ] = None,
    eps: Annotated[float | None, Option(help="For --file.")] = None,
    min_samples: Annotated[int, Option(help="For --file.")] = 5,
    metric: Annotated[
        Literal["euclidean", "cosine", "cityblock", "chebyshev", "haversine"],
        Option(help="For --file."),
    ] = "euclidean",
    columns: Annotated[str | None, Option(help="For --file, as in dbscan-gpu cluster.")] = None,
    seed: Annotated[int | None, Option(help="For generated workloads. Default: random.")] = None,
    max_repeats: Annotated[
        int, Option("--repeats", help="Maximum number of warm samples.")
    ] = RunLimits.max_repeats,
    budget_seconds: Annotated[
        float, Option("--budget", help="Seconds of warm samples per implementation.")
    ] = RunLimits.budget_seconds,
    timeout_seconds: Annotated[
        float, Option("--timeout", help="Timeout per call, in seconds.")
    ] = RunLimits.timeout_seconds,
    disable_cutoff: Annotated[
        bool, Option("--patient/--no-patient", help="Let slow competitors run until --timeout.")
    ] = False,
    memory_limit_gb: Annotated[
        float | None, Option("--memory", help="GB per implementation. Default: half of the RAM.")
    ] = None,
    output_directory: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    """Time every implementation on every workload, and validate the labels."""
    if unknown_names := set(implementation_names or ()) - set(IMPLEMENTATIONS):
        raise typer.BadParameter(f"unknown implementation {', '.join(sorted(unknown_names))}")
    devices = ("cpu", "cuda") if machine.query_gpu() else ("cpu",)
    implementations = [
        implementation
        for name, implementation in IMPLEMENTATIONS.items()
        if (
            name in implementation_names
            if implementation_names
            else implementation.device in devices
        )
    ]
    current_implementations = [item for item in implementations if item.is_dbscan_gpu]
    for revision in revisions or ():
        if not current_implementations:
            raise typer.BadParameter("with --contender, --against requires -c ours or -c ours-cuda")
        try:
            source_root = export_commit(revision, output_directory / "commits")
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint="--against") from error
        implementations += [
            build_commit_implementation(item, source_root) for item in current_implementations
        ]
    memory_bytes = memory_limit_gb * 1e9 if memory_limit_gb else psutil.virtual_memory().total / 2
    limits = RunLimits(max_repeats, budget_seconds, timeout_seconds, memory_bytes=memory_bytes)
    if disable_cutoff:
        limits = replace(
            limits,
            min_timeout_seconds=timeout_seconds,
            baseline_min_timeout_seconds=timeout_seconds,
        )
    seed = secrets.randbelow(10**6) if seed is None else seed
    default_patterns = [] if input_path else ["real", "generated"]
    loaders: dict[str, Callable[[], Workload]] = {
        name: partial(workloads.load_workload, name, seed)
        for name in _expand_patterns(workload_patterns or default_patterns)
    }
    if input_path:
        if eps is None:
            raise typer.BadParameter("--file requires --eps")
        loaders[input_path.name] = partial(
            workloads.load_file, input_path, eps, min_samples, metric, columns
        )

    output_directory.mkdir(parents=True, exist_ok=True)
    json_path = output_directory / JSON_FILE_NAME
    distributions = [implementation.distribution for implementation in implementations]
    comparison = Comparison(seed, machine.describe_machine(distributions))
    print(f"Instruction set: {comparison.instruction_set}")
    for name, load_workload in loaders.items():
        run = run_benchmark(name, load_workload(), implementations, limits)
        comparison.runs.append(run)
        comparison.save_json(json_path)
        print(_format_progress(run), flush=True)
    render_comparison(json_path)


def _expand_patterns(patterns: list[str]) -> Iterator[str]:
    real_names = list(workloads.REAL_WORKLOADS) if workloads.DATA_DIRECTORY.is_dir() else []
    suites = {
        "real": real_names,
        "generated": workloads.GENERATED_WORKLOADS,
        "large": workloads.LARGE_WORKLOADS,
    }
    default_names = [*real_names, *workloads.GENERATED_WORKLOADS]
    for pattern in patterns:
        if pattern in suites:
            yield from suites[pattern]
        elif matches := [name for name in default_names if fnmatch(name, pattern)]:
            yield from matches
        elif workloads.GENERATED_NAME_PATTERN.fullmatch(pattern):
            yield pattern
        else:
            raise typer.BadParameter(
                f"no workload matches {pattern!r}. Default workloads: {', '.join(default_names)}"
            )


def _format_progress(run: BenchmarkRun) -> str:
    summaries = [
        f"{name} {result.failure_reason}"
        if result.failure_reason
        else f"{name} {format_number(result.median_seconds * 1e3)} ms, {result.label_status}"
        for name, result in run.results.items()
        if result.failure_reason != NOT_APPLICABLE
    ]
    return f"{run.workload_name}: {'; '.join(summaries)}"


@app.command("render")
def render_comparison(
    json_path: Annotated[Path, Argument(exists=True)] = DEFAULT_OUTPUT_DIRECTORY / JSON_FILE_NAME,
) -> None:
    """Write the Markdown report and the plots beside a complete or partial comparison.json."""
    comparison = Comparison.load_json(json_path)
    report_path = json_path.with_suffix(".md")
    report_path.write_text(render_report(comparison), encoding="utf-8")
    save_plots(comparison, json_path.parent)
    print(f"Wrote {report_path} and the plots beside it.")


@app.command("study")
def run_study(
    study_name: Annotated[str, Argument(help=f"One of {', '.join(STUDY_MODULES)}.")],
    workload_names: Annotated[
        list[str] | None,
        Argument(help="Workloads that replace the defaults; for cliffs, shape name prefixes."),
    ] = None,
    output_directory: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    """Measure one aspect of dbscan_gpu on the CPU."""
    if study_name not in STUDY_MODULES:
        raise typer.BadParameter(f"unknown study {study_name!r}: {', '.join(STUDY_MODULES)}")
    measure_rows = getattr(import_module(STUDY_MODULES[study_name]), f"run_{study_name}_study")
    description = machine.describe_machine()
    title = f"### {study_name} ({description[machine.INSTRUCTION_SET_KEY]})\n"
    print(title)
    environment = "; ".join(f"{key}: {value}" for key, value in description.items())
    output_directory.mkdir(parents=True, exist_ok=True)
    report_path = output_directory / f"{study_name}.md"
    rows: list[TableRow] = []
    for row in measure_rows(workload_names or []):
        rows.append(row)
        table = format_table(rows)
        report_path.write_text(f"{title}\n{table}\n\n{environment}\n", encoding="utf-8")
        print(table if len(rows) == 1 else table.rpartition("\n")[2], flush=True)


if __name__ == "__main__":
    app()
