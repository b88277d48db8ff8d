"""The clusters of a spanning tree that sampling noise does not explain, whatever their scale.

A row's *contrast* in a cluster is the logarithm of its density over the density at which that
cluster merges with another. Density is distance to the power of minus the intrinsic dimension.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu.metrics.spec import MAX_EPS, MIN_EPS
from dbscan_gpu.parameters import Settings
from dbscan_gpu.search.nearest import find_nearest_neighbours
from dbscan_gpu.search.spanning_tree import SpanningTree
from dbscan_gpu_kernels.contract import NOISE, Array
from dbscan_gpu_kernels.cpu import (
    CondensedTree,
    SelectionRule,
    accumulate_subtrees,
    condense_tree,
    prune_tree,
    select_clusters,
)

type FloatArray = NDArray[np.float64]

# The constants were tuned on the sets that docs/benchmarks.md lists, mostly at this `min_samples`.
BASE_MIN_SAMPLES = 5

# The dimension is estimated from this many rows' distances to their neighbours of these ranks.
SAMPLE_ROWS, NEIGHBOUR_RANKS = 1000, (4, 10, 20)
# Less than log(10 / 4), since a curve's thickness raises its dimension at that scale.
NEAR_LOG_RATIO = 0.7
# Among uniform random points, the median absolute deviation of log(r20 / r4) is about this over
# the dimension. Evenly spaced points deviate less, so a smaller contrast is significant.
UNIFORM_DEVIATION, MIN_DEVIATION = 0.29, 0.015
# Chance gaps are commoner than the dimension alone predicts, most of all along a line.
DIMENSION_DISCOUNT = 0.5

# The significance of a cluster of s among n rows is its mean contrast over
# CONTRAST_PER_LOG_ROWS * log(n) + sqrt(log(n) / s). More rows give more chance clusters.
CONTRAST_PER_LOG_ROWS = 0.05
# The data has clusters if two reach a significance of 1; any cluster then needs only
# MIN_SIGNIFICANCE. That always suffices with LARGE_FRACTION of the rows, which few candidates have.
MIN_SIGNIFICANCE, LARGE_FRACTION = 0.8, 0.15
# However stable, a cluster is split if children this significant hold this fraction of its rows.
SPLIT_SIGNIFICANCE, SPLIT_FRACTION = 1.5, 0.5
# Stability sums this power of density. A power of 1 splits clusters at their chance gaps.
DENSITY_POWER, MAX_DISTANCE_POWER = 0.6, 2.0
# The rows of a chance cluster typically have this contrast over the sensitivity.
CHANCE_CONTRAST = 0.55

# Most rows are background if few contrasts lie in a gap, from GAP_START times a threshold up to
# it, compared with the count above it, and those above hold enough of the squared contrast.
GAP_THRESHOLDS = 1.5 * 1.2 ** np.arange(30)
GAP_START, MAX_GAP_RATIO, MIN_FOREGROUND_FRACTION = 0.6, 0.2, 0.25
# A shallower gap suffices if the rows below it have no more than this mean contrast.
MAX_BACKGROUND_CONTRAST, MAX_SHALLOW_GAP_RATIO = 0.25, 0.5
# Clusters then keep the rows with this fraction of the foreground's median contrast.
FOREGROUND_CUTOFF = 0.7


class DensityModel(NamedTuple):
    """Factors that convert the logarithm of a ratio of distances."""

    # To a contrast.
    dimension: float
    # To a contrast in units of its sampling noise, which is 1 for random points at the base count.
    sensitivity: float


def estimate_density_model(points: Array, settings: Settings) -> DensityModel:
    """Estimate the model from how fast neighbour distances grow with their rank."""
    row_count, column_count = points.shape
    rows = np.random.default_rng(0).choice(row_count, min(row_count, SAMPLE_ROWS), replace=False)
    k = NEIGHBOUR_RANKS[-1] + 1
    distances = find_nearest_neighbours(points, settings, k, queries=points[rows]).distances
    distances = distances[(distances[:, NEIGHBOUR_RANKS[0]] > 0) & (distances[:, -1] < np.inf)]
    dimension = regularity = float(column_count)
    if len(distances):
        near, middle, far = np.log(distances[:, NEIGHBOUR_RANKS]).T
        # In small clusters the far neighbour lies across a gap, so the near ones set a minimum.
        slopes = np.median(far - middle) / math.log(2), np.median(middle - near) / NEAR_LOG_RATIO
        dimension = 1 / max(min(slopes), 1 / column_count)
        deviation = np.median(np.abs(far - near - np.median(far - near)))
        regularity = UNIFORM_DEVIATION / max(deviation, MIN_DEVIATION)
    sensitivity = max(dimension, regularity, 2 * DIMENSION_DISCOUNT) - DIMENSION_DISCOUNT
    return DensityModel(dimension, sensitivity * max(settings.min_samples, 2) / BASE_MIN_SAMPLES)


def label_significant_clusters(
    tree: SpanningTree, model: DensityModel, min_samples: int
) -> list[NDArray[np.int64]]:
    """Alternative labels for two or more rows; none if the density has only one peak.

    If most rows look like a background, the first alternative has those as NOISE.
    """
    weights = np.clip(tree.weights, _compute_duplicate_distance(tree.weights), MAX_EPS)
    min_size = max(min_samples, 2)
    condensed = condense_tree(tree.first_rows, tree.second_rows, weights, min_size)
    significances, sizes = _compute_significances(condensed, model.sensitivity)
    # A background is full of chance clusters, so only the strict test applies to it.
    strict_tree = prune_tree(condensed, significances >= 1)
    foreground_labels = _label_foreground(strict_tree, model, min_size, weights[0])
    alternatives = [] if foreground_labels is None else [foreground_labels]

    is_significant = significances >= MIN_SIGNIFICANCE
    is_large = sizes >= LARGE_FRACTION * len(condensed.exit_clusters)
    if _is_split(prune_tree(condensed, (significances >= 1) | (is_significant & is_large))):
        condensed = prune_tree(condensed, is_significant)
        condensed = _remove_composite_clusters(condensed, model.sensitivity)
        alternatives.append(_select_stable_clusters(condensed, model.sensitivity)[0])
    return alternatives


def _is_split(tree: CondensedTree) -> bool:
    return len(tree.parents) > 1


def _label_foreground(
    tree: CondensedTree, model: DensityModel, min_size: int, min_weight: float
) -> NDArray[np.int64] | None:
    """Labels in which the background is NOISE; None unless most rows are a background."""
    if is_split := _is_split(tree):
        labels, log_births = _select_stable_clusters(tree, model.sensitivity)
    else:
        # One peak is a cluster only if it stands out from the typical row.
        labels = np.zeros(len(tree.exit_clusters), np.int64)
        log_births = np.log([np.median(tree.exit_distances)])
    contrasts = np.maximum(log_births[labels] - np.log(tree.exit_distances), 0)
    contrasts *= model.dimension * min(min_size / BASE_MIN_SAMPLES, 1) ** 0.75 * (labels != NOISE)

    is_foreground = _find_foreground(contrasts)
    # One repeated row, such as a scanner's invalid returns, does not make the rest a background.
    is_duplicate = is_foreground & (tree.exit_distances == min_weight)
    max_duplicate_count = np.bincount(labels[is_duplicate], minlength=1).max() * is_split
    if 2 * max_duplicate_count >= is_foreground.sum():
        return None
    if is_split:
        # A chance cluster of the background can hold several peaks, which this power separates.
        labels = _select_clusters(tree, MAX_DISTANCE_POWER, 0)[0]
    min_contrast = FOREGROUND_CUTOFF * np.median(contrasts[is_foreground])
    return np.where(contrasts < min_contrast, NOISE, labels)


def _compute_duplicate_distance(weights: FloatArray) -> float:
    """The distance that replaces 0, at which density is infinite: half of a short edge's."""
    zero_count = int(weights.searchsorted(0, "right"))
    if zero_count in (0, len(weights)):
        return MIN_EPS
    short_weight = weights[zero_count + min(zero_count, (len(weights) - zero_count) // 2)]
    return float(np.clip(short_weight / 2, MIN_EPS, MAX_EPS / 2))


def _compute_significances(
    tree: CondensedTree, sensitivity: float
) -> tuple[FloatArray, FloatArray]:
    """Each cluster's significance, and its row count."""
    sizes = np.bincount(tree.exit_clusters, minlength=len(tree.parents)).astype(np.float64)
    log_sums = np.bincount(tree.exit_clusters, np.log(tree.exit_distances), len(tree.parents))
    accumulate_subtrees(tree.parents, sizes)
    accumulate_subtrees(tree.parents, log_sums)
    mean_contrasts = sensitivity * (np.log(tree.birth_distances) - log_sums / sizes)
    log_row_count = math.log(len(tree.exit_clusters))
    thresholds = CONTRAST_PER_LOG_ROWS * log_row_count + np.sqrt(log_row_count / sizes)
    return mean_contrasts / thresholds, sizes


def _remove_composite_clusters(tree: CondensedTree, sensitivity: float) -> CondensedTree:
    """Move the rows and children of clearly divided clusters, and of their ancestors, to the root.

    Excess of mass alone keeps a group of distinct clusters whole if the group is far from the rest.
    """
    significances, sizes = _compute_significances(tree, sensitivity)
    children = 1 + np.flatnonzero(significances[1:] >= SPLIT_SIGNIFICANCE)
    child_counts = np.bincount(tree.parents[children], minlength=len(sizes))
    child_sizes = np.bincount(tree.parents[children], sizes[children], len(sizes))
    split_counts = ((child_counts > 1) & (child_sizes >= SPLIT_FRACTION * sizes)).astype(np.float64)
    accumulate_subtrees(tree.parents, split_counts)
    # The root, cluster 0, is never selected.
    clusters = np.where(split_counts > 0, 0, np.arange(len(sizes), dtype=np.int32))
    return tree._replace(parents=clusters[tree.parents], exit_clusters=clusters[tree.exit_clusters])


def _select_stable_clusters(
    tree: CondensedTree, sensitivity: float
) -> tuple[NDArray[np.int64], FloatArray]:
    power = min(DENSITY_POWER * sensitivity, MAX_DISTANCE_POWER)
    return _select_clusters(tree, power, CHANCE_CONTRAST / sensitivity**2)


def _select_clusters(
    tree: CondensedTree, power: float, log_discount: float
) -> tuple[NDArray[np.int64], FloatArray]:
    """Excess of mass on distances to the `power`: labels, and the log of each one's birth distance.

    Each row exits `log_discount` sooner, since even a chance cluster outlasts its rows by that.
    """
    births = tree.birth_distances**power
    exits = (tree.exit_distances * math.exp(log_discount)) ** power
    np.minimum(exits, np.nextafter(births, 0)[tree.exit_clusters], out=exits)
    tree = tree._replace(birth_distances=births, exit_distances=exits)
    labels, _, join_levels = select_clusters(tree, SelectionRule())
    return labels, np.log(join_levels) / power


def _find_foreground(contrasts: FloatArray) -> NDArray[np.bool_]:
    """The rows above the clearest gap in `contrasts`, if they are a minority; otherwise none."""
    ordered = np.sort(contrasts)
    gap_stops = ordered.searchsorted(GAP_THRESHOLDS)
    counts = len(ordered) - gap_stops
    gap_counts = gap_stops - ordered.searchsorted(GAP_START * GAP_THRESHOLDS)
    square_sums = np.r_[0, np.cumsum(np.square(ordered))]
    is_flat = np.r_[0, np.cumsum(ordered)][gap_stops] <= MAX_BACKGROUND_CONTRAST * gap_stops
    max_ratios = np.where(is_flat, MAX_SHALLOW_GAP_RATIO, MAX_GAP_RATIO)
    is_candidate = (gap_counts < max_ratios * counts) & (2 * counts < len(ordered))
    is_candidate &= square_sums[gap_stops] < (1 - MIN_FOREGROUND_FRACTION) * square_sums[-1]
    ratios = np.where(is_candidate, gap_counts / np.maximum(counts, 1), np.inf)
    threshold: float = GAP_THRESHOLDS[ratios.argmin()] if is_candidate.any() else np.inf
    return contrasts >= threshold
