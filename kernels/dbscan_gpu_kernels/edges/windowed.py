"""A search that skips the pairs of rows outside a `TimeWindow`."""

from collections.abc import Callable

import numpy as np

from dbscan_gpu_kernels.contract import Array, TimeWindow
from dbscan_gpu_kernels.edges.chunks import EdgeSearch, filter_edges
from dbscan_gpu_kernels.edges.grouped import BATCH_ROWS, combine_searches
from dbscan_gpu_kernels.edges.pairs import Edges

# Returns the search between two arrays of rows, whose edges index into those arrays.
type SearchBuilder = Callable[[Array, Array], EdgeSearch]


def build_windowed_search(
    build_search: SearchBuilder, query_rows: Array, target_rows: Array, window: TimeWindow | None
) -> EdgeSearch:
    """`build_search(query_rows, target_rows)`, less the edges outside `window`.

    Queries are batched by time, and each batch searches only the targets near it in time.
    """
    if window is None:
        return build_search(query_rows, target_rows)
    query_times, target_times = window.times[query_rows], window.times[target_rows]
    query_order, target_order = (
        np.argsort(times, kind="stable").astype(np.int32) for times in (query_times, target_times)
    )
    sorted_times, sorted_target_times = query_times[query_order], target_times[target_order]

    batches, searches, start = [], [], 0
    while start < len(sorted_times):
        # A batch spans a whole window, so a target is in the search of few batches.
        earliest = sorted_times[start].item()
        stop = _find_time(sorted_times, earliest + window.threshold, "right")
        stop = min(max(stop, start + BATCH_ROWS), len(sorted_times))
        latest = sorted_times[stop - 1].item()
        # The margin covers the rounding of float times.
        reach = window.threshold
        if isinstance(earliest, float):
            reach += (reach + max(abs(earliest), abs(latest))) * 2.0**-50
        first = _find_time(sorted_target_times, earliest - reach, "left")
        last = _find_time(sorted_target_times, latest + reach, "right")
        # A search needs at least one target.
        queries, targets = query_order[start:stop], target_order[max(first - 1, 0) : max(last, 1)]
        batches.append((queries, targets))
        searches.append(build_search(query_rows[queries], target_rows[targets]))
        start = stop
    search = combine_searches(searches, batches)
    return filter_by_time(search, query_times, target_times, window.threshold)


def filter_by_time(
    search: EdgeSearch, query_times: Array, target_times: Array, threshold: float
) -> EdgeSearch:
    """`search`, less the edges whose times differ by more than `threshold`."""

    @np.errstate(over="ignore")
    def find_edges(rows: Array) -> Edges:
        edges = search.find_edges(rows)
        a, b = query_times[edges.sources], target_times[edges.targets]
        gaps = np.maximum(a, b) - np.minimum(a, b)
        # A difference that overflows is negative, and exceeds every threshold.
        return filter_edges(edges, (gaps <= threshold) & (gaps >= 0))

    return search._replace(find_edges=find_edges)


def _find_time(sorted_times: Array, time: float, side: str) -> int:
    if sorted_times.dtype.kind != "f":
        limits = np.iinfo(sorted_times.dtype)
        time = min(max(time, limits.min), limits.max)
    return int(sorted_times.searchsorted(sorted_times.dtype.type(time), side))
