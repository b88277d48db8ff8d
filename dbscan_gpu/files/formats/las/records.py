"""A LAS file's variable-length records, kept as bytes.

laspy rebuilds the records that it knows when it writes, which drops the no-data values of extra
dimensions, punctuation in class names, and waveforms. Copying them avoids all of that.
"""

import struct
from collections.abc import Sequence
from typing import Any, BinaryIO

from laspy import VLR
from laspy.vlrs.known import ExtraBytesStruct

from dbscan_gpu.files.cloud import is_label

VLR_HEADER = struct.Struct("<2x16sHH32s")
EVLR_HEADER = struct.Struct("<2x16sHQ32s")
EXTRA_BYTES = ("LASF_Spec", 4)
WAVEFORMS = ("LASF_Spec", 65535)
# These records contain offsets that are valid only in the input file.
LAYOUT_USER_IDS = ("copc", "laszip encoded")
UNDOCUMENTED, INT32 = 0, 6


def read_records(stream: BinaryIO, header_struct: struct.Struct, count: int, end: int) -> list[Any]:
    """Read `count` records, which must all lie before the offset `end`."""
    records = []
    for _ in range(count):
        user_id, record_id, size, description = header_struct.unpack(
            _read_exactly(stream, header_struct.size, end)
        )
        records.append(
            VLR(
                _decode_string(user_id),
                record_id,
                _decode_string(description),
                _read_exactly(stream, size, end),
            )
        )
    return [record for record in records if record.user_id not in LAYOUT_USER_IDS]


def write_extended_record(stream: BinaryIO, record: Any) -> None:
    user_id, description = record.user_id.encode(), record.description.encode()
    stream.write(EVLR_HEADER.pack(user_id, record.record_id, len(record.record_data), description))
    stream.write(record.record_data)


def get_record_key(record: Any) -> tuple[str, int]:
    return record.user_id, record.record_id


def parse_extra_bytes(records: Sequence[Any]) -> list[Any]:
    """The descriptors of the extra fields."""
    data = b"".join(
        record.record_data for record in records if get_record_key(record) == EXTRA_BYTES
    )
    size = ExtraBytesStruct.size()
    return [
        ExtraBytesStruct.from_buffer_copy(data, index * size) for index in range(len(data) // size)
    ]


def build_label_descriptor(
    records: Sequence[Any], extra_byte_count: int, label_field: str
) -> tuple[Any, range]:
    """The extra-bytes record with the label added last, and the extra bytes of an old label."""
    entries, old_label, offset = [], range(0), 0
    for entry in parse_extra_bytes(records):
        span = range(offset, offset + entry.dtype().itemsize)
        if span.stop > extra_byte_count:
            break
        if is_label(entry.format_name(), label_field):
            old_label = span
        else:
            entries.append(entry)
        offset = span.stop
    # Readers find the label by adding up the sizes before it, so unnamed bytes need an entry too.
    # Each covers at most 7, because laspy reads the higher bits of that size as flags.
    for start in range(offset, extra_byte_count, 7):
        size = min(7, extra_byte_count - start)
        entries.append(ExtraBytesStruct(f"ExtraBytes{start or ''}".encode(), (UNDOCUMENTED, size)))
    label = ExtraBytesStruct(label_field.encode(), (UNDOCUMENTED, 0), b"-1 noise, -2 not clustered")
    label.data_type = INT32  # Set afterwards, or laspy would declare a minimum and a maximum.
    return VLR(
        *EXTRA_BYTES, "Extra Bytes Record", b"".join(map(bytes, [*entries, label]))
    ), old_label


def _read_exactly(stream: BinaryIO, size: int, end: int) -> bytes:
    if stream.tell() + size > end:
        raise ValueError("a variable-length record is truncated")
    return stream.read(size)


def _decode_string(padded: bytes) -> str:
    return padded.split(b"\0")[0].decode("ascii", "ignore")
