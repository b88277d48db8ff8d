"""Write gzip on several threads, as one member that any reader takes."""

import struct
import zlib
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from dbscan_gpu.files.parallel import run_in_order, split_rows

# RFC 1952: deflate, with no name, time or operating system.
HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
TRAILER = struct.Struct("<II")
EMPTY_FINAL_BLOCK = b"\x03\0"
LEVEL = 3
BUFFER_SIZE = 1 << 26


class _GzipWriter:
    def __init__(self, stream: BinaryIO) -> None:
        self.stream, self.buffer = stream, bytearray()
        self.checksum = self.size = 0

    def write(self, data: Buffer) -> None:
        self.buffer += memoryview(data)
        if len(self.buffer) >= BUFFER_SIZE:
            self.compress_buffer()

    def compress_buffer(self) -> None:
        data, self.buffer = memoryview(self.buffer), bytearray()
        self.checksum, self.size = zlib.crc32(data, self.checksum), self.size + len(data)
        chunks = [data[rows] for rows in split_rows(len(data), 1)]
        run_in_order(_compress_chunk, chunks, self.stream.write)


@contextmanager
def open_gzip(stream: BinaryIO) -> Iterator[Any]:
    """An object whose `write` compresses into `stream`."""
    stream.write(HEADER)
    writer = _GzipWriter(stream)
    yield writer
    writer.compress_buffer()
    stream.write(EMPTY_FINAL_BLOCK + TRAILER.pack(writer.checksum, writer.size % 2**32))


def _compress_chunk(chunk: memoryview) -> bytes:
    """Deflate blocks that end on a byte boundary, so that the next chunk's can follow them."""
    compressor = zlib.compressobj(LEVEL, wbits=-zlib.MAX_WBITS)
    return compressor.compress(chunk) + compressor.flush(zlib.Z_SYNC_FLUSH)
