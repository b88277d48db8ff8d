"""Build and validate the paths of the output files, before any input is read."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.errors import translate_file_errors
from dbscan_gpu.files.suffixes import (
    LABELS_ONLY_SUFFIX,
    SUFFIXES,
    check_writable,
    find_sidecars,
    get_format_suffix,
    get_input_suffix,
)

CLUSTER_FILE_PATTERN = re.compile(r"cluster_(\d+)(\..+)")


class Outputs(NamedTuple):
    """The validated output paths and options."""

    targets: list[Path]
    """One for each input, or none."""
    cluster_file_pattern: Path | None
    """The name of a cluster's file, with an asterisk for its number."""
    drop_noise: bool
    overwrite: bool


def plan_outputs(
    inputs: Sequence[Path],
    output: str | None,
    *,
    split: Path | None = None,
    suffix: str | None = None,
    drop_noise: bool = False,
    overwrite: bool = False,
    other_paths: Sequence[Path] = (),
    input_suffix: str | None = None,
) -> Outputs:
    """Build and validate the output paths, without reading any input.

    `output` is a string, because a final slash marks a directory. `suffix` sets the format of
    files in a directory. `other_paths` are further files that the caller will write.
    `input_suffix` is the format of the inputs, if it is not that of their names.
    """
    _check_distinct(inputs, "it is given twice")
    targets = [] if output is None else _build_target_paths(inputs, output, suffix, input_suffix)
    if suffix and not split and targets and get_format_suffix(targets[0]) != suffix:
        raise FileError(targets[0], f"the name disagrees with --format {suffix}")
    _check_distinct([*targets, *other_paths], "two outputs would get this name; rename one input")
    sources = {get_file_identity(path): path for path in inputs}
    for target, source in zip(targets, inputs, strict=False):
        check_writable(target)
        labels_only = get_format_suffix(target) == LABELS_ONLY_SUFFIX
        if labels_only and drop_noise:
            raise FileError(target, "NPY contains one label for every row, so it cannot drop noise")
        replaced_input = sources.get(get_file_identity(target))
        is_lossless = get_format_suffix(target) == get_input_suffix(source, input_suffix) and not (
            labels_only or drop_noise
        )
        if replaced_input and not (replaced_input == source and is_lossless):
            raise FileError(target, "this is an input, and writing here would lose its data")
        for path in (target, *find_sidecars(target).values()):
            _check_output_path(path, overwrite)
    pattern = split and _build_cluster_pattern(
        get_input_suffix(inputs[0], input_suffix), split, suffix
    )
    for path in [*other_paths, *(list_cluster_files(pattern) if pattern else ())]:
        if get_file_identity(path) in sources:
            raise FileError(path, "this is an input, and writing here would lose its data")
        _check_output_path(path, overwrite)
    if pattern:
        _check_output_path(pattern, overwrite)
        for path in [*targets, *other_paths]:
            if (
                CLUSTER_FILE_PATTERN.fullmatch(path.name)
                and path.parent.resolve() == pattern.parent.resolve()
            ):
                raise FileError(path, "--split needs this name for a cluster")
    return Outputs(targets, pattern, drop_noise, overwrite)


def _build_target_paths(
    inputs: Sequence[Path], output: str, suffix: str | None, input_suffix: str | None
) -> list[Path]:
    if output in ("", "-"):
        raise ValueError(f"--output needs the name of a file or a directory, not {output!r}")
    output_path = Path(output)
    if not (output_path.is_dir() or output.endswith(("/", os.sep))):
        if len(inputs) == 1 and output_path.suffix:
            return [output_path]
        if output_path.name.lower().endswith(tuple(SUFFIXES)):
            raise FileError(output_path, "each input has its own output, so name a directory")
    return [output_path / _build_output_name(path, suffix, input_suffix) for path in inputs]


def _build_output_name(source: Path, suffix: str | None, input_suffix: str | None) -> str:
    suffix = suffix or SUFFIXES[get_input_suffix(source, input_suffix)].output_suffix
    if not source.name.lower().endswith(tuple(SUFFIXES)):
        return source.name + suffix
    name_suffix = get_format_suffix(source)
    return source.name if suffix == name_suffix else source.name[: -len(name_suffix)] + suffix


def _build_cluster_pattern(input_suffix: str, directory: Path, suffix: str | None) -> Path:
    source_suffix = SUFFIXES[input_suffix].output_suffix
    pattern = (
        directory
        / f"cluster_*{suffix or ('.csv' if source_suffix == LABELS_ONLY_SUFFIX else source_suffix)}"
    )
    check_writable(pattern)
    if get_format_suffix(pattern) == LABELS_ONLY_SUFFIX:
        raise FileError(
            directory, "NPY contains labels alone, so it cannot store a cluster's points"
        )
    return pattern


def list_cluster_files(pattern: Path) -> list[Path]:
    """The existing files that match `pattern`."""
    matches = (
        (path, CLUSTER_FILE_PATTERN.fullmatch(path.name))
        for path in pattern.parent.glob(pattern.name)
    )
    return sorted(
        path for path, match in matches if match and match[2] == get_format_suffix(pattern)
    )


def _check_output_path(path: Path, overwrite: bool) -> None:
    with translate_file_errors(path, "cannot be written"):
        if path.exists():
            if not path.is_file():
                raise FileError(path, "it exists and is not a regular file")
            if not overwrite:
                raise FileError(path, "it exists; pass --overwrite to replace it")
            if not os.access(path, os.W_OK):
                raise FileError(path, "it is read-only")
        directory = next(parent for parent in path.resolve().parents if parent.exists())
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise FileError(path, f"{directory} is not a writable directory")


def get_file_identity(path: Path) -> object:
    """A key that is equal for two paths of one file."""
    try:
        status = path.stat()
    except OSError:
        # It does not exist yet, and the disk may ignore letter case.
        return str(path.resolve()).casefold()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def _check_distinct(paths: Sequence[Path], cause: str) -> None:
    seen = set()
    for path in paths:
        if (identity := get_file_identity(path)) in seen:
            raise FileError(path, cause)
        seen.add(identity)
