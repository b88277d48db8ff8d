"""Thrift's compact protocol, in which a Parquet footer is stored, without a schema.

It has only the types that Parquet uses, and reads only what PyArrow has just written.
"""

from io import BytesIO
from typing import Any, NamedTuple

STOP, TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, _SET, _MAP, STRUCT = range(13)
FIXED_SIZES = {TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}
# The limit of the four bits that a header has for a list's length or a field ID's increment.
MAX_NIBBLE = 15


class Tagged(NamedTuple):
    """A struct's field and its type, or a list and the type of its elements."""

    type_id: int
    value: Any


type Struct = dict[int, Tagged]


def decode_struct(stream: BytesIO) -> Struct:
    fields, field_id = {}, 0
    while (header := stream.read(1)[0]) != STOP:
        increment, type_id = divmod(header, 16)
        field_id = field_id + increment if increment else _decode_value(stream, I16)
        # The type of a boolean field is its value.
        value = None if type_id in (TRUE, FALSE) else _decode_value(stream, type_id)
        fields[field_id] = Tagged(type_id, value)
    return fields


def encode_struct(fields: Struct) -> bytes:
    parts, previous_id = [], 0
    for field_id, (type_id, value) in fields.items():
        if 0 < field_id - previous_id <= MAX_NIBBLE:
            parts.append(bytes([16 * (field_id - previous_id) + type_id]))
        else:
            parts.append(bytes([type_id]) + _encode_value(I16, field_id))
        if value is not None:
            parts.append(_encode_value(type_id, value))
        previous_id = field_id
    return b"".join([*parts, bytes([STOP])])


def _decode_value(stream: BytesIO, type_id: int) -> Any:
    if type_id in (I16, I32, I64):
        zigzag = _decode_varint(stream)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if type_id == STRUCT:
        return decode_struct(stream)
    if type_id == LIST:
        length, element_type = divmod(stream.read(1)[0], 16)
        length = _decode_varint(stream) if length == MAX_NIBBLE else length
        return Tagged(element_type, [_decode_value(stream, element_type) for _ in range(length)])
    return stream.read(_decode_varint(stream) if type_id == BINARY else FIXED_SIZES[type_id])


def _encode_value(type_id: int, value: Any) -> bytes:
    if type_id in (I16, I32, I64):
        return _encode_varint((value << 1) ^ (value >> 63))
    if type_id == STRUCT:
        return encode_struct(value)
    if type_id == LIST:
        element_type, elements = value
        header = bytes([16 * min(len(elements), MAX_NIBBLE) + element_type])
        if len(elements) >= MAX_NIBBLE:
            header += _encode_varint(len(elements))
        return header + b"".join(_encode_value(element_type, element) for element in elements)
    return (_encode_varint(len(value)) if type_id == BINARY else b"") + bytes(value)


def _decode_varint(stream: BytesIO) -> int:
    value = shift = 0
    while (byte := stream.read(1)[0]) >= 128:
        value, shift = value | (byte - 128) << shift, shift + 7
    return value | byte << shift


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 128:
        encoded.append(value % 128 + 128)
        value >>= 7
    return bytes([*encoded, value])
