"""`dbscan-gpu cluster`: cluster input files and write labelled copies."""

from pathlib import Path
from time import perf_counter
from typing import Annotated, Literal

from typer import BadParameter, Option

from dbscan_gpu.cli import methods, neighbourhood, options, terminal
from dbscan_gpu.cli import scheduler as dask_runner
from dbscan_gpu.cli.eps import PLACEHOLDER_EPS, apply_suggested_eps, check_can_suggest

# Below this many values a bar would only flicker.
MIN_VALUES_FOR_PROGRESS = 300_000


def cluster(
    files: options.Files,
    eps: neighbourhood.Eps = None,
    min_samples: methods.MinSamples = None,
    method: methods.MethodOption = methods.Method.DBSCAN,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="PATH", help="The labelled file, or a directory of them."),
    ] = None,
    columns: options.Columns = None,
    lat: options.Lat = None,
    lon: options.Lon = None,
    weight: options.Weight = None,
    groups: options.Groups = None,
    time: neighbourhood.Time = None,
    time_eps: neighbourhood.TimeEps = None,
    date_order: neighbourhood.DateOrderOption = None,
    exclude_class: options.ExcludeClass = None,
    where: options.Where = None,
    standardize: options.Standardize = False,
    metric: options.Metric = None,
    boxsize: options.Boxsize = None,
    min_cluster_size: Annotated[
        int | None, Option(metavar="N", help="Turn smaller clusters into noise.  [hdbscan: 5]")
    ] = None,
    max_cluster_size: Annotated[
        int | None,
        Option(metavar="N", help="Turn larger clusters into noise; hdbscan takes their parts."),
    ] = None,
    drop_noise: Annotated[
        bool, Option("--drop-noise", help="Leave the noise (-1) out of the labelled files.")
    ] = False,
    split: Annotated[
        Path | None, Option(metavar="DIR", help="Write one file for each cluster here.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the clusters: PNG, JPG, PDF or SVG.")
    ] = None,
    view: Annotated[
        Literal["auto", "top", "3d"], Option(help="Plot three columns from above, or in 3-D.")
    ] = "auto",
    summary: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Write a table of the clusters: CSV, TSV, Parquet, GeoPackage or GeoJSON.",
        ),
    ] = None,
    aggregate: Annotated[
        list[str] | None,
        Option(metavar="LIST", help="Add these columns' mean, min, max and sum to the summary."),
    ] = None,
    geometry: Annotated[
        bool, Option("--geometry", help="Add hulls and oriented boxes to the summary.")
    ] = False,
    output_format: Annotated[
        str | None,
        Option(
            "--format",
            metavar="SUFFIX",
            help="The format of files written into a directory.  [default: the input's]",
        ),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace existing files, or an existing ClusterID field.")
    ] = False,
    decimal: options.Decimal = None,
    header: options.Header = None,
    fields: options.Fields = None,
    input_format: options.InputFormat = None,
    dataset: options.Dataset = None,
    label_field: options.LabelField = "ClusterID",
    device: options.Device = "auto",
    jobs: options.Jobs = None,
    scheduler: dask_runner.Scheduler = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Cluster files, and write them again with labels.

    The new field is ClusterID: 0, 1, ... for clusters, -1 for noise, and -2 for rows that were
    not clustered. With no file to write, only the report is printed.
    """
    start_time = perf_counter()
    from dbscan_gpu.arrays.validation import check_points
    from dbscan_gpu.cli.auxiliary_outputs import AuxiliaryOutputs
    from dbscan_gpu.cli.loading import apply_file_defaults, load_inputs
    from dbscan_gpu.cli.report import Report, count_labels
    from dbscan_gpu.cli.summary_output import SummaryOutput
    from dbscan_gpu.clustering.fitting import fit_points
    from dbscan_gpu.files.atomic import Staging, get_file_signature
    from dbscan_gpu.files.output_paths import plan_outputs
    from dbscan_gpu.files.parallel import use_threads
    from dbscan_gpu.files.points import standardize_columns
    from dbscan_gpu.files.registry import release_memory
    from dbscan_gpu.files.writers import Writers
    from dbscan_gpu.parameters import check_settings
    from dbscan_gpu.runtime.dispatch import resolve_device

    if (drop_noise or output_format) and not (output or split):
        raise BadParameter("--drop-noise and --format need --output or --split")
    if (aggregate or geometry) and not summary:
        raise BadParameter("--aggregate and --geometry need --summary")
    drops_noise, excludes_classes = drop_noise and output is not None, bool(exclude_class)
    hierarchy = methods.parse_hierarchy(
        method,
        min_cluster_size,
        max_cluster_size,
        eps=eps,
        time_eps=time_eps,
        weight=weight,
        scheduler=scheduler,
    )
    radii = neighbourhood.parse_neighbourhood(eps, time, time_eps, summary is not None)
    needs_suggestion = eps is None and hierarchy is None
    if scheduler is not None:
        dask_runner.check_options(
            scheduler,
            standardize=standardize,
            split=split,
            jobs=jobs,
            plot=plot,
        )
    selection = options.parse_selection(
        columns=columns,
        lat=lat,
        lon=lon,
        metric=metric,
        weight=weight,
        groups=groups,
        exclude_class=exclude_class,
        where=where,
        standardize=standardize,
        boxsize=boxsize,
    )._replace(aggregates=tuple(aggregate or ()), time=time, date_order=date_order)
    parse_options = options.build_parse_options(
        files, decimal, header, fields, input_format, dataset, label_field
    )
    selection = apply_file_defaults(selection, files, parse_options)
    settings = check_settings(
        PLACEHOLDER_EPS if eps is None else radii.eps,
        min_samples=methods.resolve_min_samples(min_samples, hierarchy),
        metric=selection.metric,
        n_jobs=jobs,
        device=resolve_device(device),
        min_cluster_size=hierarchy.min_cluster_size if hierarchy else min_cluster_size,
        boxsize=options.parse_boxsize(boxsize),
        max_cluster_size=max_cluster_size,
        time_eps=radii.time_eps,
    )
    if needs_suggestion:
        check_can_suggest(settings, weight, selection.groups, scheduler)
    summary_output = SummaryOutput(summary, geometry, weight is not None) if summary else None
    auxiliary_outputs = AuxiliaryOutputs(plot, view, summary_output)
    other_paths = auxiliary_outputs.validate_paths(settings)
    outputs = plan_outputs(
        files,
        output,
        split=split,
        suffix=output_format and f".{output_format.lower().lstrip('.')}",
        drop_noise=drop_noise,
        overwrite=overwrite,
        other_paths=other_paths,
        input_suffix=parse_options.suffix,
    )
    if scheduler is not None:
        report = dask_runner.run_on_dask(
            scheduler,
            files,
            selection,
            parse_options,
            settings,
            outputs,
            summary_output,
            start_time,
            radii.complete_settings,
        )
        report._replace(drops_noise=drops_noise, excludes_classes=excludes_classes).print_report(
            as_json
        )
        return

    staging = Staging()
    staging.input_signatures = {path: get_file_signature(path) for path in files}
    with use_threads(jobs):
        clouds, points = load_inputs(files, selection, parse_options)
        settings = radii.complete_settings(settings, points.schema)
        auxiliary_outputs.check_columns(points.schema)
        writers = Writers(outputs, clouds)
    terminal.show_warnings(writers.warnings)
    del clouds  # Free the data that no writer references, before the fit.
    release_memory()

    X = standardize_columns(points.X) if standardize else check_points(points.X)
    if needs_suggestion:
        settings = apply_suggested_eps(X, settings)
    is_large = X.size >= MIN_VALUES_FOR_PROGRESS
    settings = settings._replace(progress=is_large and terminal.is_progress_enabled())
    fit_start_time = perf_counter()
    if hierarchy is None:
        times = None if settings.time_eps is None else points.times
        fit = fit_points(X, settings, points.weights, points.groups, times)
        fit_labels, fit_device, removed_counts = fit.labels, fit.device, fit.removed_counts
    else:
        fit_labels, fit_device = methods.run_hdbscan(X, settings, hierarchy, points.groups)
        removed_counts = None
    fit_seconds = perf_counter() - fit_start_time
    labels = points.scatter_labels(fit_labels)

    with staging, use_threads(jobs), terminal.track_phase("writing") as report_progress:
        writers.write_outputs(staging, labels, report_progress)
        auxiliary_outputs.write_outputs(staging, points, X, fit_labels, settings)

    written_paths = [
        *outputs.targets,
        *([outputs.cluster_file_pattern] if outputs.cluster_file_pattern else []),
        *other_paths,
    ]
    seconds = perf_counter() - start_time
    counts, names = count_labels(labels), points.schema.names
    report = Report(
        counts,
        names,
        settings,
        fit_device,
        fit_seconds,
        seconds,
        written_paths,
        points.excluded_count,
        hdbscan_cluster_size=hierarchy.min_cluster_size if hierarchy else None,
        removed_counts=removed_counts,
        column_scales=points.schema.scales,
    )
    report._replace(drops_noise=drops_noise, excludes_classes=excludes_classes).print_report(
        as_json
    )
