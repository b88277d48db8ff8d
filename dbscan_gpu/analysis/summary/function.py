"""`summarize`, and the validation of its arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dbscan_gpu.analysis.arguments import (
    Table,
    check_dense_points,
    check_labels,
    format_column_names,
)
from dbscan_gpu.analysis.summary.rows import LabelledRows, create_local_reducer
from dbscan_gpu.analysis.summary.table import SummaryOptions, build_summary
from dbscan_gpu.arrays.device_arrays import copy_to_host
from dbscan_gpu.arrays.times import check_times
from dbscan_gpu.arrays.validation import check_one_per_row, convert_to_numbers, get_column_names
from dbscan_gpu.arrays.weights import check_weights
from dbscan_gpu.errors import InputError, ParameterError
from dbscan_gpu.metrics.registry import resolve_metric
from dbscan_gpu.metrics.spec import Metric
from dbscan_gpu_kernels.contract import Array


def summarize(
    X: Any,
    labels: ArrayLike,
    *,
    metric: Metric = "euclidean",
    boxsize: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    values: Any = None,
    times: Any = None,
    geometry: bool = False,
) -> Table:
    """Compute a table with one row for each cluster.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The points.
    labels : array-like of shape (n_samples,)
        Each row's cluster. Rows with a negative label are ignored.
    metric, boxsize
        As in the fit. Under haversine and latlon, the centre is the mean direction on the sphere.
        On a periodic axis, it is the mean of the cluster after unwrapping it at its largest gap.
    sample_weight : array-like of shape (n_samples,) or number, optional
        Adds ``weight``, the sum, and weights the centre, which is NaN where that sum is zero.
    values : dict or data frame, optional
        Adds the unweighted ``mean_V``, ``min_V``, ``max_V`` and ``sum_V`` for each of its columns
        V. Missing values are skipped.
    times : array-like of shape (n_samples,), optional
        Numbers or timestamps. Adds ``start``, ``end`` and ``duration``; time zones become UTC.
    geometry : bool, default=False
        Adds ``centre_row``, the index of the member nearest the centre (``centre_row_index`` if X
        has a column named row), and the weighted ``radius_of_gyration``. For the first two
        columns it adds ``hull_area`` and the box of minimum area: ``box_length``, ``box_width``,
        ``box_yaw`` (the direction of the length, in [0, pi)), ``box_centre_0`` and
        ``box_centre_1``. With three columns it adds ``box_height`` and ``hull_volume``.
        Ties take the lowest row or yaw. Lengths are Euclidean, except on the sphere, where they
        have the unit of eps and yaw is anticlockwise from east.

    Returns
    -------
    dict of ndarrays of shape (n_clusters,)
        ``label`` and ``size``, then ``centre_C``, ``min_C`` and ``max_C`` for each column, where C
        is its name in a data frame, or else its index. For a cluster that crosses the edge
        of the box or the antimeridian, min is greater than max.

    Examples
    --------
    >>> from dbscan_gpu import summarize
    >>> table = summarize([[1.0], [2.0], [9.0], [5.0]], [0, 0, 1, -1])
    >>> list(table)
    ['label', 'size', 'centre_0', 'min_0', 'max_0']
    >>> table["size"], table["centre_0"]
    (array([2, 1]), array([1.5, 9. ]))
    """
    metric_spec = resolve_metric(metric)
    points = check_dense_points(X, metric_spec)
    names = format_column_names(get_column_names(X), points.shape[1])
    if geometry and points.shape[1] < 2:
        raise InputError("geometry=True needs X with at least 2 columns; got 1", "X")
    rows = LabelledRows(
        points,
        check_labels(labels, len(points)),
        check_weights(copy_to_host(sample_weight), len(points)),
        _check_values(values, points, names),
        check_times(copy_to_host(times), len(points)),
    )
    options = SummaryOptions(names, metric_spec, boxsize, sample_weight is not None, geometry)
    return build_summary(create_local_reducer(rows), options).table


def _check_values(values: Any, points: Array, coordinate_names: Sequence[str]) -> dict[str, Array]:
    """The columns of `values` by name, with missing values as NaN or masked."""
    if values is None:
        return {}
    keys = values if isinstance(values, Mapping) else get_column_names(values)
    if keys is None:
        raise ParameterError("values", "a dict of columns or a data frame", type(values).__name__)
    if len({str(key) for key in keys}) < len(keys):
        raise ParameterError("values", "columns with distinct names", list(keys))
    columns = {str(key): _check_column(f"values[{key!r}]", values[key], points) for key in keys}
    for index, name in enumerate(coordinate_names):
        if name in columns and not np.array_equal(
            columns[name].astype(np.float64), points[:, index].astype(np.float64), equal_nan=True
        ):
            cause = f"values and X have different columns named {name!r}"
            raise InputError(f"{cause}, and min_{name} can describe only one; rename it", "values")
    return columns


def _check_column(name: str, column: Any, points: Array) -> Array:
    if isinstance(column, np.ma.MaskedArray):
        numbers = np.ma.array(convert_to_numbers(name, column.data), mask=column.mask)
    else:
        # pandas converts a nullable boolean column with missing values to objects.
        has_pandas_na = hasattr(column, "iloc") and column.dtype.kind == "b" and column.hasnans
        numbers = convert_to_numbers(
            name, column.astype("Float64") if has_pandas_na else copy_to_host(column)
        )
    check_one_per_row(name, numbers, len(points))
    return numbers
