"""Plots of a comparison."""

from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from bench.implementations import COMMIT_SEPARATOR, IMPLEMENTATIONS
from bench.report import classify_workload, get_targets
from bench.results import Comparison, compute_speedup, find_device_competitor
from bench.runner import NOT_APPLICABLE, BenchmarkResult, BenchmarkRun
from bench.workloads import EPS_SERIES, SIZE_SERIES

_COLOURS = {name: f"C{index}" for index, name in enumerate(IMPLEMENTATIONS)}


def save_plots(comparison: Comparison, output_directory: Path) -> None:
    """Save each plot for which `comparison` has data."""
    for device in comparison.devices:
        _plot_speedups(comparison, device).savefig(output_directory / f"speed-up-{device}.png")
    instruction_set = comparison.instruction_set
    runs_by_name = {run.workload_name: run for run in comparison.runs}
    if len(runs := [runs_by_name[name] for name in SIZE_SERIES if name in runs_by_name]) > 1:
        figure = Figure(figsize=(8, 5), layout="constrained")
        axes = figure.subplots()
        row_counts = [run.row_count for run in runs]
        _plot_series(axes, runs, row_counts, lambda result: result.median_seconds)
        axes.set(
            xlabel="points",
            ylabel="seconds",
            title=f"3-D blobs of constant density ({instruction_set})",
        )
        figure.legend(loc="outside lower center", frameon=False, ncols=2)
        figure.savefig(output_directory / "time-against-n.png")
    if len(runs := [runs_by_name[name] for name in EPS_SERIES if name in runs_by_name]) > 1:
        figure = Figure(figsize=(10, 5), layout="constrained")
        time_axes, memory_axes = figure.subplots(ncols=2)
        eps_values = [run.eps for run in runs]
        _plot_series(time_axes, runs, eps_values, lambda result: result.median_seconds)
        figure.legend(loc="outside lower center", frameon=False, ncols=2)
        _plot_series(memory_axes, runs, eps_values, lambda result: result.peak_bytes / 1e6)
        time_axes.set(xlabel="eps", ylabel="seconds")
        memory_axes.set(xlabel="eps", ylabel="peak MB, excluding the input")
        figure.suptitle(f"{runs[0].row_count:,} points on surfaces in 3-D ({instruction_set})")
        figure.savefig(output_directory / "time-and-memory-against-eps.png")


def _plot_series(
    axes: Axes,
    runs: Sequence[BenchmarkRun],
    x_values: Sequence[float],
    get_y_value: Callable[[BenchmarkResult], float],
) -> None:
    """Plot one line per implementation, with one point per run."""
    for name in runs[0].results:
        results = {x: run.results[name] for x, run in zip(x_values, runs, strict=True)}
        if all(result.failure_reason == NOT_APPLICABLE for result in results.values()):
            continue
        series = {
            x: get_y_value(result) for x, result in results.items() if not result.failure_reason
        }
        statuses = {result.failure_reason or result.label_status for result in results.values()}
        failures = sorted({status.partition(" (")[0] for status in statuses if " (" in status})
        label = f"{name} ({' or '.join(failures)} on some)" if failures else name
        current_name, _, commit = name.partition(COMMIT_SEPARATOR)
        style, colour = "o:" if commit else "o-", _COLOURS[current_name]
        axes.loglog(list(series), list(series.values()), style, color=colour, label=label)
    axes.set_xticks(x_values, [f"{x:,}" for x in x_values])
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)


def _plot_speedups(comparison: Comparison, device: str) -> Figure:
    runs = sorted(comparison.runs, key=lambda run: (run.column_count, run.row_count))
    figure = Figure(figsize=(9, 1.5 + 0.24 * len(runs)), layout="constrained")
    axes = figure.subplots()
    axes.set_xscale("log")
    speedups = [compute_speedup(run, device) for run in runs]
    for y, (run, speedup) in enumerate(zip(runs, speedups, strict=True)):
        # Bars start at 1, so a slowdown extends to the left.
        bar_end = speedup or 1
        axes.barh(y, bar_end - 1, left=1, color="C0" if bar_end >= 1 else "C3")
        label = f" {speedup:.1f}x {find_device_competitor(run, device)}" if speedup else " no ratio"
        axes.text(max(bar_end, 1), y, label, va="center", fontsize=8)
    if device == "cpu":
        targets = [
            get_targets(classify_workload(run), comparison.instruction_set).min_speedup
            for run in runs
        ]
        axes.plot(targets, range(len(runs)), "|", color="orange", mew=2, ms=11, label="target")
        figure.legend(loc="outside lower right", frameon=False)
    bar_ends = [1, *filter(None, speedups)]
    axes.set_yticks(range(len(runs)), [run.workload_name for run in runs], parse_math=False)
    axes.set(xlim=(min(bar_ends) * 0.9, max(bar_ends) * 4), ylim=(len(runs), -1))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_title(f"Speed-up over the fastest competitor ({comparison.describe_device(device)})")
    return figure
