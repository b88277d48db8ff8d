"""Evaluate a parsed condition on the rows of a cloud."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import Array, Cloud
from dbscan_gpu.files.columns import find_column
from dbscan_gpu.files.errors import RowError
from dbscan_gpu.files.timestamps import read_time_column
from dbscan_gpu.files.where.syntax import BOOLEANS, Node

type Operator = Callable[[Any, Any], Any]

COMPARISONS: dict[str, Operator] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
ARITHMETIC: dict[str, Operator] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "%": np.mod,
}
MIRRORED = str.maketrans("<>", "><")
ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?|\d\d?:\d\d.*")
# As in SQL, a comparison with a missing value is unknown. Then `and` is a minimum, `or` a maximum.
FALSE, UNKNOWN, TRUE = np.int8(0), np.int8(1), np.int8(2)


class Operand(NamedTuple):
    """A scalar or an array with a value for each row."""

    values: Any
    is_missing: Any = np.False_


def evaluate_condition(condition: Node, cloud: Cloud, date_order: str | None) -> Array:
    """The mask of the rows for which `condition` is true."""
    with np.errstate(all="ignore"):
        truth = _Evaluator(cloud, date_order).evaluate_truth(condition)
    return np.broadcast_to(truth == TRUE, len(cloud))


class _Evaluator(NamedTuple):
    cloud: Cloud
    date_order: str | None

    def evaluate_truth(self, node: Node) -> Any:
        """FALSE, UNKNOWN or TRUE, for each row or for all."""
        if node.kind in ("and", "or"):
            combine = np.minimum if node.kind == "and" else np.maximum
            return reduce(combine, map(self.evaluate_truth, node.operands))
        if node.kind == "not":
            return TRUE - self.evaluate_truth(node.operands[0])
        if node.kind == "null":
            return self.find_missing(node.operands[0]) * TRUE
        if node.kind == "in":
            return self.compare_nodes(node.operands[0], "==", node.operands[1:])
        if node.kind in COMPARISONS:
            left, right = node.operands
            if left.kind == "text" and right.kind == "column":
                return self.compare_nodes(right, node.kind.translate(MIRRORED), [left])
            return self.compare_nodes(left, node.kind, [right])
        return self.compare_nodes(node, "!=", [Node("number", 0)])

    def evaluate_number(self, node: Node) -> Operand:
        if node.kind == "number":
            return Operand(node.value)
        if node.kind == "column":
            return self.read_numbers(find_column(self.cloud, node.value))
        if node.kind == "text":
            cause = f"--where uses the text '{node.value}' as a number"
            raise FileError(self.cloud.path, f"{cause}; write a column's name in `backticks`")
        if node.kind != "arithmetic":
            truth = self.evaluate_truth(node)
            return Operand(truth // TRUE, truth == UNKNOWN)
        left = self.evaluate_number(node.operands[0])
        for operator, right in zip(
            node.value, map(self.evaluate_number, node.operands[1:]), strict=True
        ):
            # In float64, since a field's own type may overflow.
            values = ARITHMETIC[operator](
                *(np.asarray(each.values, np.float64) for each in (left, right))
            )
            left = Operand(values, left.is_missing | right.is_missing | np.isnan(values))
        return left

    def read_numbers(self, index: int) -> Operand:
        """A field of numbers, or of the texts true and false."""
        try:
            values = self.cloud.get_numeric_field(index)
        except FileError:
            codes, names = self.cloud.encode_categories(index)
            if any(name is not None and name.lower() not in BOOLEANS for name in names):
                raise
            # The code -1 selects the last element.
            numbers = [BOOLEANS.get(str(name).lower(), np.nan) for name in [*names, None]]
            values = np.array(numbers)[codes]
        return _unmask_field(self.cloud.check_scalars(index, values))

    def find_missing(self, node: Node) -> Any:
        if node.kind != "column":
            return self.evaluate_number(node).is_missing
        with suppress(FileError):
            return self.evaluate_number(node).is_missing
        return self.compare_texts(find_column(self.cloud, node.value), "==", []) == UNKNOWN

    def compare_nodes(self, left: Node, operator: str, rights: Sequence[Node]) -> Any:
        """Whether the comparison holds with any of `rights`."""
        if left.kind != "column" or any(right.kind != "text" for right in rights):
            operands = list(map(self.evaluate_number, rights))
            return _compare_operands(self.evaluate_number(left), operator, operands)
        index, texts = find_column(self.cloud, left.value), [right.value for right in rights]
        can_match_text = operator in ("==", "!=") and self.is_text_field(index)
        if all(map(ISO_TIME.fullmatch, texts)):
            try:
                return self.compare_times(index, operator, texts)
            except FileError:
                # A name may start with a time, as those of GPS tracks do.
                if not (can_match_text and set(texts) & {*self.cloud.encode_categories(index)[1]}):
                    raise
        if not can_match_text:
            cause = f"--where cannot apply {operator} to '{left.value}' and the text '{texts[0]}'"
            advice = "write a time as '2024-01-31 14:05', and a number or true without quotes"
            raise FileError(self.cloud.path, f"{cause}; {advice}")
        return self.compare_texts(index, operator, texts)

    def is_text_field(self, index: int) -> bool:
        """False for the types of numbers, booleans and times, which no text equals."""
        column = self.cloud.get_arrow_column(index)
        if column is None:
            return self.cloud.get_field(index).dtype.kind not in "biufmM"
        import pyarrow as pa

        checks = (pa.types.is_primitive, pa.types.is_decimal)
        return pa.types.is_null(column.type) or not any(check(column.type) for check in checks)

    def compare_texts(self, index: int, operator: str, texts: list[str]) -> Any:
        codes, names = self.cloud.encode_categories(index)
        truths = [
            UNKNOWN if name is None else TRUE * ((name in texts) == (operator == "=="))
            for name in [*names, None]  # The code -1 selects the last element.
        ]
        return np.array(truths, np.int8)[self.cloud.check_scalars(index, codes)]

    def compare_times(self, index: int, operator: str, texts: list[str]) -> Any:
        import pyarrow as pa

        from dbscan_gpu.files.formats.timestamp_parsing import parse_timestamps

        field, is_field_utc = read_time_column(self.cloud, index, self.date_order)
        left, name = _unmask_field(field), self.cloud.names[index]
        if left.is_missing.all():
            return UNKNOWN
        try:
            times, is_utc = parse_timestamps(pa.chunked_array([texts]), None)
        except RowError as error:
            cause = f"'{texts[error.row_index]}' in --where is not a valid time"
            raise FileError(self.cloud.path, cause) from error
        if (times.dtype.kind, is_utc) != (field.dtype.kind, is_field_utc):
            examples = {"M": "2024-01-31 14:05", "m": "14:05"}
            example = examples.get(field.dtype.kind)
            expected = f"a time such as '{example}{'Z' * is_field_utc}'" if example else "a number"
            raise FileError(self.cloud.path, f"--where must compare '{name}' with {expected}")
        return _compare_operands(left, operator, list(map(Operand, times)))


def _unmask_field(field: Array) -> Operand:
    values = np.asarray(field)
    return Operand(values, np.ma.getmask(field) | (values != values))


def _compare_operands(left: Operand, operator: str, rights: Sequence[Operand]) -> Any:
    truths = (
        np.where(
            left.is_missing | right.is_missing,
            UNKNOWN,
            COMPARISONS[operator](left.values, right.values) * TRUE,
        )
        for right in rights
    )
    return reduce(np.maximum, truths)
