"""The groups of a cloud's rows: the distinct combinations of values in some of its columns."""

from collections.abc import Sequence

import numpy as np

from dbscan_gpu.files.cloud import Array, Cloud

GroupKey = tuple[str, ...]


def encode_groups(cloud: Cloud, indices: Sequence[int]) -> tuple[Array, list[GroupKey]]:
    """Each row's index among the keys (-1 if a value is missing), and the keys."""
    codes, keys = _encode_column(cloud, indices[0])
    for index in indices[1:]:
        column_codes, column_keys = _encode_column(cloud, index)
        is_present = (codes >= 0) & (column_codes >= 0)
        pairs = codes[is_present].astype(np.int64) * len(column_keys) + column_codes[is_present]
        distinct, inverse = np.unique(pairs, return_inverse=True)
        codes = np.full(len(cloud), -1)
        codes[is_present] = inverse
        index_pairs = (divmod(pair, len(column_keys)) for pair in distinct.tolist())
        keys = [keys[left] + column_keys[right] for left, right in index_pairs]
    return codes, keys


def merge_group_keys(
    key_lists: Sequence[Sequence[GroupKey]],
) -> tuple[list[Array], list[GroupKey]]:
    """For each list, its keys' unsigned indices among the distinct keys; and those keys."""
    indices: dict[GroupKey, int] = {}
    index_lists = [[indices.setdefault(key, len(indices)) for key in keys] for keys in key_lists]
    dtype = np.min_scalar_type(len(indices))
    return [np.array(index_list, dtype) for index_list in index_lists], list(indices)


def _encode_column(cloud: Cloud, index: int) -> tuple[Array, list[GroupKey]]:
    codes, names = cloud.encode_categories(index)
    # An earlier run's noise and unclustered rows are in no cluster.
    missing_names = (None, "-1", "-2") if cloud.has_labels(index) else (None,)
    # The code -1 selects the last element.
    is_present = np.array([*(name not in missing_names for name in names), False])
    codes = cloud.check_scalars(index, codes)
    return np.where(is_present[codes], codes, -1), [(name or "",) for name in names]
