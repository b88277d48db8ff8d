"""`dbscan-gpu eps`, and the eps that `cluster` takes when it is given none."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

from dbscan_gpu.cli import options, terminal

if TYPE_CHECKING:
    from dbscan_gpu.analysis.arguments import Table
    from dbscan_gpu.analysis.suggestion import Suggestion
    from dbscan_gpu.parameters import Settings

# The value of eps in the settings until the points are read.
PLACEHOLDER_EPS = 1.0

# Below this many values a bar would only flicker.
MIN_VALUES_FOR_PROGRESS = 30_000

# The sweep runs from half the suggestion to twice it.
SWEEP_FACTORS = [2 ** (step / 4) for step in range(-4, 5)]


def eps(
    files: options.Files,
    min_samples: options.MinSamples = 5,
    plot: Annotated[
        Path | None,
        Option(metavar="FILE", help="Draw the k-distances and the sweep: PNG, JPG, PDF or SVG."),
    ] = None,
    columns: options.Columns = None,
    lat: options.Lat = None,
    lon: options.Lon = None,
    exclude_class: options.ExcludeClass = None,
    where: options.Where = None,
    standardize: options.Standardize = False,
    metric: options.Metric = None,
    boxsize: options.Boxsize = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing figure.")] = False,
    decimal: options.Decimal = None,
    header: options.Header = None,
    fields: options.Fields = None,
    input_format: options.InputFormat = None,
    dataset: options.Dataset = None,
    device: options.Device = "auto",
    jobs: options.Jobs = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Suggest eps, and show what the values around it and the stable ranges give."""
    from dbscan_gpu.analysis.arguments import check_k_distance_metric
    from dbscan_gpu.analysis.suggestion import round_eps_up
    from dbscan_gpu.analysis.sweeping import sweep_points
    from dbscan_gpu.arrays.validation import check_points
    from dbscan_gpu.cli.auxiliary_outputs import check_figure_path
    from dbscan_gpu.cli.loading import apply_file_defaults, load_inputs
    from dbscan_gpu.cli.report import NO_CLASS_MATCH
    from dbscan_gpu.files.output_paths import plan_outputs
    from dbscan_gpu.files.parallel import use_threads
    from dbscan_gpu.files.points import standardize_columns
    from dbscan_gpu.metrics.spec import MAX_EPS, MIN_EPS
    from dbscan_gpu.parameters import check_settings

    selection = options.parse_selection(
        columns=columns,
        lat=lat,
        lon=lon,
        metric=metric,
        exclude_class=exclude_class,
        where=where,
        standardize=standardize,
        boxsize=boxsize,
    )
    parse_options, lengths = (
        options.build_parse_options(files, decimal, header, fields, input_format, dataset),
        options.parse_boxsize(boxsize),
    )
    selection = apply_file_defaults(selection, files, parse_options)
    settings = check_settings(
        PLACEHOLDER_EPS,
        min_samples=min_samples,
        metric=selection.metric,
        boxsize=lengths,
        device=device,
        n_jobs=jobs,
    )
    check_k_distance_metric(settings)
    if plot:
        check_figure_path(plot)
    plan_outputs(files, None, overwrite=overwrite, other_paths=[plot] if plot else [])

    with use_threads(jobs):
        points = load_inputs(files, selection, parse_options)[1]
    if points.groups is not None and (points.groups != points.groups[:1]).any():
        raise ValueError("eps is suggested for one frame; select it, as in --where 'frame == 0'")
    if selection.exclude_classes and not points.excluded_count:
        terminal.show_warnings([NO_CLASS_MATCH])
    X = standardize_columns(points.X) if standardize else check_points(points.X)
    suggestion = _run_suggestion(X, settings)
    settings = settings._replace(eps=suggestion.eps)
    eps_values = [round_eps_up(suggestion.eps * factor) for factor in SWEEP_FACTORS]
    eps_values = [value for value in eps_values if MIN_EPS <= value <= MAX_EPS]
    middle_values = [eps_range.middle_eps for eps_range in suggestion.stable_ranges]
    with terminal.track_phase("sweeping") as report_progress:
        table = sweep_points(
            X, eps_values + middle_values, settings, suggestion.spanning_tree, report_progress
        )
    value_rows = zip(*(column.tolist() for column in table.values()), strict=True)
    rows = [dict(zip(table, row, strict=True)) for row in value_rows]
    if plot:
        table = {name: column[: len(eps_values)] for name, column in table.items()}
        _write_figure(plot, suggestion.spanning_tree.core_distances, table, settings)
    report = {
        "eps": settings.eps,
        "min_samples": settings.min_samples,
        "metric": settings.metric.name,
        "columns": points.schema.names,
        "points": len(X),
        "sweep": rows[: len(eps_values)],
        "stable_ranges": [
            {"min_eps": eps_range.min_eps, "max_eps": eps_range.max_eps, **row}
            for eps_range, row in zip(
                suggestion.stable_ranges, rows[len(eps_values) :], strict=True
            )
        ],
        "warning": suggestion.problem,
        "written": [str(plot)] if plot else [],
    }
    if as_json:
        terminal.write_stdout(json.dumps(report))
    else:
        _print_tables(report, settings)


def check_can_suggest(
    settings: Settings, weight: str | None, groups: str | None, scheduler: str | None
) -> None:
    """Raise BadParameter if an option of `cluster` rules out suggesting eps."""
    for option, is_given in (
        ("--weight", weight is not None),
        ("--groups", groups is not None),
        ("--scheduler", scheduler is not None),
        ("--time-eps", settings.time_eps is not None),
        (f"--metric {settings.metric.name}", settings.metric.norm is None),
    ):
        if is_given:
            raise BadParameter(f"eps cannot be suggested with {option}; pass --eps")


def apply_suggested_eps(X: Any, settings: Settings) -> Settings:
    """Return `settings` with the suggested eps, and print it."""
    if len(X) < settings.min_samples:
        terminal.write_stderr(
            "There are fewer points than --min-samples, so eps makes no difference."
        )
        return settings
    settings = settings._replace(eps=_run_suggestion(X, settings).eps)
    terminal.write_stderr(
        f"No --eps was given, so the suggested {_format_eps(settings)} is used. "
        "`dbscan-gpu eps` shows the alternatives."
    )
    return settings


def _run_suggestion(X: Any, settings: Settings) -> Suggestion:
    from dbscan_gpu.analysis.suggestion import compute_suggestion

    shows_progress = X.size >= MIN_VALUES_FOR_PROGRESS and terminal.is_progress_enabled()
    suggestion = compute_suggestion(X, settings._replace(progress=shows_progress))
    if suggestion.problem:
        terminal.show_warnings([f"{suggestion.problem}; try `cluster --method hdbscan`"])
    return suggestion


def _write_figure(path: Path, distances: Any, table: Table, settings: Settings) -> None:
    from dbscan_gpu import plot
    from dbscan_gpu.cli.auxiliary_outputs import stage_figure
    from dbscan_gpu.files.atomic import Staging

    with Staging() as staging, stage_figure(staging, path, (11, 4.2)) as figure:
        left, right = figure.subplots(1, 2)
        plot.k_distances(distances, left, eps=settings.eps).set_title(f"k = {settings.min_samples}")
        plot.sweep(table, right, eps=settings.eps)


def _print_tables(report: dict[str, Any], settings: Settings) -> None:
    from dbscan_gpu.cli.report import abbreviate_names

    def format_row(row: dict[str, Any]) -> str:
        noise, largest = (row[name] / report["points"] for name in ("n_noise", "largest"))
        return f"{row['eps']:>10g}{row['n_clusters']:>11,}{noise:>9.1%}{largest:>9.1%}"

    headings = f"{'eps':>10}{'clusters':>11}{'noise':>9}{'largest':>9}"
    lines = [
        f"Suggested eps: {_format_eps(settings)} (min_samples {settings.min_samples}, "
        f"{settings.metric.name}, {report['points']:,} points of "
        f"{abbreviate_names(report['columns'])})",
        "",
        headings,
    ]
    for row in report["sweep"]:
        marker = "  <- suggested" if row["eps"] == settings.eps else ""
        lines.append(format_row(row) + marker)
    if report["stable_ranges"]:
        lines += ["", "Ranges in which the clusters change little:", f"{headings}  range"]
    for row in report["stable_ranges"]:
        bounds = f"  {row['min_eps']:g} to {row['max_eps']:g}"
        lines.append(format_row(row) + bounds)
    for line in lines:
        terminal.write_stdout(line)


def _format_eps(settings: Settings) -> str:
    return f"{settings.eps:g} {settings.metric.eps_unit}".rstrip()
