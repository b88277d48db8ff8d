"""Read the files that a command is given."""

from collections.abc import Sequence
from pathlib import Path

from dbscan_gpu.cli import terminal
from dbscan_gpu.files.cloud import Cloud, ParseOptions
from dbscan_gpu.files.defaults import complete_selection
from dbscan_gpu.files.parallel import run_in_order
from dbscan_gpu.files.points import (
    Points,
    Selection,
    check_schemas,
    concatenate_points,
    extract_points,
)
from dbscan_gpu.files.registry import read_cloud, release_memory


def apply_file_defaults(
    selection: Selection, files: Sequence[Path], parse_options: ParseOptions
) -> Selection:
    """`selection` with what the files imply, of which the user is told."""
    selection, notes = complete_selection(selection, files, parse_options)
    for note in notes:
        terminal.write_stderr(note)
    return selection


def load_inputs(
    files: Sequence[Path], selection: Selection, parse_options: ParseOptions
) -> tuple[list[Cloud], Points]:
    """Each file's content, and the selected points of all files."""
    clouds: list[Cloud] = []
    point_sets: list[Points] = []

    def load_file(path: Path) -> tuple[Cloud, Points]:
        cloud = read_cloud(path, parse_options)
        return cloud, extract_points(cloud, selection)

    def add_file(result: tuple[Cloud, Points]) -> None:
        clouds.append(result[0])
        point_sets.append(result[1])
        check_schemas([point_sets[0].schema, point_sets[-1].schema])
        release_memory()
        report_progress(len(clouds) / len(files))

    with terminal.track_phase("reading") as report_progress:
        run_in_order(load_file, files, add_file)
    points = concatenate_points(point_sets)
    terminal.show_warnings(points.warnings)
    if selection.where and not len(points.X):
        terminal.show_warnings(["--where matches no row that could be clustered"])
    return clouds, points
