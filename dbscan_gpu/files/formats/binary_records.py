"""Read uncompressed arrays on threads, since one thread's copy can take longer than the fit."""

from pathlib import Path
from typing import IO, Any

import numpy as np

from dbscan_gpu.files.cloud import Array
from dbscan_gpu.files.parallel import map_in_order, split_rows


def read_array(stream: IO[bytes], dtype: np.dtype[Any], count: int) -> Array:
    """Like `np.fromfile`, but raises EOFError if the file has fewer than `count` values."""
    start, content = stream.tell(), np.empty(count * dtype.itemsize, np.uint8)

    def read_chunk(chunk: slice) -> None:
        # Each thread needs its own position.
        with Path(stream.name).open("rb") as chunk_stream:
            chunk_stream.seek(start + chunk.start)
            if chunk_stream.readinto(content[chunk].data) < chunk.stop - chunk.start:
                raise EOFError(f"it ends before byte {start + len(content):,}")

    map_in_order(read_chunk, split_rows(len(content), 1))
    stream.seek(start + len(content))
    return np.ndarray(count, dtype, content)
