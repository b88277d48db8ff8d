"""Suggest eps: the cut of the spanning tree that best matches its significant clusters."""

import math
import warnings
from decimal import ROUND_CEILING, Context
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dbscan_gpu.analysis.arguments import check_dense_points, check_k_distance_metric
from dbscan_gpu.analysis.significance import (
    DensityModel,
    estimate_density_model,
    label_significant_clusters,
)
from dbscan_gpu.errors import InputError
from dbscan_gpu.metrics.spec import MAX_EPS, MIN_EPS
from dbscan_gpu.parameters import Settings, check_settings
from dbscan_gpu.runtime.progress import PhaseMonitor
from dbscan_gpu.search.spanning_tree import SpanningTree, build_spanning_tree
from dbscan_gpu_kernels.contract import NOISE, Array, WeightedEdges
from dbscan_gpu_kernels.cpu import CutStatistics, compare_cuts

type FloatArray = NDArray[np.float64]

# The suggestion is the middle of the values whose agreement is within this factor of the best.
AGREEMENT_TOLERANCE = 0.98
# Below this agreement, no single eps gives the significant clusters.
MIN_AGREEMENT = 0.6
# A cluster with this fraction of the clustered rows counts as the only one.
SINGLE_CLUSTER_FRACTION = 0.95

# Within a stable range, the number of same-cluster pairs grows by at most this factor, while
# density falls by at least e to the power of MIN_RANGE_CONTRAST.
MAX_RANGE_GROWTH, MIN_RANGE_CONTRAST, MAX_RANGE_COUNT = 1.15, 0.4, 4
# A range this wide, that clusters most rows, is preferred to any eps that gives one cluster.
CLEAR_RANGE_CONTRAST = 1.5

NO_CLUSTERS = "no eps separates the data into clusters, so the suggested one gives a single cluster"
NO_COMMON_EPS = "no eps separates all the clusters, since their densities differ"


class EpsRange(NamedTuple):
    """An interval of eps, including both ends."""

    min_eps: float
    middle_eps: float
    max_eps: float


class Suggestion(NamedTuple):
    eps: float
    # Why no eps suits the data, or None.
    problem: str | None
    # In ascending order, those with several clusters that change little.
    stable_ranges: list[EpsRange]
    spanning_tree: SpanningTree


def suggest_eps(
    X: Any,
    min_samples: int = 5,
    *,
    metric: str = "euclidean",
    boxsize: ArrayLike | None = None,
    n_jobs: int | None = None,
    device: str = "auto",
) -> float:
    """Suggest an eps that separates the clusters.

    It finds the clusters that stand out from sampling noise at any scale, as HDBSCAN does, and
    returns the eps whose clusters agree best with them. The same input always gives the same value.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The points: at least `min_samples` of them.
    min_samples : int, default=5
        The value that the fit will use.
    metric, boxsize, n_jobs, device
        As in `k_distances`.

    Returns
    -------
    float
        A positive eps, with three significant digits.

    Warns
    -----
    UserWarning
        If the data has no clusters, or if no single eps separates them.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from dbscan_gpu import dbscan, suggest_eps
    >>> X, _ = make_moons(500, noise=0.05, random_state=0)
    >>> set(dbscan(X, suggest_eps(X))[1].tolist())
    {0, 1}
    """
    settings = check_settings(
        MAX_EPS,
        min_samples=min_samples,
        metric=metric,
        boxsize=boxsize,
        n_jobs=n_jobs,
        device=device,
    )
    check_k_distance_metric(settings)
    suggestion = compute_suggestion(check_dense_points(X, settings.metric), settings)
    if suggestion.problem:
        warnings.warn(f"{suggestion.problem}; try dbscan_gpu.HDBSCAN", stacklevel=2)
    return suggestion.eps


def compute_suggestion(points: Array, settings: Settings) -> Suggestion:
    """`suggest_eps`, for validated arguments."""
    if len(points) < settings.min_samples:
        raise InputError(
            f"suggesting eps needs at least min_samples={settings.min_samples} points; "
            f"got {len(points)}",
            "X",
        )
    with PhaseMonitor(show_bar=settings.progress) as monitor:
        tree = build_spanning_tree(points, settings, settings.min_samples, monitor=monitor)
        if not tree.weights.any():
            return Suggestion(1.0, NO_CLUSTERS, [], tree)  # The points coincide.
        monitor.begin_phase("choosing eps")
        model = estimate_density_model(points, settings)
        eps_values = _list_eps_candidates(tree.weights)
        cuts, agreements = _compare_with_clusters(tree, eps_values, model, settings.min_samples)

    is_single = cuts.max_sizes >= SINGLE_CLUSTER_FRACTION * cuts.clustered_counts
    log_densities = -model.dimension * np.log(eps_values)
    ranges = _find_stable_ranges(cuts.pair_counts, log_densities, ~is_single)
    index, problem = _select_eps_index(cuts, agreements, eps_values, len(points))
    for first, last in ranges:
        is_clear = log_densities[first] - log_densities[last] >= CLEAR_RANGE_CONTRAST
        if is_single[index] and is_clear and 2 * cuts.clustered_counts[last] > len(points):
            index, problem = _find_middle_index(eps_values, first, last), None
    stable_ranges = [
        EpsRange(*eps_values[[first, _find_middle_index(eps_values, first, last), last]].tolist())
        for first, last in sorted(ranges)
    ]
    return Suggestion(float(eps_values[index]), problem, stable_ranges, tree)


def round_eps_up(value: float) -> float:
    """Round up to three significant digits. Rounding down could fall below a lattice's spacing."""
    return float(Context(prec=3, rounding=ROUND_CEILING).create_decimal(repr(value)))


def _list_eps_candidates(weights: FloatArray) -> FloatArray:
    """Every number of three significant digits, over the range of the positive `weights`."""
    bounds = weights[weights.searchsorted(0, "right")] / 8, weights[-1]
    minimum, maximum = map(round_eps_up, np.clip(bounds, MIN_EPS, MAX_EPS).tolist())
    exponents = range(math.floor(math.log10(minimum)) - 2, math.ceil(math.log10(maximum)))
    # Parsing rounds correctly; a product with a power of ten could differ from the printed value.
    values = np.array([float(f"{digits}e{e}") for e in exponents for digits in range(100, 1000)])
    candidates: FloatArray = values[(values >= minimum) & (values <= maximum)]
    return candidates


def _compare_with_clusters(
    tree: SpanningTree, eps_values: FloatArray, model: DensityModel, min_samples: int
) -> tuple[CutStatistics, FloatArray]:
    """The cut at each eps, and its F-score against the first alternative that some cut matches."""
    edges = WeightedEdges(tree.first_rows, tree.second_rows, tree.weights)
    edge_counts = tree.weights.searchsorted(eps_values, "right")
    alternatives = label_significant_clusters(tree, model, min_samples)
    for labels in alternatives or [np.full(len(tree.weights) + 1, NOISE)]:
        cuts = compare_cuts(edges, edge_counts, labels)
        sums = cuts.precisions + cuts.recalls
        agreements = 2 * cuts.precisions * cuts.recalls / np.where(sums > 0, sums, 1)
        if agreements.max() >= MIN_AGREEMENT:
            break
    return cuts, agreements


def _select_eps_index(
    cuts: CutStatistics, agreements: FloatArray, eps_values: FloatArray, row_count: int
) -> tuple[int, str | None]:
    """The index in `eps_values` of the best cut, and what is wrong with it."""
    if not agreements.any():
        min_size = min(SINGLE_CLUSTER_FRACTION * row_count, cuts.max_sizes[-1])
        return int(cuts.max_sizes.searchsorted(min_size)), NO_CLUSTERS
    best = agreements.argmax()
    is_worse = np.r_[True, agreements < AGREEMENT_TOLERANCE * agreements[best], True]
    boundaries = np.flatnonzero(is_worse) - 1
    first, last = boundaries[boundaries < best][-1] + 1, boundaries[boundaries > best][0] - 1
    problem = NO_COMMON_EPS if agreements[best] < MIN_AGREEMENT else None
    return _find_middle_index(eps_values, first, last), problem


def _find_middle_index(eps_values: FloatArray, first: int, last: int) -> int:
    """The index of the geometric mean of two of `eps_values`, rounded up."""
    middle = math.sqrt(eps_values[first]) * math.sqrt(eps_values[last])
    return int(np.clip(eps_values.searchsorted(middle), first, last))


def _find_stable_ranges(
    pair_counts: FloatArray, log_densities: FloatArray, is_allowed: NDArray[np.bool_]
) -> list[tuple[int, int]]:
    """The first and last index of disjoint stable ranges, the widest first.

    Clusters only grow and merge with eps, so the growth of `pair_counts` measures their change.
    """
    indices, is_allowed = np.arange(len(pair_counts)), is_allowed.copy()
    stable_stops = pair_counts.searchsorted(pair_counts * MAX_RANGE_GROWTH, "right")
    ranges: list[tuple[int, int]] = []
    while len(ranges) < MAX_RANGE_COUNT:
        excluded = np.r_[np.flatnonzero(~is_allowed), len(indices)]
        stops = np.minimum(stable_stops, excluded[excluded.searchsorted(indices)])
        contrasts = np.where(is_allowed, log_densities - log_densities[stops - 1], 0)
        first = int(contrasts.argmax())
        if contrasts[first] < MIN_RANGE_CONTRAST:
            break
        ranges.append((first, int(stops[first]) - 1))
        # Values next to the range have nearly its clusters, so they are no alternative to it.
        similar_counts = pair_counts[[first, stops[first] - 1]] * MAX_RANGE_GROWTH ** np.r_[-1, 1]
        is_allowed[slice(*pair_counts.searchsorted(similar_counts))] = False
    return ranges
