"""Split Parquet files that are too large for one worker by row group, and concatenate them."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from dbscan_gpu.files.errors import translate_file_errors
from dbscan_gpu.files.formats.parquet_parts import concatenate_parts

# A split exceeds these limits only if it is a single row group.
MAX_SPLIT_ROWS = 2**22
MAX_SPLIT_BYTES = 2**27


def partition_row_groups(path: Path) -> list[range]:
    """Consecutive row groups to read together."""
    with (
        translate_file_errors(path, "truncated, damaged or not a .parquet file"),
        pa.OSFile(str(path)) as stream,
    ):
        metadata = pq.read_metadata(stream)
    starts, filled_fraction = [0], 0.0
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        fraction = max(group.num_rows / MAX_SPLIT_ROWS, group.total_byte_size / MAX_SPLIT_BYTES)
        if filled_fraction and filled_fraction + fraction > 1:
            starts.append(index)
            filled_fraction = 0.0
        filled_fraction += fraction
    return [range(*ends) for ends in pairwise([*starts, metadata.num_row_groups])]


def concatenate_files(split_paths: Sequence[Path], stream: BinaryIO) -> None:
    with concatenate_parts(stream) as append_part:
        for path in split_paths:
            append_part(path.read_bytes())
