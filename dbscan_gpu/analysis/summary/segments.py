"""Arrays that are sorted by cluster."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from dbscan_gpu_kernels.contract import Array


class Segments(NamedTuple):
    """The non-empty segment of each cluster in an array that is sorted by cluster."""

    starts: Array
    sizes: Array

    @classmethod
    def from_keys(cls, sorted_keys: Array) -> Self:
        """The runs of equal, non-negative `sorted_keys`."""
        starts = np.flatnonzero(np.diff(sorted_keys, prepend=-1))
        return cls(starts, np.diff(starts, append=len(sorted_keys)))

    @property
    def last_indices(self) -> Array:
        return self.starts + self.sizes - 1

    @property
    def bounds(self) -> Array:
        """`starts`, followed by the row count."""
        return np.append(self.starts, self.sizes.sum())

    def broadcast_to_rows(self, cluster_values: Array) -> Array:
        return np.repeat(cluster_values, self.sizes, axis=0)

    def broadcast_minima(self, values: Array) -> Array:
        """For each row, the minimum of `values` in its segment."""
        return self.broadcast_to_rows(np.minimum.reduceat(values, self.starts))

    def compute_next_indices(self) -> Array:
        """For each row, the next in its segment; for a last row, the first."""
        indices = np.arange(1, self.sizes.sum() + 1)
        indices[self.last_indices] = self.starts
        return indices

    def find_first_minima(self, values: Array, tolerances: Array | float = 0.0) -> Array:
        """For each segment, its first row within `tolerances` of the minimum of `values`."""
        # Negated, so that a segment with NaN selects its first row.
        indices = np.flatnonzero(~(values > self.broadcast_minima(values) + tolerances))
        return indices[np.searchsorted(indices, self.starts)]


def concatenate_by_cluster[Part: tuple[Array, ...]](parts: Sequence[Part]) -> Part:
    """Join named tuples of arrays, and sort them stably by their first field."""
    fields = [np.concatenate(field) for field in zip(*parts, strict=True)]
    if (fields[0][:-1] <= fields[0][1:]).all():
        return type(parts[0])(*fields)
    order = argsort_keys(fields[0])
    return type(parts[0])(*(field.take(order, axis=0) for field in fields))


def argsort_keys(keys: Array) -> Array:
    """A stable argsort of non-negative `keys`, as (key, index) pairs in int64 where they fit."""
    if max(keys.max(initial=0), len(keys)) >= 2**31:
        return np.argsort(keys, kind="stable")
    packed = keys.astype(np.int64) << 32 | np.arange(len(keys))
    packed.sort()
    return packed & 0xFFFFFFFF
