"""Write labelled copies and cluster files. Their writers are validated before the fit."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np

from dbscan_gpu.errors import FileError
from dbscan_gpu.files import registry
from dbscan_gpu.files.atomic import Staging
from dbscan_gpu.files.cloud import (
    LABEL_FIELD,
    NOISE,
    NOT_CLUSTERED,
    Array,
    Cloud,
    ParseOptions,
    RowSelector,
    RowWriter,
    create_join_error,
    is_label,
)
from dbscan_gpu.files.errors import translate_file_errors
from dbscan_gpu.files.output_paths import (
    CLUSTER_FILE_PATTERN,
    Outputs,
    get_file_identity,
    list_cluster_files,
)
from dbscan_gpu.files.parallel import run_in_order
from dbscan_gpu.files.suffixes import (
    LABELS_ONLY_SUFFIX,
    SUFFIXES,
    FileFormat,
    find_sidecars,
    get_format_suffix,
)


def create_checked_writer(cloud: Cloud, target: Path, overwrite: bool) -> RowWriter:
    """Create the writer of a labelled copy; raise FileError if it would lose data."""
    if get_format_suffix(target) != LABELS_ONLY_SUFFIX:
        for index, name in enumerate(cloud.names):
            if cloud.is_label(name):
                _check_replaceable(cloud, index, overwrite)
    if cloud.unwritable_types and get_file_identity(target) == get_file_identity(cloud.path):
        cause = f"{cloud.unwritable_types[0]} cannot be written"
        raise FileError(target, f"{cause}, so replacing the input would lose it; use another name")
    return registry.create_writer(cloud, target)


def _check_replaceable(cloud: Cloud, index: int, overwrite: bool) -> None:
    """Raise FileError unless the labels may replace the field `index`."""
    cause = f"it already has a field '{cloud.names[index]}'"
    if not is_label(cloud.label_field, LABEL_FIELD) and not _could_be_labels(cloud, index):
        raise FileError(cloud.path, f"{cause}, which is not labels; choose another --label-field")
    if not overwrite:
        raise FileError(cloud.path, f"{cause}; pass --overwrite to replace it")


def _could_be_labels(cloud: Cloud, index: int) -> bool:
    with suppress(FileError):
        values = cloud.get_numeric_field(index)
        is_invalid = (values % 1 != 0) | (values < NOT_CLUSTERED)
        return index not in cloud.clustered_axes and not is_invalid.any()
    return False


def describe_metadata_loss(cloud: Cloud, target: Path) -> list[str]:
    """Warnings about the metadata of `cloud` that `target` will lack."""
    if get_format_suffix(target) == LABELS_ONLY_SUFFIX:
        return []
    type_warnings = [
        f"{description} cannot be written; only its values are copied"
        for description in cloud.unwritable_types
    ]
    return type_warnings + _describe_crs_loss(cloud, target)


def _describe_crs_loss(cloud: Cloud, target: Path) -> list[str]:
    """A warning, if `target` cannot store the whole CRS of `cloud`."""
    crs, suffix = cloud.crs, get_format_suffix(target)
    file_format = SUFFIXES[suffix].file_format
    if crs is None or file_format is FileFormat.LAS:
        return []
    is_unnamed = file_format is FileFormat.GEOJSON and crs.urn is None
    if crs.wkt is None or is_unnamed or file_format is FileFormat.TEXT:
        return [f"the CRS ({crs.name}) cannot be stored in {suffix} files"]
    if crs.unresolved_keys:
        return [f"the vertical part of the CRS cannot be stored in {suffix} files"]
    return []


def write_labelled(
    staging: Staging, write_rows: RowWriter, target: Path, labels: Array, drop_noise: bool
) -> None:
    """Stage one labelled file. `labels` has an entry for every row of its cloud."""
    rows = np.flatnonzero(labels != NOISE) if drop_noise else slice(None)
    _stage_rows(staging, write_rows, target, rows, labels[rows])


def _stage_rows(
    staging: Staging, write_rows: RowWriter, path: Path, rows: RowSelector, labels: Array
) -> None:
    with staging.open(path) as stream:
        sidecar_contents = write_rows(stream, rows, labels) or {}
    old_sidecars = find_sidecars(path)
    for suffix, content in sidecar_contents.items():
        with staging.open(old_sidecars.pop(suffix, path.with_suffix(suffix))) as stream:
            stream.write(content)
    # The CRS or spatial index of a replaced file would be applied to the new one.
    staging.obsolete_paths += old_sidecars.values()


class Writers:
    """The writers of all outputs, created before the fit so that errors are raised early."""

    def __init__(self, outputs: Outputs, clouds: Sequence[Cloud]) -> None:
        self.outputs, self.label_field = outputs, clouds[0].label_field
        self.end_offsets = np.cumsum([len(cloud) for cloud in clouds])
        self.file_writers = [
            create_checked_writer(cloud, target, outputs.overwrite)
            for cloud, target in zip(clouds, outputs.targets, strict=False)
        ]
        self.cluster_writer = outputs.cluster_file_pattern and create_checked_writer(
            _concatenate_clouds(clouds), outputs.cluster_file_pattern, outputs.overwrite
        )
        pairs = list(zip(clouds, outputs.targets, strict=False))
        if outputs.cluster_file_pattern:
            pairs += [(cloud, outputs.cluster_file_pattern) for cloud in clouds]
        self.warnings = [text for pair in pairs for text in describe_metadata_loss(*pair)]

    def write_outputs(
        self, staging: Staging, labels: Array, report_progress: Callable[[float], None]
    ) -> None:
        """Stage every output. `labels` covers the rows of all the clouds, in order."""
        file_labels = np.split(labels, self.end_offsets[:-1])

        def write_file(index: int) -> float:
            write_rows, target = self.file_writers[index], self.outputs.targets[index]
            write_labelled(staging, write_rows, target, file_labels[index], self.outputs.drop_noise)
            return (index + 1) / len(file_labels)

        for directory in dict.fromkeys(path.resolve().parent for path in self.outputs.targets):
            with translate_file_errors(directory, "cannot be created"):
                staging.create_directory(directory)  # In order, so that it can be removed again.
        run_in_order(write_file, range(len(self.file_writers)), report_progress)
        if self.cluster_writer and self.outputs.cluster_file_pattern:
            _write_clusters(
                staging,
                self.cluster_writer,
                self.outputs.cluster_file_pattern,
                labels,
                self.label_field,
                report_progress,
            )


def _write_clusters(
    staging: Staging,
    write_rows: RowWriter,
    pattern: Path,
    labels: Array,
    label_field: str,
    report_progress: Callable[[float], None],
) -> None:
    member_indices = np.flatnonzero(labels >= 0)
    member_indices = member_indices[np.argsort(labels[member_indices], kind="stable")]
    bounds = np.r_[0, np.bincount(labels[member_indices]).cumsum()]
    digit_count = len(str(max(len(bounds) - 2, 0)))
    stale_paths = set(list_cluster_files(pattern))
    staging.create_directory(pattern.parent.resolve())
    for label, (start, end) in enumerate(pairwise(bounds)):
        path = pattern.with_name(pattern.name.replace("*", f"{label:0{digit_count}}"))
        stale_paths.discard(path)
        report_progress(label / len(bounds))
        rows = member_indices[start:end]
        _stage_rows(staging, write_rows, path, rows, labels[rows])
    # Files of an earlier run would be mistaken for clusters of this one.
    obsolete = {path for path in stale_paths if _is_cluster_output(path, label_field)}
    for path in obsolete:
        staging.obsolete_paths += [path, *find_sidecars(path).values()]
    if kept_paths := sorted(stale_paths - obsolete):
        names = (
            f"{kept_paths[0]} and {len(kept_paths) - 1:,} more"
            if len(kept_paths) > 1
            else kept_paths[0]
        )
        warnings.warn(f"not written by this run, and left in place: {names}", stacklevel=1)


def _is_cluster_output(path: Path, label_field: str) -> bool:
    """Whether a file's last field is the label, and contains only the number in the file's name."""
    match = CLUSTER_FILE_PATTERN.fullmatch(path.name)
    if match and not path.is_symlink():
        with suppress(FileError), translate_file_errors(path, "cannot be read"):
            cloud = registry.read_cloud(path, ParseOptions(label_field=label_field))
            last_index = min(cloud.geometry_axes, default=len(cloud.names)) - 1
            if cloud.names[last_index] == label_field:
                labels = cloud.get_numeric_field(last_index)
                return np.array_equal(np.unique(labels), [int(match[1])])
    return False


def _concatenate_clouds(clouds: Sequence[Cloud]) -> Cloud:
    first, *other_clouds = clouds
    for other in other_clouds:
        if type(other) is not type(first) or other.names != first.names:
            raise create_join_error(first, other, "format or fields")
    with translate_file_errors(first.path, "cannot be joined with the other inputs"):
        return first.concatenate_clouds(other_clouds) if other_clouds else first
