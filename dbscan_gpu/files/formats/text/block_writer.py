"""Write a labelled copy of molecular XYZ, or of PTS with several scans."""

from collections import deque
from itertools import batched, compress, islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from dbscan_gpu.files.cloud import Array, RowSelector, RowWriter
from dbscan_gpu.files.formats.arrow_tables import LabelAppender, get_string_data
from dbscan_gpu.files.formats.text.blocks import (
    CELL,
    LINES_PER_CHUNK,
    PROPERTIES,
    Block,
    BlockCloud,
)
from dbscan_gpu.files.formats.text.cloud import PTS_HEADER_PREFIX, needs_pts_header
from dbscan_gpu.files.formats.text.rows import format_rows


def create_block_writer(cloud: BlockCloud) -> RowWriter:
    """Each row keeps its line and its block. A subset omits the blocks in which it has no row."""
    blocks, lines = cloud.blocks, cloud.lines
    if any(map(cloud.is_label, cloud.names)):
        lines = _remove_labels(cloud)
    newline = cloud.layout.newline
    declare_label = _build_pts_header if _needs_pts_headers(cloud) else _build_comment
    block_indices = np.repeat(np.arange(len(blocks)), [block.row_count for block in blocks])
    label_rows = LabelAppender(pa.Table.from_arrays([lines], ["original line"]), cloud.label_field)

    def write_rows(stream: BinaryIO, rows: RowSelector, labels: Array) -> None:
        if isinstance(rows, slice):
            counts = [(index, block.row_count) for index, block in enumerate(blocks)]
        else:
            counts = list(zip(*np.unique(block_indices[rows], return_counts=True), strict=True))
        # The headers to write before each row, in order. Those of empty blocks share a row.
        headers, row_index = deque[tuple[int, bytes]](), 0
        for index, count in counts:
            comment = declare_label(cloud, blocks[index])
            headers.append((row_index, b"%d%b%b" % (count, newline, comment)))
            row_index += count
        written_count = 0

        def write_batch(text: Any) -> None:
            nonlocal written_count
            start = 0
            while headers and (end := headers[0][0] - written_count) < len(text):
                stream.write(get_string_data(text[start:end]))
                stream.write(headers.popleft()[1])
                start = end
            stream.write(get_string_data(text[start:]))
            written_count += len(text)

        stream.write(cloud.layout.preamble)
        format_rows(label_rows(rows, labels), " ", newline, write_batch, quote=False)
        stream.write(b"".join(header for _, header in headers))

    return write_rows


def _remove_labels(cloud: BlockCloud) -> Any:
    """The lines without the cell of an earlier run's label."""
    lines = iter(cloud.lines.cast(pa.binary()).to_pylist())
    kept_lines = []
    for block in cloud.blocks:
        is_kept = [not cloud.is_label(name) for name in block.names]
        kept_lines += [
            b" ".join(compress(CELL.findall(line), is_kept))
            for line in islice(lines, block.row_count)
        ]
    return pa.chunked_array(
        [
            pa.array(chunk, pa.binary()).view(pa.string())
            for chunk in batched(kept_lines, LINES_PER_CHUNK)
        ],
        pa.string(),
    )


def _needs_pts_headers(cloud: BlockCloud) -> bool:
    """Whether the scans have headers, or their labels would not be read as one new field."""
    schemas = {block.names for block in cloud.blocks if block.names}
    has_headers = any(block.comment for block in cloud.blocks)
    return cloud.is_pts and (has_headers or len(schemas) > 1 or any(map(needs_pts_header, schemas)))


def _build_pts_header(cloud: BlockCloud, block: Block) -> bytes:
    """The line that names a scan's columns, unless the scan is empty."""
    if not block.names:
        return block.comment
    names = [*(name for name in block.names if not cloud.is_label(name)), cloud.label_field]
    return PTS_HEADER_PREFIX + " ".join(names).encode() + cloud.layout.newline


def _build_comment(cloud: BlockCloud, block: Block) -> bytes:
    """A frame's comment, with the label as the last of its Properties if it has any."""
    comment = block.comment
    if not (match := PROPERTIES.search(comment)):
        return comment
    triples = batched(match[1].rstrip(b":").split(b":"), 3)
    parts = [
        part
        for triple in triples
        if not cloud.is_label(triple[0].decode(errors="replace"))
        for part in triple
    ]
    declaration = b":".join([*parts, cloud.label_field.encode(), b"I", b"1"])
    return comment[: match.start(1)] + declaration + comment[match.end(1) :]
