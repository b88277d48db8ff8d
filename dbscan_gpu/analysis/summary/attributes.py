"""The columns of the table that come from times, values and groups."""

import numpy as np

from dbscan_gpu.analysis.arguments import Table
from dbscan_gpu.analysis.summary.moments import Moments, compute_moments, merge_named_moments
from dbscan_gpu.analysis.summary.rows import LabelledRows, Reducer
from dbscan_gpu_kernels.contract import Array

# The keys of partial results. Those of values are their names, which are strings.
TIMES_KEY, GROUPS_KEY = 0, 1


def aggregate_attributes(reduce: Reducer, labels: Array) -> tuple[Table, Array | None]:
    """The columns for times and values, and the group code of each of the clusters `labels`."""
    moments = reduce(_compute_attribute_moments, merge_named_moments)
    table: Table = {}
    groups = moments.pop(GROUPS_KEY, None)
    if (times := moments.pop(TIMES_KEY, None)) is not None:
        start, end = times.minima, times.maxima
        table |= {"start": start, "end": end, "duration": _compute_durations(start, end)}
    for name, each in moments.items():
        statistics = _compute_statistics(each, labels)
        table |= {f"{statistic}_{name}": column for statistic, column in statistics.items()}
    return table, None if groups is None else groups.minima


def _compute_durations(start: Array, end: Array) -> Array:
    """`end - start`; as uint64, or in a 1,000 times longer unit, if it would overflow int64."""
    if start.dtype.kind in "imM":
        spans = end.astype(np.uint64) - start.astype(np.uint64)
        if spans.max(initial=0) >= 2**63:
            if start.dtype.kind == "i":
                return spans
            unit, count = np.datetime_data(start.dtype)
            return (spans // 1000).astype(f"m8[{1000 * count}{unit}]")
    return end - start


def _compute_attribute_moments(rows: LabelledRows) -> dict[int | str, Moments]:
    columns: dict[int | str, Array | None] = {TIMES_KEY: rows.times, GROUPS_KEY: rows.group_codes}
    moments = {}
    for key, column in [*columns.items(), *rows.values.items()]:
        if column is not None:
            values = np.asarray(column)
            is_missing = np.ma.getmask(column) | (values != values)
            labels = np.where(is_missing, -1, rows.labels) if is_missing.any() else rows.labels
            (moments[key],) = compute_moments(labels, values[:, None])
    return moments


@np.errstate(over="ignore", invalid="ignore")
def _compute_statistics(moments: Moments, labels: Array) -> Table:
    """As pandas, a cluster with no value has the sum 0, and NaN for the other statistics."""
    minima, maxima = moments.minima.astype(np.float64), moments.maxima.astype(np.float64)
    has_infinity = np.isinf(minima) | np.isinf(maxima)
    sums = minima * moments.sizes + moments.offset_sums
    statistics = {
        "mean": np.where(has_infinity, minima + maxima, moments.means),
        "min": moments.minima,
        "max": moments.maxima,
        "sum": np.where(has_infinity, minima + maxima, sums),
    }
    if len(moments.keys) < len(labels):
        indices = np.searchsorted(labels, moments.keys)
        for statistic, values in statistics.items():
            statistics[statistic] = np.full(len(labels), 0.0 if statistic == "sum" else np.nan)
            statistics[statistic][indices] = values
    return statistics
