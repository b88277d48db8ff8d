"""Graph colouring, so that adjacent clusters get different colours."""

import math
from itertools import product

import numpy as np

from dbscan_gpu_kernels.common.arrays import compute_column_bounds
from dbscan_gpu_kernels.contract import Array

NOISE_COLOUR = "#a6a6a6"

# No colour is close to NOISE_COLOUR, and the most distinct come first.
PALETTE = (
    *("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#17becf"),
    *("#e377c2", "#8c564b", "#bcbd22", "#1b2a78", "#f5c400", "#00695c"),
)

# The limits of the grid on which adjacency is tested: cells along one axis, and in total.
ADJACENCY_RESOLUTION, MAX_ADJACENCY_CELLS = 300, 100_000
# Adjacency is tested on one point of each cluster, and a sample of about this many.
ADJACENCY_SAMPLE_SIZE = 50_000
# Each cluster grows into the empty cells up to this far from it.
MAX_GROWTH_CELLS = 20
# A bound on the passes, since the palette cannot colour every graph.
MAX_RECOLOURINGS = 12


def assign_colour_indices(points: Array, labels: Array) -> tuple[Array, int]:
    """Each point's index into PALETTE, or -1 for noise; and the number of clusters.

    Adjacent clusters get different colours where possible.
    """
    # Codes index a table: 0 for noise, and others for the labels in ascending order.
    codes = np.maximum(labels, -1)
    if codes.max(initial=0) > len(codes):
        codes = np.searchsorted(np.unique(np.append(codes, -1)), codes)
    else:
        codes += 1
    representatives = np.full(codes.max(initial=0) + 1, -1)
    representatives[codes] = np.arange(len(codes))
    cluster_codes = np.flatnonzero(representatives[1:] >= 0) + 1
    code_colours = np.full(len(representatives), -1, np.int8)
    if len(cluster_codes) <= len(PALETTE):
        code_colours[cluster_codes] = np.arange(len(cluster_codes))
    else:
        sample = np.arange(0, len(codes), len(codes) // ADJACENCY_SAMPLE_SIZE + 1)
        sample = np.append(sample[codes[sample] > 0], representatives[cluster_codes])
        clusters = np.searchsorted(cluster_codes, codes[sample])
        edges = _find_adjacent_clusters(points[sample], clusters, len(cluster_codes))
        code_colours[cluster_codes] = _colour_graph(edges, len(cluster_codes))
    return code_colours[codes], len(cluster_codes)


def _colour_graph(edges: Array, cluster_count: int) -> Array:
    """Start with the colours in rotation, then recolour one end of each conflicting edge."""
    # In order of decreasing degree, since those clusters have the most constraints.
    order = np.argsort(-np.bincount(edges[0], minlength=cluster_count), kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(cluster_count)
    (sources, targets), colours = ranks[edges], np.arange(cluster_count) % len(PALETTE)
    has_lower_priority, rng = sources > targets, np.random.default_rng(0)
    for _ in range(MAX_RECOLOURINGS):
        has_conflict = np.zeros(cluster_count, bool)
        has_conflict[sources[has_lower_priority & (colours[sources] == colours[targets])]] = True
        if not len(conflicts := np.flatnonzero(has_conflict)):
            break
        # Random among the unused colours, so that two adjacent clusters rarely choose the same.
        # If none is unused, one that only lower degrees use moves the conflict to them.
        costs, rows = rng.random((len(conflicts), len(PALETTE))), has_conflict.cumsum() - 1
        for is_avoided in (has_conflict[sources], has_conflict[sources] & has_lower_priority):
            costs[rows[sources[is_avoided]], colours[targets[is_avoided]]] += 1
        colours[conflicts] = costs.argmin(axis=1)
    return colours[ranks]


def _find_adjacent_clusters(points: Array, clusters: Array, cluster_count: int) -> Array:
    """The (2, n) edges, in both directions, of clusters that share a cell or grow to touch."""
    cells, shape = _assign_cells(points.astype(np.float64))
    cell_clusters = np.full(shape, -1, np.int32)
    cell_clusters.flat[cells] = clusters
    layer_stacks = [np.moveaxis(cell_clusters, axis, 0) for axis in range(len(shape))]
    adjacent_layers = [(layers[1:], layers[:-1]) for layers in layer_stacks]
    for _, (upper, lower) in product(range(MAX_GROWTH_CELLS), adjacent_layers):
        np.copyto(upper, lower, where=upper < 0)
        np.copyto(lower, upper, where=lower < 0)
    pairs = [(clusters, cell_clusters.flat[cells]), *adjacent_layers]
    edges = np.concatenate([(a[a != b], b[a != b]) for a, b in pairs], axis=1)
    first, second = edges[:, edges.min(axis=0, initial=0) >= 0]
    keys = np.sort(np.append(first * cluster_count + second, second * cluster_count + first))
    return np.array(np.divmod(keys[np.diff(keys, prepend=-1) > 0], cluster_count))


def _assign_cells(points: Array) -> tuple[Array, tuple[int, ...]]:
    """Each point's flat index in a uniform grid over all the points, and the grid's shape."""
    minima, maxima = compute_column_bounds(points)
    extents, max_cells = maxima - minima, min(MAX_ADJACENCY_CELLS, 100 * len(points))
    cell_size = float(extents.max()) / ADJACENCY_RESOLUTION or 1.0
    while math.prod(shape := tuple(int(extent / cell_size) + 1 for extent in extents)) > max_cells:
        cell_size *= 1.1
    indices = ((points - minima) / cell_size).astype(np.intp)
    return np.ravel_multi_index(tuple(indices.T), shape, mode="clip"), shape
