"""Figures and summaries: validated before the fit, and committed with the other outputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from dbscan_gpu.analysis.summary.rows import LabelledRows, create_local_reducer
from dbscan_gpu.analysis.summary.table import check_has_coordinates
from dbscan_gpu.cli.summary_output import SummaryOutput
from dbscan_gpu.errors import FileError
from dbscan_gpu.files.atomic import Staging
from dbscan_gpu.files.cloud import Array
from dbscan_gpu.files.points import CoordinateSchema, Points
from dbscan_gpu.parameters import Settings

FIGURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")


class AuxiliaryOutputs(NamedTuple):
    """What `cluster` writes besides labelled points."""

    plot: Path | None
    view: str
    summary: SummaryOutput | None

    def validate_paths(self, settings: Settings) -> list[Path]:
        """The files to write, once their formats are known to be possible."""
        if self.plot:
            check_figure_path(self.plot)
        if self.summary:
            self.summary.check_format()
        if self.plot or self.summary:
            check_has_coordinates(settings.metric)
        return [path for path in (self.plot, self.summary.path if self.summary else None) if path]

    def check_columns(self, schema: CoordinateSchema) -> None:
        """Raise FileError, before the fit, if the coordinates do not suit an output."""
        if self.summary:
            self.summary.check_columns(schema)

    def write_outputs(
        self, staging: Staging, points: Points, X: Array, labels: Array, settings: Settings
    ) -> None:
        """The figure shows `X` as it was clustered; the summary has the file's units."""
        if self.summary:
            row_indices = None if points.used_mask.all() else points.used_mask.nonzero()[0]
            rows = LabelledRows(
                points.X,
                labels,
                points.weights,
                points.values,
                points.times,
                points.groups,
                row_indices,
            )
            reduce = create_local_reducer(rows)
            self.summary.write_summary(
                staging, reduce, points.schema, points.group_columns, points.group_names, settings
            )
        if self.plot:
            from dbscan_gpu import plot

            with stage_figure(staging, self.plot, (9, 7)) as figure:
                names = points.schema.names
                plot.clusters(
                    X, labels, figure, metric=settings.metric.name, columns=names, view=self.view
                )


def check_figure_path(path: Path) -> None:
    """Raise an error if the suffix of `path` is unsupported or Matplotlib is missing."""
    _validate_suffix(path)
    import_module("dbscan_gpu.plot")


@contextmanager
def stage_figure(staging: Staging, path: Path, size_inches: tuple[float, float]) -> Iterator[Any]:
    """A figure that is staged as `path` when the block ends. It needs no display."""
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    figure = Figure(size_inches, dpi=150)
    yield figure
    # With a layout engine attached, `savefig` would draw every point twice.
    ConstrainedLayoutEngine().execute(figure)
    with staging.open(path) as stream:
        figure.savefig(stream, format=_validate_suffix(path)[1:])


def _validate_suffix(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in FIGURE_SUFFIXES:
        raise FileError(path, f"the name must end in one of {' '.join(FIGURE_SUFFIXES)}")
    return suffix
