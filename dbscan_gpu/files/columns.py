"""Resolve the column names, numbers and ranges of an option to column indices."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import Cloud

MAX_LISTED_COLUMNS = 40
UNIT_SUFFIX = re.compile(r"(\[[^][]+\]|\([^()]+\))$")


def parse_columns(cloud: Cloud, text: str) -> list[int]:
    """The indices for a comma-separated list of names, numbers from 1, and ranges of either."""
    tokens = [text] if _find_matching_columns(cloud, text) else text.split(",")
    indices = [index for token in tokens for index in _expand_range(cloud, token)]
    if len(set(indices)) < len(indices):
        duplicate_index = next(index for index in indices if indices.count(index) > 1)
        raise FileError(cloud.path, f"column '{cloud.names[duplicate_index]}' is selected twice")
    return indices


def find_column(cloud: Cloud, token: str) -> int:
    """The index of one column, given by name or by number."""
    index = _look_up_column(cloud, token)
    if index is None:
        raise FileError(cloud.path, f"there is no column '{token}'. {_describe_columns(cloud)}")
    return index


def find_first_named(cloud: Cloud, *names: str) -> int | None:
    """The index of the first of `names` that the cloud has."""
    return next(
        (_look_up_column(cloud, name) for name in names if _find_matching_columns(cloud, name)),
        None,
    )


def find_axes(cloud: Cloud) -> list[int]:
    """The indices of the columns named x, y and, if there is one, z; empty without x and y."""
    if cloud.geometry_axes:
        return list(cloud.geometry_axes)
    x, y, z = (find_first_named(cloud, name) for name in "xyz")
    if x is None or y is None:
        return []
    axes = [x, y] if z is None else [x, y, z]
    return axes if all(map(cloud.can_be_axis, axes)) else []


def select_default_columns(cloud: Cloud, reserved_indices: Collection[int | None]) -> list[int]:
    """The indices of x, y and z, or the format's default, without `reserved_indices`."""
    candidates = find_axes(cloud) or cloud.default_columns
    indices = [
        index
        for index in candidates
        if index not in reserved_indices and not cloud.has_labels(index)
    ]
    if not indices:
        advice = "select them with --columns, or with --lat and --lon"
        cause = "no pair of coordinate columns is named x and y"
        raise FileError(cloud.path, f"{cause}; {advice}. {_describe_columns(cloud)}")
    names = [cloud.names[index] for index in indices]
    if len({split_unit(name)[1] for name in names}) > 1:
        advice = "convert them, or choose the coordinates with --columns"
        raise FileError(cloud.path, f"{', '.join(names)} have different units; {advice}")
    return indices


def _expand_range(cloud: Cloud, token: str) -> range:
    if _look_up_column(cloud, token) is None:
        for range_separator in re.finditer(r"-|\.\.|:", token):
            first, last = (
                _look_up_column(cloud, token[: range_separator.start()]),
                _look_up_column(cloud, token[range_separator.end() :]),
            )
            if first is not None and last is not None and first <= last:
                return range(first, last + 1)
    index = find_column(cloud, token)
    return range(index, index + 1)


def _look_up_column(cloud: Cloud, token: str) -> int | None:
    matches = _find_matching_columns(cloud, token)
    if len(matches) > 1:
        numbers = " and ".join(str(index + 1) for index in matches)
        raise FileError(cloud.path, f"columns {numbers} are all named '{token}'; choose by number")
    if matches:
        return matches[0]
    if token.strip().isdecimal() and 1 <= int(token) <= len(cloud.names):
        return int(token) - 1
    return None


def _find_matching_columns(cloud: Cloud, token: str) -> list[int]:
    return find_matching_names(cloud.names, token)


def find_matching_names(names: Sequence[str], token: str) -> list[int]:
    """The indices of `token` in `names`: exactly, or else ignoring letter case and unit."""
    exact, by_folded_name, by_base_name = _index_names(tuple(names))
    return (
        exact.get(token)
        or by_folded_name.get(normalize_name(token))
        or by_base_name.get(normalize_name(token), [])
    )


@lru_cache(maxsize=1)
def _index_names(names: tuple[str, ...]) -> list[dict[str, list[int]]]:
    """The column indices for each name: as written, folded, and folded without its unit."""
    tables: list[dict[str, list[int]]] = [{}, {}, {}]
    for index, name in enumerate(names):
        keys = name, normalize_name(name), normalize_name(split_unit(name)[0])
        for table, key in zip(tables, keys, strict=True):
            table.setdefault(key, []).append(index)
    return tables


def split_unit(name: str) -> tuple[str, str]:
    """'x [nm]' or 'x (nm)' as x and nm. Without a unit, the second element is empty."""
    match = UNIT_SUFFIX.search(name.rstrip())
    if not match or not match.start():
        return name, ""
    return name[: match.start()].rstrip(), match[0][1:-1].strip()


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _describe_columns(cloud: Cloud) -> str:
    entries = [
        f"{number} {name[:60]}" for number, name in enumerate(cloud.names[:MAX_LISTED_COLUMNS], 1)
    ]
    remainder = (
        f", and so on to {len(cloud.names)}" if len(cloud.names) > MAX_LISTED_COLUMNS else ""
    )
    return f"The columns are: {', '.join(entries)}{remainder}"
