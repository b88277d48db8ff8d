"""The columns that a summary aggregates for each cluster."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import Array, Cloud
from dbscan_gpu.files.columns import normalize_name, parse_columns
from dbscan_gpu.files.errors import translate_file_errors


def extract_aggregates(
    cloud: Cloud, column_lists: Sequence[str], used_mask: Array
) -> dict[str, Array]:
    """The columns in `column_lists`, for the used rows. Missing values are NaN or masked."""
    columns = {}
    with translate_file_errors(cloud.path, "cannot be read"):
        indices = (index for text in column_lists for index in parse_columns(cloud, text))
        for index in dict.fromkeys(indices):
            name = cloud.names[index]
            if name in columns:
                raise FileError(cloud.path, f"two columns to aggregate are named '{name}'")
            columns[name] = cloud.check_scalars(index, cloud.get_numeric_field(index))[used_mask]
    return columns


def check_aggregate_names(paths: Sequence[Path], name_lists: Sequence[Collection[str]]) -> None:
    """Raise FileError unless every file has the same columns to aggregate as the first."""
    for path, names in zip(paths, name_lists, strict=True):
        if list(map(normalize_name, names)) != list(map(normalize_name, name_lists[0])):
            actual, expected = ", ".join(names), ", ".join(name_lists[0])
            cause = f"--aggregate selects {actual}, but {expected} in {paths[0]}"
            raise FileError(path, f"{cause}; name each column")


def concatenate_aggregates(
    paths: Sequence[Path], parts: Sequence[Mapping[str, Array]]
) -> dict[str, Array]:
    """Several files' columns, with the names that they have in the first."""
    check_aggregate_names(paths, parts)
    columns = zip(*(part.values() for part in parts), strict=True)
    return dict(zip(parts[0], map(np.ma.concatenate, columns), strict=True))
