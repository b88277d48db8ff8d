"""Validate the caller's arrays. None of them is ever modified."""

import datetime
import reprlib
from collections.abc import Buffer
from numbers import Integral
from typing import Any

import numpy as np

from dbscan_gpu.arrays.device_arrays import is_cupy, is_instance_of
from dbscan_gpu.errors import ROW_PLACEHOLDER, InputError, NonFiniteError
from dbscan_gpu_kernels.common.arrays import MAX_EXACT_INTEGER, get_array_module, is_sparse
from dbscan_gpu_kernels.contract import MAX_ROWS, Array

# A sequence nested deeper than this is taken to be recursive.
MAX_NESTING_DEPTH = 8

_TIME_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_TIME_ADVICE = "Convert times to a numeric unit, for example with astype('int64')"
_ADVICE_BY_DTYPE_KIND = {
    "c": "Complex data not supported",
    "M": _TIME_ADVICE,
    "m": _TIME_ADVICE,
    "V": "Stack the fields that you want as columns",
}


def check_points(X: Any) -> Array:
    """Return `X` as a 2-D array of real numbers, or in CSR form; no copy if it is one already.

    The dtype is kept, or is `object` where float64 would round integers that are mixed with floats.
    NaN and infinity are left for the neighbour search to detect.
    """
    source = X.sparse.to_coo() if _is_sparse_frame(X) else X
    points = source if is_sparse(source) else convert_to_numbers("X", source)
    if points.shape == (0,):
        points = points.reshape(0, 1)
    if points.ndim != 2:
        message = f"X must be 2-D, with one point a row; got shape {points.shape}"
        if points.ndim == 1:
            message += ". Reshape your data with X.reshape(-1, 1) if it is one column"
        raise InputError(message, "X")
    if points.shape[1] == 0:
        message = f"X has 0 feature(s) (shape={points.shape}) while a minimum of 1 is required."
        raise InputError(message, "X")
    if points.shape[0] > MAX_ROWS:
        raise InputError(f"X must have at most {MAX_ROWS:,} rows; got {points.shape[0]:,}", "X")
    if is_sparse(points):
        _check_dtype("X", points.dtype)
        return points.tocsr()
    if isinstance(X, np.ndarray) and X.dtype != object:
        return points
    return _restore_long_integers(X, points)


def check_finite(points: Array) -> None:
    """Raise `NonFiniteError` for the first row of floats, dense or CSR, that is not finite."""
    values = points.data if is_sparse(points) else points
    xp = get_array_module(values)
    # Two reductions avoid allocating a mask as large as the points.
    if values.size == 0 or (xp.isfinite(values.min()) and xp.isfinite(values.max())):
        return
    if is_sparse(points):
        first_entry = np.argmin(np.isfinite(values))
        raise NonFiniteError(int(np.searchsorted(points.indptr, first_entry, side="right")) - 1)
    raise NonFiniteError(int(xp.isfinite(values).all(axis=1).argmin()))


def convert_to_array(name: str, values: Any) -> Array:
    """Return the argument `name` as a NumPy or CuPy array of any dtype."""
    if type(values) is np.ndarray or is_cupy(values):
        return values
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        row_index = int(np.nonzero(np.atleast_1d(values.mask))[0][0])
        message = f"{name} has masked values, first in row {ROW_PLACEHOLDER}; drop or fill them"
        raise InputError(message, name, row_index)
    if is_instance_of(values, "torch", "Tensor"):
        # NumPy lacks bfloat16 and float8; float32 holds every value of both.
        is_short_float = values.is_floating_point() and values.element_size() < 4
        return (values.float() if is_short_float else values).numpy(force=True)
    _check_array_like(name, values)
    try:
        return np.asarray(values)
    except np.exceptions.DTypePromotionError as error:
        raise InputError(f"{name} has columns of incompatible types: {error}", name) from None
    except ValueError as error:
        raise InputError(f"{name} must have rows of equal length: {error}", name) from None


def convert_to_numbers(name: str, values: Any) -> Array:
    """Return the argument `name` as an array of booleans, integers or floats."""
    if is_instance_of(values, "polars", "DataFrame"):
        _check_polars_columns(name, values)
    array = convert_to_array(name, values)
    if array.dtype.kind == "O":
        return _convert_objects_to_floats(name, array)
    if array.dtype.type.__name__ == "bfloat16":  # from JAX
        return array.astype(np.float32)
    _check_dtype(name, array.dtype)
    return array


def check_one_per_row(name: str, values: Array, row_count: int) -> None:
    """Raise `InputError` unless `values` has shape (row_count,)."""
    if values.shape != (row_count,):
        message = f"{name} must have one value for each row of X, shape ({row_count},)"
        raise InputError(f"{message}; got shape {values.shape}", name)


def get_column_names(X: Any) -> Any:
    """The column names of a pandas, Polars or Arrow table; None for an array."""
    return X.column_names if hasattr(type(X), "column_names") else getattr(X, "columns", None)


def _check_array_like(name: str, values: Any) -> None:
    """Raise unless following index 0 of `values` leads to an array or a scalar.

    NumPy iterates over any object that has a length and items. For a laspy.LasData, whose items
    are again LasData objects, that takes minutes before it fails.
    """
    item, cause = values, None
    try:
        for _ in range(MAX_NESTING_DEPTH):
            is_sequence = hasattr(type(item), "__len__") and hasattr(type(item), "__getitem__")
            if not is_sequence or isinstance(item, str | Buffer) or hasattr(item, "__array__"):
                return
            if len(item) == 0:
                return
            item = item[0]
    except Exception as error:
        cause = error
    message = f"{name} must be an array, a data frame or nested lists of numbers"
    raise InputError(f"{message}; got {type(values).__name__}", name) from cause


def _check_polars_columns(name: str, frame: Any) -> None:
    """Polars converts a time column to plain numbers when the frame also has numeric columns."""
    for column, dtype in frame.schema.items():
        if dtype.is_temporal():
            raise InputError(
                f"{name} must hold real numbers; got {dtype} in column {column!r}. "
                "Convert times to a numeric unit, for example with cast(polars.Int64)",
                name,
            )


def _is_sparse_frame(X: Any) -> bool:
    """Whether `X` is a pandas frame whose columns are all sparse, with a fill value of 0."""
    is_frame = hasattr(X, "iloc") and X.ndim == 2 and X.shape[1] > 0
    return is_frame and all(
        np.isscalar(fill := getattr(dtype, "fill_value", None)) and fill == 0 for dtype in X.dtypes
    )


def _check_dtype(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biuf":
        received = "text" if dtype.kind in "SUT" else f"dtype {dtype}"
        message = f"{name} must hold real numbers; got {received}"
        if dtype.kind in _ADVICE_BY_DTYPE_KIND:
            message += f". {_ADVICE_BY_DTYPE_KIND[dtype.kind]}"
        raise InputError(message, name)


def _convert_objects_to_floats(name: str, objects: Array) -> Array:
    # NumPy would parse text, drop imaginary parts, and drop the units of times.
    rejected_types = (str, bytes, complex, np.complexfloating, *_TIME_TYPES)
    if not any(issubclass(item_type, rejected_types) for item_type in set(map(type, objects.flat))):
        try:
            return objects.astype(np.float64)
        except (TypeError, ValueError, OverflowError):
            pass
    for index, value in np.ndenumerate(objects):
        row_index = index[0] if index else None
        message = f"{name} must hold real numbers; got {reprlib.repr(value)}"
        message += f" in row {ROW_PLACEHOLDER}" if index else ""
        if isinstance(value, rejected_types):
            advice = f". {_TIME_ADVICE}" if isinstance(value, _TIME_TYPES) else ""
            raise InputError(message + advice, name, row_index)
        try:
            float(np.nan if value is None else value)
        except OverflowError:
            message += ", which is too large for float64"
            raise InputError(message, name, row_index) from None
        except TypeError as error:
            input_error = InputError(message, name, row_index)
            if type(value).__name__ == "NAType":  # pandas' missing value, treated as NaN is
                raise input_error from None
            # scikit-learn's estimator checks require TypeError for other objects.
            raise TypeError(f"{input_error}: {error}") from None
    raise InputError(f"{name} must hold real numbers; got dtype object", name)


def _restore_long_integers(X: Any, points: Array) -> Array:
    """`points`, with the exact values of the integers that converting `X` to float64 rounded."""
    if points.dtype != np.float64 or points.size == 0:
        return points
    is_frame = hasattr(X, "columns")
    if not (is_frame or isinstance(X, list | tuple | np.ndarray)):
        return points
    if hasattr(X, "iloc") and all(dtype.kind == "f" for dtype in X.dtypes):
        return points
    if max(-points.min(), points.max()) < MAX_EXACT_INTEGER:
        return points
    exact_points = points
    for column in np.flatnonzero((np.abs(points) >= MAX_EXACT_INTEGER).any(axis=0)).tolist():
        if is_frame:
            values = np.asarray(_get_frame_column(X, column)).tolist()
        else:
            values = [row[column] for row in X]
        if any(isinstance(value, Integral) for value in values):
            exact_points = exact_points.astype(object, copy=False)
            exact_points[:, column] = [
                int(value) if isinstance(value, Integral) else rounded
                for value, rounded in zip(values, points[:, column].tolist(), strict=True)
            ]
    return exact_points


def _get_frame_column(frame: Any, column_index: int) -> Any:
    """A column of a pandas, Polars or Arrow table. Only pandas allows duplicate names."""
    if hasattr(frame, "iloc"):
        return frame.iloc[:, column_index]
    return frame[get_column_names(frame)[column_index]]
