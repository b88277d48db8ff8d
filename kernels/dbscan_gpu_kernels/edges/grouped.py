"""A search that skips the pairs of rows in different groups."""

from collections.abc import Callable

import numpy as np

from dbscan_gpu_kernels.contract import Array
from dbscan_gpu_kernels.edges.chunks import EdgeSearch, split_runs
from dbscan_gpu_kernels.edges.pairs import Edges

# Groups share a search up to about this many rows, which amortises the cost of building it.
BATCH_ROWS = 128


def build_grouped_search(
    build_search: Callable[[Array], EdgeSearch],
    row_count: int,
    groups: Array | None,
    is_batched: bool = True,
) -> EdgeSearch:
    """Combine `build_search(rows)`, the search among `rows`, over batches of whole groups.

    The result may hold edges between small groups of one batch; `EdgeIndex` drops those.
    Without `is_batched`, each group has its own search.
    """
    if groups is None:
        return build_search(np.arange(row_count))
    sizes, batch_rows = np.bincount(groups), BATCH_ROWS if is_batched else 1
    # A group of batch_rows or more starts a batch, and the next group starts another.
    is_first = np.diff((sizes.cumsum() - sizes) // batch_rows, prepend=0) > 0
    batch_keys = np.cumsum(is_first | (sizes >= batch_rows))[groups]
    sorted_rows = np.argsort(batch_keys, kind="stable").astype(np.int32)
    batches = split_runs(sorted_rows, batch_keys[sorted_rows])
    return combine_searches(list(map(build_search, batches)), [(rows, rows) for rows in batches])


def combine_searches(searches: list[EdgeSearch], batches: list[tuple[Array, Array]]) -> EdgeSearch:
    """One search from those of each batch of (query rows, target rows). A query is in one batch."""
    row_count = sum(len(rows) for rows, _ in batches)
    batch_indices, local_indices = np.empty((2, row_count), np.int32)
    row_costs, orders = np.empty(row_count, np.int64), []
    for batch_index, ((rows, _), search) in enumerate(zip(batches, searches, strict=True)):
        batch_indices[rows], local_indices[rows] = batch_index, np.arange(len(rows))
        row_costs[rows] = search.row_cost
        orders.append(rows if search.row_order is None else rows[search.row_order])

    def find_edges(rows: Array) -> Edges:
        sources, targets = [], []
        for run in split_runs(rows, batch_indices[rows]):
            batch_index = batch_indices[run[0]]
            edges = searches[batch_index].find_edges(local_indices[run])
            query_rows, target_rows = batches[batch_index]
            sources.append(query_rows[edges.sources])
            targets.append(target_rows[edges.targets])
        return Edges(np.concatenate(sources), np.concatenate(targets))

    return searches[0]._replace(
        find_edges=find_edges, row_cost=row_costs, row_order=np.concatenate(orders)
    )
