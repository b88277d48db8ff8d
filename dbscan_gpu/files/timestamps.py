"""The times of a cloud's rows: numbers, timestamps, or a date column and a time column."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dbscan_gpu.arrays.times import convert_times
from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import Array, Cloud
from dbscan_gpu.files.errors import RowError

# The cells that decide which parser reads a text column.
SAMPLE_SIZE = 100


class TimeSchema(NamedTuple):
    """What must agree between the times of files that are clustered together."""

    path: Path
    name: str
    dtype: np.dtype[Any]
    is_utc: bool
    is_empty: bool
    """Whether no row has a time, so that the other fields say nothing."""

    def describe_values(self) -> str:
        if self.dtype.kind == "M":
            return f"timestamps {'with' if self.is_utc else 'without'} a time zone"
        return "durations" if self.dtype.kind == "m" else "numbers"


def extract_times(
    cloud: Cloud, indices: Sequence[int], date_order: str | None, used_mask: Array
) -> tuple[Array, TimeSchema]:
    """Each row's time, as from `check_times`. Rows that lack one are cleared in `used_mask`."""
    name = ", ".join(cloud.names[index] for index in indices)
    columns, utc_flags = zip(
        *(read_time_column(cloud, i, date_order) for i in indices), strict=True
    )
    is_present = np.logical_and.reduce([np.ma.filled(np.isfinite(c), False) for c in columns])
    values = np.asarray(columns[0])
    if len(columns) > 1 and is_present.any():
        if sorted(column.dtype.kind for column in columns) != ["M", "m"]:
            cause = f"columns {name} are not one of dates and one of times of day"
            raise FileError(cloud.path, f"{cause}; pass one column of timestamps to --time")
        values = values + np.asarray(columns[1])
    used_mask &= is_present
    values = convert_times(np.where(is_present, values, np.zeros_like(values[:1])), len(values))
    return values, TimeSchema(cloud.path, name, values.dtype, any(utc_flags), not is_present.any())


def merge_time_schemas(schemas: Sequence[TimeSchema]) -> TimeSchema:
    """The schema of the first file that has times; raise FileError if another's differs."""
    filled = [schema for schema in schemas if not schema.is_empty] or schemas[:1]
    for schema in filled[1:]:
        actual, expected = schema.describe_values(), filled[0].describe_values()
        if actual != expected:
            cause = f"its column '{schema.name}' holds {actual}, but that of {filled[0].path}"
            raise FileError(schema.path, f"{cause} holds {expected}")
    return filled[0]


def read_time_column(cloud: Cloud, index: int, date_order: str | None) -> tuple[Array, bool]:
    """Values that are masked, NaN or NaT where missing, and whether they are known to be UTC."""
    column = cloud.get_arrow_column(index)
    if column is None:
        values = cloud.check_scalars(index, cloud.get_field(index))
        if values.dtype.kind in "iufmM":
            return values, False
        if values.dtype.kind not in "SUTO":
            raise cloud.create_type_error(index, values.dtype)
    import pyarrow as pa

    from dbscan_gpu.files.formats.arrow_tables import to_numpy
    from dbscan_gpu.files.formats.arrow_types import cast_iso_times, is_text
    from dbscan_gpu.files.formats.timestamp_parsing import parse_timestamps

    if column is None:
        column = pa.chunked_array([pa.array(values.tolist(), pa.binary())])
    elif is_text(column.type) and not _starts_with_number(column):
        # Arrow reads plain ISO 8601 five times faster, but fails slowly, so a sample goes first.
        sample_type = cast_iso_times(column[:SAMPLE_SIZE], ("s", "ms", "us", "ns")).type
        with suppress(pa.ArrowInvalid):
            column = column.cast(sample_type)
    elif not pa.types.is_temporal(column.type):
        return cloud.check_scalars(index, cloud.get_numeric_field(index)), False
    if pa.types.is_temporal(data_type := column.type):
        integers = to_numpy(column.cast(pa.int32() if data_type.bit_width == 32 else pa.int64()))
        unit = getattr(data_type, "unit", "D" if data_type == pa.date32() else "ms")
        kind = "M" if pa.types.is_timestamp(data_type) or pa.types.is_date(data_type) else "m"
        return integers.astype(f"{kind}8[{unit}]"), getattr(data_type, "tz", None) is not None
    try:
        return parse_timestamps(column, date_order)
    except RowError as error:
        reason = f"column '{cloud.names[index]}': {error.reason}"
        raise FileError(cloud.path, reason, error.row_index) from None


def _starts_with_number(column: Any) -> bool:
    """Whether the first value of a text column is a number."""
    from dbscan_gpu.files.formats.number_parsing import is_missing, is_number

    texts = (bytes(cell.as_buffer()).decode(errors="replace") for cell in column if cell.is_valid)
    values = (text for text in texts if not is_missing(text) and text.strip().lower() != "nan")
    return is_number(next(values, ""))
