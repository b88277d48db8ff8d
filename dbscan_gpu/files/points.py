"""Extract the arrays of a fit from clouds, and map its labels back to the files' rows."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dbscan_gpu.arrays.time_windows import concatenate_times
from dbscan_gpu.errors import FileError
from dbscan_gpu.files.aggregates import concatenate_aggregates, extract_aggregates
from dbscan_gpu.files.cloud import NOT_CLUSTERED, Array, Cloud
from dbscan_gpu.files.columns import (
    find_column,
    find_first_named,
    normalize_name,
    parse_columns,
    select_default_columns,
    split_unit,
)
from dbscan_gpu.files.errors import translate_file_errors
from dbscan_gpu.files.geography import (
    check_latitude_first,
    check_latitudes,
    compute_unit_scales,
    identify_map_axes,
)
from dbscan_gpu.files.groups import GroupKey, encode_groups, merge_group_keys
from dbscan_gpu.files.parallel import map_in_order, split_rows
from dbscan_gpu.files.timestamps import TimeSchema, extract_times, merge_time_schemas
from dbscan_gpu.files.where import Node, evaluate_condition
from dbscan_gpu.metrics.registry import LATLON, get_metric_spec
from dbscan_gpu_kernels.common.arrays import MAX_EXACT_INTEGER

if TYPE_CHECKING:
    from dbscan_gpu.files.crs import Crs

MAX_CHUNK_COLUMNS = 64


class Selection(NamedTuple):
    """The options that select the columns and rows to cluster."""

    columns: str | None = None
    lat_lon: tuple[str, str] | None = None
    weight: str | None = None
    groups: str | None = None
    exclude_classes: tuple[int, ...] = ()
    metric: str = "euclidean"
    allows_latlon: bool = True
    """Whether no option rules out `latlon`, which a geographic CRS then implies."""
    aggregates: tuple[str, ...] = ()
    """Lists of the columns that a summary aggregates. They do not affect the points."""
    where: Node | None = None
    time: str | None = None
    date_order: str | None = None


class CoordinateSchema(NamedTuple):
    """What must agree between files that are clustered together."""

    path: Path
    names: list[str]
    column_count: int
    crs: Crs | None
    scales: Array | None
    """The factor by which each coordinate was multiplied, if the CRS has two units of length."""
    times: TimeSchema | None = None
    map_axes: Sequence[str] = ()
    """For the first two coordinates, the result of `identify_map_axes`."""


class Points(NamedTuple):
    """The rows to cluster, from one file or from several."""

    X: Array
    weights: Array | None
    groups: Array | None
    """Indices into `group_names`."""
    group_names: list[GroupKey]
    group_columns: list[str]
    used_mask: Array
    """For every row of the files, whether it is in `X`."""
    schema: CoordinateSchema
    """The schema of the first file."""
    excluded_count: int
    """The number of rows in the excluded classes."""
    warnings: list[str]
    values: dict[str, Array]
    """The columns of `Selection.aggregates`."""
    times: Array | None = None

    def scatter_labels(self, labels: Array) -> Array:
        """Labels for every row of the files, from those of `X`."""
        if len(labels) == len(self.used_mask):
            return labels.astype(np.int32, copy=False)
        file_labels = np.full(len(self.used_mask), NOT_CLUSTERED, np.int32)
        file_labels[self.used_mask] = labels
        return file_labels


def extract_points(cloud: Cloud, selection: Selection) -> Points:
    """The selected columns of one cloud, without incomplete or excluded rows."""
    with translate_file_errors(cloud.path, "cannot be read"):
        weight_index = None if selection.weight is None else find_column(cloud, selection.weight)
        group_indices = [] if selection.groups is None else parse_columns(cloud, selection.groups)
        time_indices = [] if selection.time is None else parse_columns(cloud, selection.time)
        indices = _select_coordinate_columns(
            cloud, selection, reserved_indices=(weight_index, *group_indices, *time_indices)
        )
        X, used_mask, warnings = _build_matrix(cloud, indices)
        if selection.columns is None and not selection.lat_lon:
            cloud.check_default_columns(indices, X if used_mask.all() else X[used_mask])
        weights, groups, group_names, excluded_count = None, None, list[GroupKey](), 0
        if weight_index is not None:
            weights = _mask_missing_rows(
                cloud.check_scalars(weight_index, cloud.get_numeric_field(weight_index)), used_mask
            )
        if group_indices:
            groups, group_names = encode_groups(cloud, group_indices)
            used_mask &= groups >= 0
        times, time_schema = None, None
        if time_indices:
            times, time_schema = extract_times(cloud, time_indices, selection.date_order, used_mask)
        if selection.exclude_classes:
            is_excluded = _match_classes(cloud, selection.exclude_classes)
            excluded_count = int(np.count_nonzero(is_excluded))
            used_mask &= ~is_excluded
        if selection.where:
            used_mask &= evaluate_condition(selection.where, cloud, selection.date_order)
        if (is_deleted := cloud.get_deleted_mask()) is not None:
            used_mask &= ~is_deleted
    is_latlon = get_metric_spec(selection.metric) is LATLON
    cloud.clustered_axes = indices[::-1] if is_latlon else indices
    cloud.is_clustered_in_degrees = is_latlon
    if selection.lat_lon or (is_latlon and cloud.geometry_axes):
        check_latitudes(cloud, indices[0], X[:, 0], used_mask)
    if not used_mask.all():
        X = X.compress(used_mask, axis=0)
        weights = None if weights is None else weights[used_mask]
        groups = None if groups is None else groups[used_mask]
        times = None if times is None else times[used_mask]
    names = [cloud.names[index] for index in indices]
    scales = compute_unit_scales(cloud, names, warnings) if X.shape[1] == len(names) else None
    X = X if scales is None else X * scales
    map_axes = identify_map_axes(cloud, indices[:2])
    schema = CoordinateSchema(
        cloud.path, names, X.shape[1], cloud.crs, scales, time_schema, map_axes
    )
    group_columns = [cloud.names[index] for index in group_indices]
    values = extract_aggregates(cloud, selection.aggregates, used_mask)
    return Points(
        X,
        weights,
        groups,
        group_names,
        group_columns,
        used_mask,
        schema,
        excluded_count,
        warnings,
        values,
        times,
    )


def check_schemas(schemas: Sequence[CoordinateSchema]) -> CoordinateSchema:
    """Return the files' common schema; raise FileError if their columns, units or CRS differ."""
    first = schemas[0]
    for schema in schemas[1:]:
        if schema.column_count != first.column_count:
            actual, expected = (
                f"{each.column_count} coordinates ({', '.join(each.names)})"
                for each in (schema, first)
            )
            raise FileError(schema.path, f"it has {actual}, but {first.path} has {expected}")
        order, first_order = (list(map(normalize_name, each.names)) for each in (schema, first))
        if order != first_order and sorted(order) == sorted(first_order):
            actual, expected = (", ".join(each.names) for each in (schema, first))
            cause = f"its coordinates are {actual}, but those of {first.path} are {expected}"
            raise FileError(schema.path, f"{cause}; name each one in --columns")
        for name, first_name in zip(schema.names, first.names, strict=False):
            if len({split_unit(name)[1], split_unit(first_name)[1]} - {""}) > 1:
                cause = f"its column '{name}' is '{first_name}' in {first.path}"
                raise FileError(schema.path, f"{cause}; convert the files to one unit")
        if not (
            schema.crs.matches(first.crs) if schema.crs and first.crs else schema.crs == first.crs
        ):
            actual, expected = (each.crs.name if each.crs else "none" for each in (schema, first))
            cause = f"its CRS ({actual}) differs from that of {first.path} ({expected})"
            raise FileError(schema.path, f"{cause}; reproject the tiles to one CRS")
    time_schemas = [schema.times for schema in schemas if schema.times]
    return first._replace(times=merge_time_schemas(time_schemas)) if time_schemas else first


def concatenate_points(parts: Sequence[Points]) -> Points:
    """Several files' points as one cloud, in the order given."""
    schema = check_schemas([part.schema for part in parts])
    group_codes, group_names = merge_group_keys([part.group_names for part in parts])
    groups = [
        codes[part.groups]
        for part, codes in zip(parts, group_codes, strict=True)
        if part.groups is not None
    ]
    weights = [part.weights for part in parts if part.weights is not None]
    return Points(
        _concatenate_arrays([part.X for part in parts]),
        _concatenate_arrays(weights) if weights else None,
        _concatenate_arrays(groups) if groups else None,
        group_names,
        parts[0].group_columns,
        _concatenate_arrays([part.used_mask for part in parts]),
        schema,
        sum(part.excluded_count for part in parts),
        [warning for part in parts for warning in part.warnings],
        concatenate_aggregates(
            [part.schema.path for part in parts], [part.values for part in parts]
        ),
        concatenate_times([part.times for part in parts]) if schema.times else None,
    )


def standardize_columns(X: Array) -> Array:
    """Each column with mean 0 and variance 1; a constant column becomes 0."""
    if not len(X):
        return X
    # Subtract the first row before converting, so that large integers keep their differences.
    exact = X.astype(object if _exceeds_exact_floats(X) or X.dtype == object else np.float64)
    exact -= exact[0].copy()
    centred = exact.astype(np.float64, copy=False)
    centred -= centred.mean(axis=0)
    deviations = centred.std(axis=0)
    centred /= np.where(deviations > 0, deviations, 1)
    return centred


def _select_coordinate_columns(
    cloud: Cloud, selection: Selection, reserved_indices: tuple[int | None, ...]
) -> list[int]:
    has_positional_names = cloud.default_columns and not cloud.has_header
    if selection.lat_lon:
        return [find_column(cloud, name) for name in selection.lat_lon]
    if selection.columns is not None:
        indices = parse_columns(cloud, selection.columns)
        if not has_positional_names:
            check_latitude_first(cloud, [cloud.names[index] for index in indices], selection.metric)
        return indices
    if cloud.geometry_axes and get_metric_spec(selection.metric) is LATLON:
        if cloud.crs and not cloud.crs.is_latlon:
            cause = f"its CRS ({cloud.crs.name}) is not latitude and longitude"
            raise FileError(cloud.path, f"{cause}; reproject the files to one geographic CRS")
        return [cloud.geometry_axes[1], cloud.geometry_axes[0]]
    cloud.check_has_points()
    if cloud.crs and cloud.crs.in_degrees and len(cloud):
        advice = "pass --lat y --lon x for eps in metres, or --columns x,y for eps in degrees"
        raise FileError(cloud.path, f"its CRS ({cloud.crs.name}) is in degrees; {advice}")
    if get_metric_spec(selection.metric).sphere and not has_positional_names:
        raise FileError(cloud.path, "specify the columns with --lat and --lon")
    return select_default_columns(cloud, reserved_indices)


def _build_matrix(cloud: Cloud, indices: Sequence[int]) -> tuple[Array, Array, list[str]]:
    """The columns as a matrix, the mask of its finite rows, and warnings."""
    used_mask = np.ones(len(cloud), bool)
    block = cloud.get_float_matrix(indices)
    if block is not None:
        chunks = split_rows(len(block), block.itemsize * block.shape[1])
        map_in_order(lambda rows: _mask_missing_rows(block[rows], used_mask[rows]), chunks)
        return block, used_mask, []
    fields, warnings = [], []
    for index in indices:
        values = cloud.get_numeric_field(index)
        if values.ndim > 2:
            raise cloud.create_type_error(index, f"arrays of shape {values.shape[1:]}")
        if len(values) and np.ma.getmask(values).all():
            cause = f"column '{cloud.names[index]}' is empty, so no row is clustered"
            warnings.append(f"{cloud.path}: {cause}; choose others with --columns")
        fields.append(values[:, None] if values.ndim == 1 else values)
    arrays = list(map(np.asarray, fields))
    shape = len(cloud), sum(array.shape[1] for array in arrays)
    X = arrays[0] if len(arrays) == 1 else np.empty(shape, _select_exact_dtype(arrays))

    def fill_chunk(rows: slice) -> None:
        chunks = [_mask_missing_rows(values[rows], used_mask[rows]) for values in fields]
        if len(chunks) > 1:
            np.concatenate(chunks, axis=1, out=X[rows])

    # A chunk has enough rows of each field to outweigh the cost of a call.
    map_in_order(fill_chunk, split_rows(len(X), X.itemsize * min(X.shape[1], MAX_CHUNK_COLUMNS)))
    return X, used_mask, warnings


def _mask_missing_rows(values: Array, used_mask: Array) -> Array:
    """`values` as a plain array. Rows that lack a finite value are cleared in `used_mask`."""
    array = np.asarray(values)
    for missing in (
        getattr(values, "mask", False),
        array.dtype.kind == "f" and ~np.isfinite(array),
    ):
        if np.any(missing):
            used_mask &= ~np.reshape(missing, (len(used_mask), -1)).any(axis=1)
    return array


def _match_classes(cloud: Cloud, classes: Sequence[int]) -> Array:
    index = find_first_named(cloud, "classification", "class", "scalar_classification")
    index = find_column(cloud, "classification") if index is None else index
    has_class = np.ones(len(cloud), bool)
    values = _mask_missing_rows(
        cloud.check_scalars(index, cloud.get_numeric_field(index)), has_class
    )
    return np.isin(values, classes) & has_class


def _concatenate_arrays(arrays: Sequence[Array]) -> Array:
    if len(arrays) == 1:
        return arrays[0]
    return np.concatenate(arrays, dtype=_select_exact_dtype(arrays))


def _select_exact_dtype(arrays: Sequence[Array]) -> np.dtype[Any]:
    """The common type of `arrays`; Python numbers if that would round integers."""
    dtype = np.result_type(*arrays)
    would_round = dtype.kind == "f" and any(map(_exceeds_exact_floats, arrays))
    return np.dtype(object) if would_round else dtype


def _exceeds_exact_floats(values: Array) -> bool:
    if values.dtype.kind not in "iu" or values.itemsize < 8 or not values.size:
        return False
    return bool(values.max() > MAX_EXACT_INTEGER or values.min() < -MAX_EXACT_INTEGER)
