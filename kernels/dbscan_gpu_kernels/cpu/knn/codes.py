"""The 16-bit codes of `cpu.codes`, with a threshold for each query. They only reject."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import Norm, Space
from dbscan_gpu_kernels.cpu.codes.encoding import create_long_format, encode_points
from dbscan_gpu_kernels.cpu.codes.products import test_leaf_codes
from dbscan_gpu_kernels.cpu.jit import inline, to_int64
from dbscan_gpu_kernels.cpu.knn.vectors import compute_code_thresholds
from dbscan_gpu_kernels.cpu.lanes import LANES, count_lanes, load_lanes
from dbscan_gpu_kernels.cpu.threads import ParallelExecutor

# With fewer axes, or fewer queries in a tile, float32 distances alone are faster.
MIN_AXES, MIN_QUERIES = 12, 8

# A typical point is this many code steps from the origin, so typical distances fit in 32 bits.
MEDIAN_MAGNITUDE = 2**13


class Codes(NamedTuple):
    # As in `LeafCodes`; empty if there are none.
    values: NDArray[np.int32]
    chunk_rows: int
    # Code steps for each stored unit.
    scale: float
    # Rounding lengthens a radius by at most this many steps.
    margin: float


def build_codes(space: Space, points: NDArray[Any], executor: ParallelExecutor) -> Codes:
    """The codes of a tree's `points`."""
    leaf_count, axis_count, _ = points.shape
    is_euclidean = space.norm == Norm.EUCLIDEAN and space.periods is None
    if not is_euclidean or points.dtype != np.float32 or axis_count < MIN_AXES:
        return Codes(np.empty((0, 0, LANES), np.int32), 0, 0.0, 0.0)
    sample = points[:: leaf_count // 64 + 1, :, 0].astype(np.float64)
    scale = MEDIAN_MAGNITUDE / (float(np.median(np.linalg.norm(sample, axis=1))) or 1.0)
    codes = encode_points(points, create_long_format(axis_count, scale), 0.0, executor)
    # Two more steps cover the rounding of a threshold.
    margin = codes.margin + math.sqrt(2 * codes.excess) + 2
    return Codes(codes.values, codes.chunk_rows, scale, margin)


@inline
def filter_by_codes(
    codes: Codes, bounds: NDArray[Any], leaf: int, queries: int, other_leaf: int
) -> int:
    """Those of `queries` that may have a point of `other_leaf` within their stored `bounds`."""
    if not codes.values.size or count_lanes(queries) < MIN_QUERIES:
        return queries
    thresholds = compute_code_thresholds(load_lanes(bounds, 0), codes.scale, codes.margin)
    near_mask = test_leaf_codes(codes.values, codes.chunk_rows, thresholds, leaf, other_leaf)
    return queries & to_int64(near_mask)
