"""The Markdown report of a comparison."""

from collections.abc import Callable, Iterator
from statistics import geometric_mean
from typing import NamedTuple

from bench.machine import AVX_512
from bench.markdown import TableRow, format_number, format_table
from bench.results import Comparison, compute_speedup, find_device_competitor
from bench.runner import BenchmarkResult, BenchmarkRun
from bench.workloads import REAL_WORKLOADS


class WorkloadClass(NamedTuple):
    """A class of workloads, with its speed-up targets on a CPU with AVX-512."""

    name: str
    mean_speedup: float
    min_speedup: float


_CLASS_3D = WorkloadClass("3-D", 20, 6)
_CLASS_2D = WorkloadClass("1-D and 2-D", 8, 2)
_CLASS_MEDIUM_DIMENSIONAL = WorkloadClass("4 to 32 columns", 20, 6)
_CLASS_HIGH_DIMENSIONAL = WorkloadClass("over 32 columns", 20, 4)
_CLASS_HAVERSINE = WorkloadClass("haversine", 30, 30)
_CLASS_SMALL = WorkloadClass("under 10,000 points", 1, 1)
_WORKLOAD_CLASSES = (
    _CLASS_3D,
    _CLASS_2D,
    _CLASS_MEDIUM_DIMENSIONAL,
    _CLASS_HIGH_DIMENSIONAL,
    _CLASS_HAVERSINE,
    _CLASS_SMALL,
)


def classify_workload(run: BenchmarkRun) -> WorkloadClass:
    if run.row_count < 10_000:
        return _CLASS_SMALL
    if run.metric == "haversine":
        return _CLASS_HAVERSINE
    if run.column_count <= 3:
        return _CLASS_3D if run.column_count == 3 else _CLASS_2D
    return _CLASS_MEDIUM_DIMENSIONAL if run.column_count <= 32 else _CLASS_HIGH_DIMENSIONAL


def get_targets(workload_class: WorkloadClass, instruction_set: str) -> WorkloadClass:
    """Return `workload_class` with its targets, which are two thirds without AVX-512."""
    name, mean_speedup, min_speedup = workload_class
    factor = 1 if instruction_set == AVX_512 else 2 / 3
    return WorkloadClass(name, mean_speedup * factor, min_speedup * factor)


def render_report(comparison: Comparison) -> str:
    runs, devices = comparison.runs, comparison.devices
    sections: dict[str, list[TableRow]] = {}
    speedup_columns: dict[str, tuple[str, str | None]] = {}
    for device in devices:
        for name in (None, *comparison.list_commit_names(device)):
            title = f"Speed-up over {name or 'the fastest competitor'}"
            sections[f"{title} ({comparison.describe_device(device)})"] = list(
                _summarise_classes(comparison, device, name)
            )
            speedup_columns[f"over {name}" if name else f"speed-up ({device})"] = device, name
    sections[f"Median time in ms, ± half the range ({comparison.instruction_set})"] = [
        {
            **_describe_workload(run),
            **_build_result_row(run, _format_time),
            **{heading: _format_speedup(run, *pair) for heading, pair in speedup_columns.items()},
        }
        for run in runs
    ]
    sections["Labels"] = [
        {
            **_build_result_row(run, lambda result: result.label_status),
            "reference": run.reference_name,
        }
        for run in runs
    ]
    sections[f"First call in ms ({comparison.instruction_set})"] = [
        _build_result_row(run, lambda result: result.first_call_seconds * 1e3) for run in runs
    ]
    sections["Peak memory of the first call in MB, excluding the input"] = [
        _build_result_row(run, lambda result: result.peak_bytes / 1e6) for run in runs
    ]
    environment = {**comparison.machine, "seed": str(comparison.seed)}
    sections["Environment"] = [{"name": key, "value": value} for key, value in environment.items()]
    return "\n".join(f"### {title}\n\n{format_table(rows)}\n" for title, rows in sections.items())


def _summarise_classes(
    comparison: Comparison, device: str, commit_name: str | None
) -> Iterator[TableRow]:
    runs = comparison.runs
    for workload_class in _WORKLOAD_CLASSES:
        class_runs = {
            run.workload_name: run for run in runs if classify_workload(run) == workload_class
        }
        if not class_runs:
            continue
        speedups = {
            name: speedup
            for name, run in class_runs.items()
            if (speedup := compute_speedup(run, device, commit_name))
        }
        real_speedups = [speedup for name, speedup in speedups.items() if name in REAL_WORKLOADS]
        row: dict[str, object] = {
            "class": workload_class.name,
            "workloads": len(class_runs),
            "geometric mean": _format_ratio(geometric_mean(speedups.values())) if speedups else "",
            "real data only": _format_ratio(geometric_mean(real_speedups)) if real_speedups else "",
            "minimum": _format_ratio(min(speedups.values())) if speedups else "",
            "no ratio": ", ".join(name for name in class_runs if name not in speedups),
        }
        if device == "cpu" and not commit_name:
            _, mean_target, min_target = get_targets(workload_class, comparison.instruction_set)
            row["target: mean, minimum"] = ", ".join(map(_format_ratio, (mean_target, min_target)))
            misses = {name: speedup for name, speedup in speedups.items() if speedup < min_target}
            if speedups and (mean := geometric_mean(speedups.values())) < mean_target:
                misses = {"the mean": mean, **misses}
            row["below target"] = ", ".join(
                f"{name} ({_format_ratio(speedup)})" for name, speedup in misses.items()
            )
        yield row


def _describe_workload(run: BenchmarkRun) -> TableRow:
    return {
        "workload": run.workload_name,
        "shape": f"{run.row_count:,} x {run.column_count}",
        "eps, min_samples": f"{run.eps:.6g}, {run.min_samples}",
    }


def _build_result_row(run: BenchmarkRun, get_cell: Callable[[BenchmarkResult], object]) -> TableRow:
    """Return one cell per implementation: its failure reason, or else `get_cell(result)`."""
    cells = {
        name: result.failure_reason or get_cell(result) for name, result in run.results.items()
    }
    return {"workload": run.workload_name, **cells}


def _format_time(result: BenchmarkResult) -> str:
    samples = result.sample_seconds
    if len(samples) > 1:
        variation = f"±{(max(samples) - min(samples)) / 2 / result.median_seconds:.0%}"
    else:
        variation = "(once)" if samples else "(first call)"
    warning = " wrong" if result.label_status.startswith("wrong") else ""
    return f"{format_number(result.median_seconds * 1e3)} {variation}{warning}"


def _format_speedup(run: BenchmarkRun, device: str, commit_name: str | None) -> str:
    if speedup := compute_speedup(run, device, commit_name):
        competitor_name = "" if commit_name else find_device_competitor(run, device)
        return f"{_format_ratio(speedup)} {competitor_name}"
    return "no ratio"


def _format_ratio(ratio: float) -> str:
    return f"{format_number(ratio)}x"
