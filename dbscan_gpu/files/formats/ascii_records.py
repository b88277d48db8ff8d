"""The points of an ASCII PLY or PCD, with the digits that they were written with."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np

from dbscan_gpu.files.cloud import Array, RecordCloud, create_join_error
from dbscan_gpu.files.errors import RowError

PACKED_COLOUR_FIELDS = ("rgb", "rgba")
ROWS_PER_WRITE = 65_536
FLOAT32_OVERFLOW = 2.0**128 - 2.0**103


class LineCloud(RecordCloud):
    """Records of `declared_dtype` and, if they were parsed from ASCII, their lines."""

    def __init__(
        self, path: Path, records: Array, declared_dtype: np.dtype[Any], lines: Array | None
    ) -> None:
        super().__init__(path, records)
        self.declared_dtype, self.lines = declared_dtype, lines

    def concatenate_clouds(self, others: Sequence[Self]) -> Self:
        parts = [cloud.lines for cloud in (self, *others) if cloud.lines is not None]
        if len(parts) <= len(others):
            return super().concatenate_clouds(others).replace_attributes(lines=None)
        for other in others:
            if other.declared_dtype != self.declared_dtype:
                raise create_join_error(self, other, "field types")
        # A field may need float64 in only some of the files.
        lines = np.concatenate(parts)
        return self.replace_attributes(records=self.parse_lines(lines), lines=lines)

    def parse_lines(self, lines: Array) -> Array:
        return parse_records(lines, self.declared_dtype)


def read_lines(stream: BinaryIO) -> Array:
    """The remaining non-blank lines, with single spaces, as an array of bytes objects."""
    content = stream.read().rstrip(b"\0")
    lines = map(bytes.strip, content.splitlines())
    if b"\t" in content or b"  " in content:  # Some readers, such as pypcd4, reject these.
        return np.fromiter((b" ".join(line.split()) for line in lines if line), object)
    return np.fromiter(filter(None, lines), object)


def parse_records(lines: Sequence[bytes] | Array, declared_dtype: np.dtype[Any]) -> Array:
    """Parse `lines` as `declared_dtype`, with float64 for a float32 field that would lose digits.

    Exporters declare millimetre map coordinates as float32, whose resolution there is 0.5 m.
    """
    if not len(lines):
        return np.empty(0, declared_dtype)
    types = {name: declared_dtype[name] for name in declared_dtype.names or ()}
    float32_names = [
        name for name in types if types[name] == np.float32 and name not in PACKED_COLOUR_FIELDS
    ]
    wide_types = [
        (name, np.float64 if name in float32_names else dtype) for name, dtype in types.items()
    ]
    try:
        records = _load_lines(lines, wide_types)
    except ValueError as error:
        raise _find_row_error(lines, np.dtype(wide_types)) from error
    types |= {name: np.dtype(np.float64) for name in float32_names if loses_digits(records[name])}
    return records.astype(list(types.items()))


def _load_lines(lines: Sequence[bytes] | Array, dtype: Any) -> Array:
    return np.loadtxt(iter(lines), dtype, comments=None, ndmin=1, encoding="ascii")


def _can_parse(lines: Sequence[bytes] | Array, dtype: np.dtype[Any]) -> bool:
    try:
        _load_lines(lines, dtype)
    except ValueError:
        return False
    return True


def _find_row_error(lines: Sequence[bytes] | Array, dtype: np.dtype[Any]) -> RowError:
    """Locate the first invalid line by bisection, since NumPy's error has no row attribute."""
    start, end = 0, len(lines)
    while end - start > 1:
        middle = (start + end) // 2
        start, end = (middle, end) if _can_parse(lines[start:middle], dtype) else (start, middle)
    cells, names = lines[start].split(), dtype.names or ()
    for number, (cell, name) in enumerate(zip(cells, names, strict=False), 1):
        if len(cells) == len(names) and not _can_parse([cell], dtype[name].base):
            reason = f"'{cell[:60].decode(errors='replace')}' is not a valid {dtype[name].name}"
            return RowError(f"{reason} at row {start + 1:,}, column {number}", start)
    return RowError(f"row {start + 1:,} has {len(cells)} values instead of {len(names)}", start)


def loses_digits(values: Array, range_fraction: float = 0) -> bool:
    """Whether float32 changes a value's last digit, by more than this fraction of the range."""
    values = values[np.isfinite(values)]
    if not len(values):
        return False
    if abs(values).max() >= FLOAT32_OVERFLOW:
        return True
    errors = abs(values - values.astype(np.float32))
    is_significant = errors > np.maximum(range_fraction * np.ptp(values), 1e-11 * abs(values))
    # A printed float32 has no digit finer than about twice its rounding error.
    steps = values[is_significant] / 10 ** np.ceil(np.log10(1.99 * errors[is_significant]))
    return bool((abs(steps - steps.round()) > 1e-3).any())


def write_labelled_lines(stream: BinaryIO, lines: Array, labels: Array) -> None:
    for start in range(0, len(lines), ROWS_PER_WRITE):
        rows = slice(start, start + ROWS_PER_WRITE)
        pairs = zip(lines[rows], labels[rows].tolist(), strict=True)
        stream.write(b"".join([b"%b %d\n" % pair for pair in pairs]))


def select_cells(rows: Iterable[list[bytes]], indices: Sequence[int]) -> Array:
    """Lines that contain only these cells of each row."""
    return np.fromiter((b" ".join([cells[index] for index in indices]) for cells in rows), object)
