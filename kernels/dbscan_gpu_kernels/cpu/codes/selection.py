"""The choice of a code format, by the estimated cost of comparing a sample of tiles.

Short codes take half the time, but their rounding lets more points pass. A chunk should end where
most comparisons can exit. Neither choice affects a result.
"""

import math

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.codes.encoding import (
    CODES_PER_LANE,
    MAX_CHUNK_AXES,
    CodeFormat,
    create_long_format,
)
from dbscan_gpu_kernels.cpu.codes.products import LONG_BITS, SHORT_BITS

# Steps per stored unit and per square root of the axis count. Rounding then adds 1/128 of a stored
# unit to the search radius, which is from 0.5 to 1.
STEPS_PER_UNIT = 128

# With fewer leaves, or fewer sampled tiles with near boxes, the choice matters little.
MIN_LEAVES, MIN_TILES = 256, 12
SAMPLE_LEAVES, MAX_TILES, STRIP_SIZE = 48, 48, 4

# Box tests cost more than they save if these fractions of leaves, and of points, are near a leaf.
MAX_NEAR_BOXES, MAX_NEAR_POINTS = 0.7, 0.3

# Coarser codes would be useless in any dense region that the sample missed.
MAX_RELATIVE_CODE_ERROR = 1 / 8

# A chunk's axis count is a multiple of this.
AXES_PER_GROUP = 4

# Costs for a strip, in rows of codes: of a chunk's comparison, of a mispredicted exit, and, for
# each axis, of testing all its points in float32.
CHUNK_COST, MISPREDICTION_COST, FLOAT_AXIS_COST = 2.0, 6.0, 1.5

# The low and the high corners, as (boxes, axes).
type Boxes = tuple[NDArray[np.float32], NDArray[np.float32]]


def select_code_format(points: NDArray[np.float32], radius: float) -> tuple[CodeFormat, bool]:
    """Return the format for a tree's `points` that is estimated to be fastest at `radius`.

    Also return whether bounding boxes may prune enough to be worth testing.
    """
    leaf_count, axis_count, _ = points.shape
    long_format = create_long_format(axis_count, STEPS_PER_UNIT * math.sqrt(axis_count))
    if leaf_count < MIN_LEAVES:
        return long_format, True
    # (16, axes, leaves). An odd stride avoids aliasing with the levels of the tree.
    sample = points[:: leaf_count // SAMPLE_LEAVES | 1].transpose(2, 1, 0).copy()
    low, high = sample.min(axis=0).T.copy(), sample.max(axis=0).T.copy()
    other_boxes, first_points = (low[1::2], high[1::2]), sample[0, :, ::2].T.copy()
    is_near = _test_boxes((low[::2], high[::2]), other_boxes, radius)
    if is_near.sum() < MIN_TILES:
        return long_format, True
    distances = _sample_distances(sample, *np.nonzero(is_near))
    boxes_prune = bool(
        is_near.mean() < MAX_NEAR_BOXES
        or _test_boxes((first_points, first_points), other_boxes, radius).mean() < MAX_NEAR_POINTS
    )

    # Coordinates beyond the range of a code are reflected, which brings distant points closer.
    coordinates = np.sort(np.hstack(list(sample[::4])), axis=1)
    low, high = coordinates.T[[2, -3]].astype(np.float64)
    max_code = 2**SHORT_BITS - 1
    scale = max_code / max(float((high - low).max()), max_code / long_format.scale)
    short_format = CodeFormat(SHORT_BITS, 0, scale, (low + high - max_code / scale) / 2)
    options = _estimate_costs(long_format, distances, radius)
    if _estimate_error(short_format) < MAX_RELATIVE_CODE_ERROR * radius:
        options += _estimate_costs(short_format, distances, radius)
    return min(options, key=lambda option: option[0])[1], boxes_prune


@np.errstate(over="ignore")
def _test_boxes(boxes: Boxes, other_boxes: Boxes, radius: float) -> NDArray[np.bool_]:
    """Return, for each of `boxes` and each of `other_boxes`, whether they are within `radius`."""
    (low, high), (other_low, other_high) = boxes, other_boxes
    gaps = np.maximum(low[:, None] - other_high, other_low - high[:, None])
    np.maximum(gaps, 0, out=gaps)
    is_near: NDArray[np.bool_] = np.einsum("ijk,ijk->ij", gaps, gaps) <= radius**2
    return is_near


@np.errstate(over="ignore")
def _sample_distances(
    sample: NDArray[np.float32], leaves: NDArray[np.intp], other_leaves: NDArray[np.intp]
) -> NDArray[np.float32]:
    """Return the squared distances of strips of even `leaves` from odd `other_leaves`.

    The shape is (groups, 4, tiles): each distance is over the axes up to the end of a group.
    """
    axis_count = sample.shape[1]
    tile_count = min(len(leaves), MAX_TILES, max(MAX_TILES * 64 // axis_count, MIN_TILES))
    tiles = np.arange(tile_count) * len(leaves) // tile_count
    queries = sample[:: len(sample) // STRIP_SIZE].take(2 * leaves[tiles], axis=2)
    others = sample.take(2 * other_leaves[tiles] + 1, axis=2)
    totals, distances = np.zeros((len(others), STRIP_SIZE, tile_count), np.float32), []
    for start in range(0, axis_count, AXES_PER_GROUP):
        axes = slice(start, start + AXES_PER_GROUP)
        differences = others[:, None, axes] - queries[:, axes]
        totals += np.einsum("ijkl,ijkl->ijl", differences, differences)
        distances.append(totals.min(axis=0))
    return np.array(distances)


def _estimate_error(code_format: CodeFormat) -> float:
    """Return what rounding adds to the radius: typically 0.3 steps an axis, for two points."""
    return 0.6 * math.sqrt(len(code_format.origin)) / code_format.scale


def _estimate_costs(
    code_format: CodeFormat, distances: NDArray[np.float32], radius: float
) -> list[tuple[float, CodeFormat]]:
    """Return the cost of a strip, and the format, for each chunk size of `code_format`."""
    axis_count, group_count = len(code_format.origin), len(distances)
    group_rows = AXES_PER_GROUP // CODES_PER_LANE[code_format.bits]
    is_near = distances <= (radius + _estimate_error(code_format)) ** 2
    # The fraction of strips that have not exited before each group.
    fractions = [1.0, *is_near.any(axis=1).mean(axis=1).tolist()]
    float_cost = float(is_near[-1].mean()) * FLOAT_AXIS_COST * (axis_count + 16)
    max_axes = MAX_CHUNK_AXES * (2 if code_format.bits == LONG_BITS else 1)
    max_groups = min(max_axes // AXES_PER_GROUP, group_count)
    options = []
    for chunk_groups in range(max(max_groups // 3, 2), max_groups + 1):
        cost = float_cost
        for start in range(0, group_count, chunk_groups):
            stop = min(start + chunk_groups, group_count)
            cost += fractions[start] * (CHUNK_COST + (stop - start) * group_rows)
            cost += MISPREDICTION_COST * min(fractions[stop], fractions[start] - fractions[stop])
        options.append((cost, code_format._replace(chunk_rows=chunk_groups * group_rows)))
    return options
