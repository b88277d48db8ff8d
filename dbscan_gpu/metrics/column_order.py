"""Reject column names that contradict the (latitude, longitude) order of the sphere metrics."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from dbscan_gpu.errors import InputError
from dbscan_gpu.metrics.spec import Geometry, MetricSpec

# Right ascension and declination are the astronomical equivalents.
LONGITUDE_PATTERN = re.compile(r"longitud|\b(lons?|longs?|lngs?|ra)\b|^x$")
LATITUDE_PATTERN = re.compile(r"latitud|\b(lats?|dec)\b|^y$")


def check_column_order(names: Iterable[Any] | None, metric: MetricSpec) -> None:
    """Raise if `metric` expects latitude first and `names` put longitude first."""
    if names is None or metric.geometry is not Geometry.SPHERE:
        return
    names = list(names)
    if len(names) == 2 and _classify_name(names[0]) < _classify_name(names[1]):
        raise InputError(
            f"metric={metric.name!r} needs the columns of X in the order latitude, longitude; "
            f"got {names}. Pass X[{names[::-1]}], or rename the columns",
            "X",
        )


def is_latitude_first(names: Sequence[str]) -> bool:
    """Whether the first two of `names` are those of a latitude and a longitude."""
    return list(map(_classify_name, names[:2])) == [1, -1]


def _classify_name(name: Any) -> int:
    """1 for a latitude, -1 for a longitude, and 0 for neither or both."""
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))).lower()
    return bool(LATITUDE_PATTERN.search(words)) - bool(LONGITUDE_PATTERN.search(words))
