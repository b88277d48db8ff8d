"""Raw `.bin` scans: records of little-endian float32 values, with no header. Read only."""

from pathlib import Path

import numpy as np

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import Array, Cloud, ParseOptions, RecordCloud
from dbscan_gpu.files.formats.binary_records import read_array

KITTI_FIELDS = ("x", "y", "z", "intensity")
MAX_FIELD_COUNT = 16
MIN_RECORD_COUNT = 4
SAMPLE_SIZE = 1 << 14
DECISIVE_RATIO = 1.25


def read_cloud(path: Path, parse_options: ParseOptions) -> Cloud:
    fields = parse_options.fields or KITTI_FIELDS
    dtype = np.dtype([(name, "<f4") for name in fields])
    advice = "name the float32 values of one point with --fields, as in --fields x,y,z,r,g,b"
    if path.stat().st_size % dtype.itemsize:
        cause = f"it is truncated, or its points are not {','.join(fields)}"
        raise FileError(path, f"{cause} ({dtype.itemsize} bytes); {advice}")
    with path.open("rb") as stream:
        records = read_array(stream, dtype, path.stat().st_size // dtype.itemsize)
    if not parse_options.fields and (
        (records["intensity"] < 0).any() or not _has_four_values_per_point(records.view("<f4"))
    ):
        cause = f"it is not a KITTI scan of {','.join(fields)}, or not clearly one"
        raise FileError(path, f"{cause}; {advice}")
    return RecordCloud(path, records)


def _has_four_values_per_point(values: Array) -> bool:
    """Whether the data rules out every other record length that the file size allows.

    Values one record apart belong to one field, so they differ less than values at other lags.
    """
    rng = np.random.default_rng(0)
    starts = rng.integers(len(values), size=SAMPLE_SIZE)
    # Ranks, so that no field dominates by its scale and NaN needs no special case.
    sample = np.sort(values[starts])
    start_ranks = np.searchsorted(sample, values[starts])

    def compute_difference(lags: int | Array) -> float:
        ranks = np.searchsorted(sample, values[(starts + lags) % len(values)])
        return float(abs(ranks - start_ranks).mean())

    four_standard_errors = 4 / min(len(values), SAMPLE_SIZE) ** 0.5
    threshold = compute_difference(4) * min(1 + four_standard_errors, DECISIVE_RATIO)
    for length in range(3, min(len(values), MAX_FIELD_COUNT + 1)):
        if length == 4 or len(values) % length:
            continue
        if length % 4:
            if compute_difference(length) <= threshold:
                return False
        elif len(values) > MIN_RECORD_COUNT * length:
            # Interleaved lasers make every second or fourth point similar, so compare distant ones.
            lags = length * rng.integers(len(values) // length, size=SAMPLE_SIZE)
            same_field, fourth_field = compute_difference(lags), compute_difference(lags + 4)
            any_field = compute_difference(rng.integers(len(values), size=SAMPLE_SIZE))
            if fourth_field > max(DECISIVE_RATIO * same_field, (same_field + any_field) / 2):
                return False
    return True
