"""Select the neighbour search for a fit, a prediction, a Dask partition or k-distances."""

import logging
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from dbscan_gpu.arrays.integer_columns import concatenate_points
from dbscan_gpu.errors import InputError
from dbscan_gpu.metrics.spaces import build_unconverted_space, get_radii
from dbscan_gpu.metrics.spec import Geometry
from dbscan_gpu.parameters import Settings
from dbscan_gpu.search.long_integers import Rounding, find_rounding
from dbscan_gpu.search.preparation import prepare_points, prepare_queries_and_targets
from dbscan_gpu_kernels.common.arrays import compute_column_bounds, get_array_module, is_sparse
from dbscan_gpu_kernels.contract import MAX_ROWS, Array, TimeWindow

# Testing more columns of a bounding box costs more than the few targets that they still drop.
MAX_BOX_COLUMNS = 4

logger = logging.getLogger(__name__)


class QueryKind(Enum):
    """What a search is for."""

    FIT = auto()
    # A fit that repeats the later phases, with subsets of the cores.
    PARTITION_FIT = auto()
    # From new points to the core points of a fit.
    PREDICT = auto()
    # Nearest neighbours and the spanning tree, which have no radius.
    NEAREST = auto()


class SearchMethod(Enum):
    """How neighbours are found."""

    TREE = "tree"
    EDGES = "edge stream"


class SearchPlan(NamedTuple):
    """A search method, and the points in the form that it takes."""

    method: SearchMethod
    reason: str
    query_kind: QueryKind
    settings: Settings
    # For PREDICT: the queries, followed by the targets unless the distances are precomputed.
    points: Array
    # For PREDICT: the indices of the targets that are in `points`, or None for all.
    target_indices: Array | None
    # Set if float64 rounds integers in `points`.
    rounding: Rounding | None
    # Over the rows of `points`, followed by the targets if the distances are precomputed.
    time_window: TimeWindow | None = None


def select_search(
    points: Array,
    settings: Settings,
    query_kind: QueryKind,
    *,
    targets: Array | None = None,
    has_negative_weights: bool = False,
) -> SearchPlan:
    """Plan the search among validated `points`, or from them to `targets`."""
    target_indices = rounding = None
    if targets is not None:
        points, target_indices = _combine_points(points, targets, settings, query_kind)
    elif not has_tree_kernel(points, settings):
        points = prepare_points(points, settings)

    if not has_tree_kernel(points, settings):
        method = SearchMethod.EDGES
        reason = "X is sparse" if is_sparse(points) else "the metric has no tree kernel"
    else:
        rounding = find_rounding(points, settings)
        if rounding is None:
            method, reason = SearchMethod.TREE, "the metric has a tree kernel"
        elif query_kind is QueryKind.NEAREST:
            method, reason = SearchMethod.EDGES, "float64 rounds X, and every distance matters"
        elif has_negative_weights:
            # Labels are then not monotonic in eps, so equal labels at two bounds prove nothing.
            method, reason = SearchMethod.EDGES, "float64 rounds X and a weight is negative"
        else:
            method, reason = SearchMethod.TREE, "float64 rounds X, and two bounds of eps may agree"
    if logger.isEnabledFor(logging.DEBUG):
        arguments = query_kind.name, points.shape, settings.metric.name
        logger.debug("search: %s, since %s (%s, shape %s, %s)", method.value, reason, *arguments)
    return SearchPlan(method, reason, query_kind, settings, points, target_indices, rounding)


def has_tree_kernel(points: Array, settings: Settings) -> bool:
    """Whether the CPU and CUDA backends can search `points`."""
    metric = settings.metric
    return metric.norm is not None and not metric.parameters and not is_sparse(points)


def _combine_points(
    queries: Array, targets: Array, settings: Settings, query_kind: QueryKind
) -> tuple[Array, Array | None]:
    """The `points` and `target_indices` of a plan with targets.

    The queries come first, so that an error names the caller's row.
    """
    if not has_tree_kernel(queries, settings) or is_sparse(targets):
        points = prepare_queries_and_targets(queries, targets, settings)
        if not has_tree_kernel(points, settings):
            return points, None
        queries, targets = points[: queries.shape[0]], points[queries.shape[0] :]

    xp = get_array_module(queries)
    targets, target_indices = xp.asarray(targets), None
    is_unbounded = settings.metric.geometry is Geometry.FLAT and settings.boxsize is None
    if query_kind is QueryKind.PREDICT and is_unbounded and len(queries) < len(targets):
        space = build_unconverted_space(
            queries, settings.metric, settings.eps, None, settings.column_eps
        )
        radii = np.broadcast_to(get_radii(space), queries.shape[1]).tolist()
        target_indices = _find_targets_near_box(targets, queries, radii)
        targets = xp.take(targets, target_indices, axis=0)
    if len(queries) + len(targets) > MAX_ROWS:
        raise InputError(f"X and the core points must have at most {MAX_ROWS:,} rows together", "X")
    return concatenate_points(queries, targets), target_indices


def _find_targets_near_box(targets: Array, queries: Array, radii: list[float]) -> Array:
    """The indices of the `targets` that may be within `radii` of the queries' bounding box."""
    xp = get_array_module(targets)
    minima, maxima = (bound.tolist() for bound in compute_column_bounds(queries))
    indices = None
    for column, radius in enumerate(radii[:MAX_BOX_COLUMNS]):
        minimum, maximum = float(minima[column]), float(maxima[column])
        # The second term covers the rounding of distances, and of long integers read as floats.
        margin = radius + (radius + max(abs(minimum), abs(maximum))) * 2.0**-48
        values = targets[:, column] if indices is None else targets[indices, column]
        mask = (values >= np.float64(minimum - margin)) & (values <= np.float64(maximum + margin))
        indices = xp.flatnonzero(mask) if indices is None else indices[mask]
    return indices
