"""Format Arrow columns as GeoJSON features, without a Python object for each number."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dbscan_gpu.files.cloud import Array
from dbscan_gpu.files.formats import arrow_types
from dbscan_gpu.files.formats.arrow_tables import get_string_data

ESCAPED_CHARACTERS = r'["\\\x00-\x1f]'
FEATURE_SEPARATOR = b",\n"


def encode_json(value: object) -> bytes:
    text = json.dumps(value, ensure_ascii=False, check_circular=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")  # A lone surrogate gets its JSON escape again.


def encode_features(properties: Any, geometries: Any) -> bytes:
    """The separated features of a non-empty table with JSON types, and of its geometries' JSON."""
    parts = ['{"type":"Feature","properties":{']
    for index, name in enumerate(properties.column_names):
        key = "," * bool(index) + encode_json(name).decode() + ":"
        parts += [key, _format_values(properties[index].combine_chunks())]
    features = _concatenate_texts(
        *parts, '},"geometry":', geometries, "}", FEATURE_SEPARATOR.decode()
    )
    return bytes(get_string_data(features)).removesuffix(FEATURE_SEPARATOR)


def format_points(axes: Sequence[Array]) -> Any:
    """The JSON of each point, which lacks z if that is not finite, and is null without x or y."""
    x, y, *others = (pa.array(values, mask=~np.isfinite(values)) for values in axes)
    parts = ['{"type":"Point","coordinates":[', _format_floats(x), ",", _format_floats(y)]
    parts += [_concatenate_texts(",", _format_floats(z)).fill_null("") for z in others]
    return _concatenate_texts(*parts, "]}").fill_null("null")


def _format_values(column: Any) -> Any:
    if pa.types.is_floating(column.type):
        texts = _format_floats(column)
    elif pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        texts = column.cast(pa.string())
    elif arrow_types.is_text(column.type) and not _needs_escapes(column):
        texts = _concatenate_texts('"', column.cast(pa.string()), '"')
    else:
        texts = pa.array(map(_encode_property, column.to_pylist()), pa.string())
    return texts.fill_null("null")


def _encode_property(value: object) -> bytes:
    """JSON has no NaN, so one within a list or a struct becomes null."""
    text = encode_json(value)
    return encode_json(json.loads(text, parse_constant=lambda _: None)) if b"NaN" in text else text


def _needs_escapes(column: Any) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, ESCAPED_CHARACTERS)).as_py())


def _format_floats(column: Any) -> Any:
    """The shortest digits of each float64. A whole number gets ".0", to be read as a float."""
    texts = column.cast(pa.float64()).cast(pa.string())
    is_integer = pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-"))
    if not pc.any(is_integer).as_py():
        return texts
    return pc.if_else(is_integer, _concatenate_texts(texts, ".0"), texts)


def _concatenate_texts(*parts: Any) -> Any:
    """Null where any part is null."""
    return pc.binary_join_element_wise(*parts, "")
