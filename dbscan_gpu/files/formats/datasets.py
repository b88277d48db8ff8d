"""Select one of a file's layers or datasets."""

from collections.abc import Sequence
from pathlib import Path

from dbscan_gpu.errors import FileError

MAX_LISTED_NAMES = 20


def select_dataset(
    path: Path, requested: str | None, names: Sequence[str], candidates: Sequence[str], noun: str
) -> str:
    """The one of `names` that is `requested`, or by default the only one of `candidates`."""
    if requested is None:
        if len(candidates) == 1:
            return candidates[0]
        if not candidates:
            raise FileError(path, f"it has no {noun} that could contain points")
        cause = f"it has several {noun}s; choose one with --dataset"
        raise FileError(path, f"{cause}: {_list_names(candidates)}")
    matches = [name for name in names if name.casefold() == requested.casefold()]
    if requested in names or len(matches) == 1:
        return requested if requested in names else matches[0]
    raise FileError(path, f"it has no {noun} '{requested}', only: {_list_names(names)}")


def _list_names(names: Sequence[str]) -> str:
    remainder = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + f" and {remainder:,} more" * (remainder > 0)
