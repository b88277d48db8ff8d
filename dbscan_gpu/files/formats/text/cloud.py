"""A text file in memory. Its cells remain strings until a field is needed as numbers."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import (
    Array,
    ParseOptions,
    create_join_error,
    generate_column_names,
)
from dbscan_gpu.files.columns import find_axes
from dbscan_gpu.files.formats import arrow_tables
from dbscan_gpu.files.formats.number_parsing import is_missing, is_number, parse_numbers
from dbscan_gpu.files.formats.text.cells import read_row_lines
from dbscan_gpu.files.formats.text.identifiers import check_implied_columns
from dbscan_gpu.files.formats.text.layout import Layout
from dbscan_gpu.files.parallel import map_in_order

IDENTIFIER_COLUMN_NAMES = ("id", "index", "no", "nr", "p", "pt", "point", "point_id")
CODE_PATTERN = r"^\s*(0[0-9x]|[0-9]{20,}\s*$)"
PTS_HEADER_PREFIX = b"//"  # As CloudCompare writes and reads it.
TOTAL_PATTERN = re.compile(rb"\s*(grand )?(totals?|sum)\s*:?\s*", re.IGNORECASE)


class TextCloud(arrow_tables.TableCloud):
    def __init__(
        self, path: Path, content: bytes, cells: Any, layout: Layout, parse_options: ParseOptions
    ) -> None:
        super().__init__(path, cells)
        self.layout, self.decimal = layout, parse_options.decimal
        self.has_header = layout.header is not None
        self.parsed_indices: set[int] = set()
        self.sources = [(path, content, layout, len(cells))]
        # A separator at the end of each line adds a column that is not a coordinate.
        filled_count = layout.column_count - (len(cells) > 0 and _is_blank(cells.column(-1)))
        is_xyz = str(parse_options.suffix).startswith((".xyz", ".extxyz", ".asc", ".pts"))
        self.is_pts = str(parse_options.suffix).startswith(".pts")
        if layout.header is None and self.is_pts:
            self.names = generate_pts_names(layout.column_count)
        elif layout.header is None:
            self.names = generate_column_names(
                layout.column_count, starts_with_xyz=is_xyz or filled_count <= 3
            )
            self.names[filled_count:] = [f"column{layout.column_count}"] * (
                layout.column_count - filled_count
            )
        else:
            self.names = [name or f"column{number}" for number, name in enumerate(layout.names, 1)]
        # Arrow's names must be UTF-8, but a text output gets the bytes that were read.
        self.encoded_names = [name.encode(errors="surrogateescape") for name in self.names]
        self.names = [encoded_name.decode(errors="replace") for encoded_name in self.encoded_names]
        is_numbered = self.names[0].lower() in IDENTIFIER_COLUMN_NAMES
        if (is_xyz and not is_numbered) or (layout.header is None and filled_count <= 3):
            self.default_columns = range(min(filled_count, 3))

    def parse_column(self, index: int, cells: Any) -> Array:
        values = arrow_tables.to_numpy(self._parse_numbers(index))
        self.parsed_indices.add(index)
        if (
            len(values) > 2
            and self._has_total_caption
            and np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-4)
        ):
            reason = f"row {len(values):,} contains totals, not a point; remove it"
            raise FileError(self.path, reason, len(values) - 1)
        return values

    def check_default_columns(self, indices: Sequence[int], X: Array) -> None:
        if not (self.is_pts or (self.has_header and find_axes(self))):
            check_implied_columns(self.path, self.layout, indices, X)

    def format_categories(self, distinct: Any) -> list[str | None]:
        """Text has no types, so padding is ignored, 7.0 is 7, and NA among numbers is missing."""
        cells = distinct.cast(pa.binary()).to_pylist()
        texts = [cell.decode(errors="surrogateescape").strip() for cell in cells]
        has_value = [not (is_missing(text) or text.lower() == "nan") for text in texts]
        if not all(map(is_number, compress(texts, has_value))):
            has_value = list(map(bool, texts))
        return [
            re.sub(r"^(-?\d+)\.0$", r"\1", text) if is_present else None
            for text, is_present in zip(texts, has_value, strict=True)
        ]

    def to_table(self, *, keep_text: bool = True) -> Any:
        """Columns of numbers as numbers, unless that would drop digits from a code such as 007.

        With `keep_text`, columns that were not clustered also keep notations such as 1.10.
        """
        for name, encoded_name in zip(self.names, self.encoded_names, strict=True):
            if name.encode() != encoded_name:
                raise FileError(self.path, f"the name '{name}' is not UTF-8; save the file as that")

        def convert_column(index: int) -> Any:
            cells = self.columns.column(index)
            try:
                numbers = self._parse_numbers(index)
            except FileError:
                return cells
            if index in self.parsed_indices:
                return numbers
            if keep_text:
                is_changed = not numbers.cast(pa.string()).fill_null("").equals(cells)
            else:
                is_changed = pc.any(pc.match_substring_regex(cells, CODE_PATTERN)).as_py()
            return cells if is_changed else numbers

        columns = map_in_order(convert_column, range(len(self.names)))
        return pa.Table.from_arrays(columns, names=self.names)

    def concatenate_clouds(self, others: Sequence[Self]) -> Self:
        by_separators = {cloud.layout.decimal_separators: cloud for cloud in (self, *others)}
        if frozenset(".") in by_separators and frozenset(",") in by_separators:
            raise create_join_error(
                by_separators[frozenset(".")], by_separators[frozenset(",")], "decimal separators"
            )
        sources = [source for cloud in (self, *others) for source in cloud.sources]
        return super().concatenate_clouds(others).replace_attributes(sources=sources)

    def read_original_lines(self) -> Any:
        """The original line of each row, or None if rows must be rebuilt from their cells."""
        parts = [read_row_lines(*source) for source in self.sources]
        separators = {layout.separator for _, _, layout, _ in self.sources}
        if len(separators) > 1 or any(part is None for part in parts):
            return None
        return pa.chunked_array([chunk for part in parts for chunk in part.chunks], pa.string())

    @cached_property
    def _has_total_caption(self) -> bool:
        return any(
            TOTAL_PATTERN.fullmatch(column[-1].as_buffer()) for column in self.columns.columns
        )

    def _parse_numbers(self, index: int) -> Any:
        cells, name = self.columns.column(index), self.names[index]
        return parse_numbers(cells, self.path, name, self.layout.decimal_separators, self.decimal)


def generate_pts_names(column_count: int) -> list[str]:
    """PTS has x, y and z, then an intensity, a colour or both."""
    names = generate_column_names(column_count, starts_with_xyz=True)
    known = ["intensity"] * (column_count not in (3, 6)) + ["red", "green", "blue"] * (
        column_count >= 6
    )
    return [*names[:3], *known, *names[3 + len(known) :]][:column_count]


def needs_pts_header(names: Sequence[str]) -> bool:
    """Whether, without names, a label after `names` would be read as an intensity or a colour."""
    return generate_pts_names(len(names) + 1) != [*names, f"column{len(names) + 1}"]


def _is_blank(cells: Any) -> bool:
    return not pc.max(pc.binary_length(cells)).as_py()
