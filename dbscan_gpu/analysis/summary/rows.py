"""The input of a summary: chunks of labelled rows, and the reduction over them."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from dbscan_gpu_kernels.contract import Array


class LabelledRows(NamedTuple):
    """A chunk of validated rows. Those with a negative label are ignored."""

    points: Array
    labels: Array
    weights: Array | None = None
    # Columns of numbers, in which NaN and masked values are missing.
    values: Mapping[str, Array] = {}
    times: Array | None = None
    group_codes: Array | None = None
    # Each row's index in the whole input, ascending; None if that is its index here.
    row_indices: Array | None = None


class Reducer(Protocol):
    """Runs one pass over every chunk."""

    def __call__[Partial](
        self,
        compute: Callable[[LabelledRows], Partial],
        merge: Callable[[Sequence[Partial]], Partial],
    ) -> Partial:
        """The `merge` of each chunk's `compute`. `merge` must be associative."""


def create_local_reducer(rows: LabelledRows) -> Reducer:
    """The reducer of a single chunk."""
    return lambda compute, merge: compute(rows)


def select_members(labels: Array, cluster_labels: Array) -> tuple[Array, Array]:
    """The indices of the non-negative `labels`, and their indices in ascending `cluster_labels`."""
    member_indices = np.flatnonzero(labels >= 0)
    labels = labels[member_indices]
    is_dense = len(cluster_labels) == 0 or cluster_labels[-1] == len(cluster_labels) - 1
    return member_indices, labels if is_dense else np.searchsorted(cluster_labels, labels)
