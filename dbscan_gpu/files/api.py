"""`read_points` and `write_labels`: the command line's readers and writers, for Python."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dbscan_gpu.errors import FileError, ParameterError
from dbscan_gpu.files import registry
from dbscan_gpu.files.atomic import FileSignature, Staging, get_file_signature
from dbscan_gpu.files.cloud import (
    LABEL_FIELD,
    NOT_CLUSTERED,
    Array,
    Cloud,
    ParseOptions,
    check_label_field,
)
from dbscan_gpu.files.columns import find_column, find_first_named
from dbscan_gpu.files.defaults import complete_selection
from dbscan_gpu.files.errors import translate_file_errors
from dbscan_gpu.files.output_paths import plan_outputs
from dbscan_gpu.files.parallel import use_threads
from dbscan_gpu.files.points import Points, Selection, extract_points
from dbscan_gpu.files.suffixes import parse_suffix
from dbscan_gpu.files.where import parse_condition
from dbscan_gpu.files.writers import Writers
from dbscan_gpu.metrics.registry import LATLON

OPTION_PATTERN = re.compile(
    r"(?<= )--(columns|lat|lon|where|dataset|input-format|decimal|header|no-header|fields"
    r"|label-field|overwrite)\b"
)
FLAG_ARGUMENTS = {
    "header": "header=True",
    "no-header": "header=False",
    "overwrite": "overwrite=True",
}


class PointCloud:
    """A file's usable rows, as `read_points` returns them. `cloud[name]` is a field of those rows.

    Attributes
    ----------
    points : ndarray of shape (n, d)
        The coordinates.
    columns, field_names : list of str
        The names of the coordinates' fields, and of all fields.
    row_indices : ndarray of shape (n,)
        Each point's row in the file.
    metric : str
        "latlon" if `points` are latitudes and longitudes, else "euclidean".
    groups : ndarray of shape (n,), or None
        Each point's frame, in a molecular trajectory.
    crs : pyproj.CRS or None
        The file's coordinate reference system.
    """

    def __init__(self, cloud: Cloud, points: Points, metric: str, signature: FileSignature) -> None:
        # A copy, so that changing it cannot change what `write_labels` writes.
        self.points = np.array(points.X, points.X.dtype.newbyteorder("="), order="C")
        self.columns, self.field_names = points.schema.names, list(cloud.names)
        self.row_indices = np.flatnonzero(points.used_mask)
        self.metric, self.groups = metric, points.groups
        self.crs: Any = cloud.crs and cloud.crs.system
        self._cloud, self._signature = cloud, signature
        self._selected = points._replace(X=self.points)

    def __len__(self) -> int:
        return len(self.points)

    def __contains__(self, name: str) -> bool:
        return find_first_named(self._cloud, name) is not None

    def __getitem__(self, name: str) -> Array:
        if not isinstance(name, str):
            raise TypeError(f"name must be one of field_names; got {name!r}")
        with translate_file_errors(self._cloud.path, "cannot be read"):
            return self._cloud.get_values(find_column(self._cloud, name))[self._selected.used_mask]

    def __repr__(self) -> str:
        return f"<PointCloud of {len(self):,} points from {self._cloud.path.name}>"


def read_points(
    path: str | os.PathLike[str],
    *,
    columns: str | Sequence[str] | None = None,
    lat: str | None = None,
    lon: str | None = None,
    where: str | None = None,
    dataset: str | None = None,
    input_format: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    fields: str | Sequence[str] | None = None,
) -> PointCloud:
    """Read a file of points, as `dbscan-gpu cluster` does with the options of the same names.

    Rows that the command would not cluster, such as those with a missing coordinate, are left out.
    Raises FileError if the file is damaged or ambiguous.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from dbscan_gpu import read_points
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "scan.csv")
    ...     _ = path.write_text("x;y;intensity\\n0,5;1;700\\n2;3;950\\n")
    ...     cloud = read_points(path, where="intensity < 900")
    >>> cloud.points, cloud["intensity"]
    (array([[0.5, 1. ]]), array([700]))
    """
    if (lat is None) != (lon is None) or (lat is not None and (lat == lon or columns is not None)):
        raise ParameterError("lat and lon", "two columns, given in place of columns", (lat, lon))
    if decimal not in (None, ".", ","):
        raise ParameterError("decimal", "'.', ',' or None", decimal)
    selection = Selection(
        columns if columns is None else _parse_names("columns", columns),
        where=None if where is None else parse_condition(where, "where"),
    )
    if lat is not None and lon is not None:
        selection = selection._replace(lat_lon=(lat, lon), metric=LATLON.name)
    parse_options = ParseOptions(
        decimal,
        header,
        () if fields is None else tuple(map(str.strip, _parse_names("fields", fields).split(","))),
        None if input_format is None else parse_suffix("input_format", input_format),
        dataset,
    )
    path = Path(path).absolute()
    with _name_parameters_in_errors(), use_threads(None):
        signature = get_file_signature(path)
        selection, _ = complete_selection(selection, [path], parse_options)
        cloud = registry.read_cloud(path, parse_options)
        points = extract_points(cloud, selection)
    for message in points.warnings:
        warnings.warn(_name_parameters(message), stacklevel=2)
    return PointCloud(cloud, points, selection.metric, signature)


def write_labels(
    cloud: PointCloud,
    labels: ArrayLike,
    path: str | os.PathLike[str],
    *,
    label_field: str = LABEL_FIELD,
    overwrite: bool = False,
) -> None:
    """Write a labelled copy of the file of `cloud`, in the format that the suffix of `path` names.

    `labels` has an integer for each of `cloud.points`; the file's other rows get -2. `overwrite`
    allows replacing an existing file or field of labels. After a FileError, no file has changed.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from dbscan_gpu import dbscan, read_points, write_labels
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "scan.csv")
    ...     _ = path.write_text("x,y\\n0,0\\n0,1\\n5,\\n")
    ...     cloud = read_points(path)
    ...     write_labels(cloud, dbscan(cloud.points, 1, min_samples=2)[1], path, overwrite=True)
    ...     path.read_text().split()
    ['x,y,ClusterID', '0,0,0', '0,1,0', '5,,-2']
    """
    if not isinstance(cloud, PointCloud):
        raise ParameterError("cloud", "the result of read_points", cloud)
    check_label_field("label_field", label_field)
    file_labels = cloud._selected.scatter_labels(_check_labels(labels, len(cloud)))
    source = cloud._cloud.replace_attributes(label_field=label_field)
    with _name_parameters_in_errors(), use_threads(None), Staging() as staging:
        staging.input_signatures = {source.path: cloud._signature}
        outputs = plan_outputs(
            [source.path], os.fspath(path), overwrite=overwrite, input_suffix=source.suffix
        )
        writers = Writers(outputs, [source])
        for message in writers.warnings:
            warnings.warn(message, stacklevel=2)
        writers.write_outputs(staging, file_labels, lambda fraction: None)


def _parse_names(parameter_name: str, names: str | Sequence[str]) -> str:
    """The text of the command's option: a comma-separated list."""
    # An integer could be an index from 0 or the command's number from 1.
    if not isinstance(names, Iterable) or not all(isinstance(name, str) for name in names):
        raise ParameterError(parameter_name, "a string or a list of strings", names)
    return names if isinstance(names, str) else ",".join(names)


def _check_labels(labels: ArrayLike, point_count: int) -> Array:
    array = np.asarray(labels)
    if array.shape != (point_count,):
        raise ParameterError(
            "labels.shape", f"({point_count},), as cloud.points has {point_count} rows", array.shape
        )
    limit = np.iinfo(np.int32).max
    if point_count and (
        array.dtype.kind not in "iu" or array.min() < NOT_CLUSTERED or array.max() > limit
    ):
        raise ParameterError("labels", f"integers from {NOT_CLUSTERED} to {limit}", labels)
    return array


@contextmanager
def _name_parameters_in_errors() -> Iterator[None]:
    try:
        yield
    except FileError as error:
        error.reason = _name_parameters(error.reason)
        raise


def _name_parameters(message: str) -> str:
    """A message whose advice names parameters, not the command's options."""
    return OPTION_PATTERN.sub(
        lambda match: FLAG_ARGUMENTS.get(match[1], f"`{match[1].replace('-', '_')}`"), message
    )
