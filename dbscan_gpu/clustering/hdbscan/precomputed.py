"""HDBSCAN's rules for a precomputed matrix, in which distances may be missing.

Each error message contains scikit-learn's, which its tests match.
"""

from dataclasses import replace

import numpy as np

from dbscan_gpu.clustering.hdbscan.parameters import check_distance
from dbscan_gpu.errors import ROW_PLACEHOLDER, InputError
from dbscan_gpu.parameters import Settings
from dbscan_gpu.runtime.progress import PhaseMonitor
from dbscan_gpu.search.spanning_tree import SpanningTree, build_spanning_tree
from dbscan_gpu_kernels.common.arrays import is_sparse, split_into_blocks
from dbscan_gpu_kernels.contract import Array

# scikit-learn's, which allow for the rounding in a matrix computed by dot products.
RELATIVE_ASYMMETRY, ABSOLUTE_ASYMMETRY = 1e-7, 1e-9


def build_matrix_tree(
    distances: Array, settings: Settings, alpha: float, monitor: PhaseMonitor
) -> SpanningTree:
    """The spanning tree of a dense or CSR host matrix."""
    max_distance = settings.metric.parameters.get("max_distance", 0.0)
    max_distance = check_distance("metric_params['max_distance']", max_distance)
    graph = drop_infinite_distances(distances)
    if graph.shape[0] != graph.shape[1]:
        message = f"The precomputed distance matrix must be square, but X has shape {graph.shape}"
        raise InputError(message, "X")
    tree = build_spanning_tree(
        graph, remove_max_distance(settings), settings.min_samples, alpha, monitor=monitor
    )
    if not is_sparse(distances):
        _check_symmetric(distances)
    elif max_distance:
        finite_count = tree.weights.searchsorted(np.inf)
        tree.weights[finite_count:] = tree.weights[:finite_count].max(initial=max_distance)
    else:
        _check_connected(tree, settings.min_samples)
    return tree


def remove_max_distance(settings: Settings) -> Settings:
    """`settings` without the key of `metric_params` that only HDBSCAN takes."""
    parameters = dict(settings.metric.parameters)
    parameters.pop("max_distance", None)
    return settings._replace(metric=replace(settings.metric, parameters=parameters))


def drop_infinite_distances(distances: Array) -> Array:
    """A dense matrix that holds infinity becomes a CSR matrix of its other entries."""
    if is_sparse(distances) or distances.dtype.kind != "f":
        return distances
    maximum = distances.max(initial=0)
    if np.isnan(maximum):
        message = f"np.nan values found in precomputed-dense X, first in row {ROW_PLACEHOLDER}"
        raise InputError(message, "X", int(np.isnan(distances).any(axis=1).argmax()))
    if maximum < np.inf:
        return distances
    from scipy.sparse import csr_array

    indices = np.nonzero(distances < np.inf)
    return csr_array((distances[indices].astype(np.float64), indices), distances.shape)


def _check_symmetric(distances: Array) -> None:
    for rows in split_into_blocks(len(distances), len(distances), 2**20):
        is_close = np.isclose(
            distances[rows], distances[:, rows].T, RELATIVE_ASYMMETRY, ABSOLUTE_ASYMMETRY
        )
        if not is_close.all():
            row, column = np.argwhere(~is_close)[0] + (rows.start, 0)
            raise InputError(
                "The precomputed distance matrix must be symmetric, but its values at "
                f"[{row}, {column}] and [{column}, {row}] are {distances[row, column]} and "
                f"{distances[column, row]}",
                "X",
                int(row),
            )


def _check_connected(tree: SpanningTree, min_samples: int) -> None:
    advice = "Store more distances, or set metric_params={'max_distance': ...} for the missing ones"
    if (is_incomplete := np.isinf(tree.core_distances)).any():
        raise InputError(
            f"There exists points with fewer than min_samples={min_samples} neighbours in the "
            f"sparse X, first in row {ROW_PLACEHOLDER}. {advice}",
            "X",
            int(is_incomplete.argmax()),
        )
    if missing_count := int(np.isinf(tree.weights).sum()):
        raise InputError(
            "HDBSCAN cannot be performed on a disconnected graph, and the sparse X has "
            f"{missing_count + 1} connected components. {advice}",
            "X",
        )
