"""The box tree of a search whose radius is not known in advance."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.common.arrays import split_into_blocks
from dbscan_gpu_kernels.common.margins import ErrorBounds, generate_search_encodings
from dbscan_gpu_kernels.contract import Norm, Space
from dbscan_gpu_kernels.cpu.knn.codes import Codes, build_codes
from dbscan_gpu_kernels.cpu.knn.vectors import METRIC_CLASSES, Metric
from dbscan_gpu_kernels.cpu.lanes import LANES
from dbscan_gpu_kernels.cpu.order import compute_spatial_order
from dbscan_gpu_kernels.cpu.predicate import build_exact_predicate
from dbscan_gpu_kernels.cpu.rows import (
    PointSource,
    build_point_source,
    compute_bounds,
    sample_rows,
)
from dbscan_gpu_kernels.cpu.threads import ParallelExecutor
from dbscan_gpu_kernels.cpu.tree import TreeShape, build_tree

# Euclidean float32 kernels are compiled separately for these column counts.
UNROLLED_COLUMN_COUNTS = (2, 3)

SAMPLE_SIZE = 128

# A low-dimensional query is taken to meet at most this many points, apart from its neighbours.
MAX_LOCAL_COLUMNS, MAX_LOCAL_POINTS = 4, 2**13


class SearchTree(NamedTuple):
    metric: Metric
    shape: TreeShape
    # These three as in `Tree`, and the next three as in `SearchEncoding`.
    points: NDArray[Any]
    boxes: NDArray[Any]
    rows: NDArray[np.int32]
    errors: ErrorBounds
    is_exact: bool
    distance_scale: float
    codes: Codes
    # For exact distances.
    source: PointSource
    norm: int
    periods: NDArray[np.float64]


def generate_search_trees(space: Space, executor: ParallelExecutor) -> Iterator[SearchTree]:
    """Yield trees of `space` in one order of the points, from the fastest to the float64 one."""
    low, high = compute_bounds(space, executor)
    keys, row_mask = compute_spatial_order(space, low, high, 1, executor)
    source = build_point_source(space.points, space.lengths)
    predicate = build_exact_predicate(space, source, None)
    column_count = space.points.shape[1]
    for encoding, errors, is_exact, distance_scale in generate_search_encodings(
        space,
        (low, high),
        sample_rows(space, SAMPLE_SIZE),
        has_integer_coordinates=_has_integer_coordinates(space),
    ):
        tree = build_tree(space, encoding, predicate, keys, row_mask, executor)
        periods = None if space.periods is None else encoding.periods
        is_unrolled = (
            column_count in UNROLLED_COLUMN_COUNTS
            and encoding.dtype is np.float32
            and space.norm == Norm.EUCLIDEAN
        )
        yield SearchTree(
            METRIC_CLASSES[space.norm](periods, (True,) * (column_count * is_unrolled)),
            tree.shape,
            tree.points,
            tree.boxes,
            tree.rows,
            errors,
            is_exact,
            distance_scale,
            build_codes(space, tree.points, executor),
            source,
            int(space.norm),
            predicate.periods,
        )
        del tree


def _has_integer_coordinates(space: Space) -> bool:
    points = space.points
    blocks = (points[block] for block in split_into_blocks(*points.shape))
    # The first row usually decides.
    are_integers = ((block == np.rint(block)).all() for block in chain([points[:1]], blocks))
    return space.lengths is None and space.periods is None and all(are_integers)


def estimate_leaf_cost(tree: SearchTree, k: int) -> int:
    """The `max_item_cost` of one leaf's search for k neighbours."""
    column_count, point_count = tree.source.column_count, tree.shape.point_count
    if column_count <= MAX_LOCAL_COLUMNS:
        point_count = min(point_count, MAX_LOCAL_POINTS)
    return LANES * (point_count * column_count + 1024 * k)
