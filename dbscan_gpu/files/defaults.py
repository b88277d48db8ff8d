"""The options that input files imply. They are needed before the files are read whole."""

from collections.abc import Sequence
from pathlib import Path

from dbscan_gpu.errors import FileError
from dbscan_gpu.files import registry
from dbscan_gpu.files.cloud import ParseOptions
from dbscan_gpu.files.columns import normalize_name
from dbscan_gpu.files.points import Selection
from dbscan_gpu.metrics.registry import LATLON


def complete_selection(
    selection: Selection, paths: Sequence[Path], parse_options: ParseOptions
) -> tuple[Selection, list[str]]:
    """`selection` with the metric and groups that the files imply, and a note on each change."""
    notes = []
    if selection.allows_latlon and selection.columns is None and not selection.lat_lon:
        crs = registry.read_geometry_crs(paths[0], parse_options)
        if crs and crs.is_latlon:
            selection = selection._replace(metric=LATLON.name)
            notes.append(
                f"The CRS ({crs.name}) is geographic, so the metric is latlon and eps is in metres."
            )
    group_names = selection.groups.split(",") if selection.groups else []
    if "frame" not in map(normalize_name, group_names):
        for path in (path for path in paths if registry.is_trajectory(path, parse_options)):
            if len(paths) > 1:
                advice = "cluster it alone, or pass --groups frame to join equally numbered frames"
                raise FileError(path, f"it is a trajectory; {advice}")
            selection = selection._replace(groups=",".join(["frame", *group_names]))
            notes.append("The file is a trajectory, so --groups frame is implied.")
    return selection, notes
