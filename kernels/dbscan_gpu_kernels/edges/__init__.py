"""The edge backend, for metrics without a tree kernel.

An `EdgeSearch` finds neighbour pairs in chunks of bounded size, and `EdgeIndex` runs the phases of
DBSCAN over them on the CPU. Every function takes validated host arrays and scalars.
"""

from dbscan_gpu_kernels.edges.all_pairs import (
    PairDistances,
    grow_spanning_tree,
    select_nearest_neighbours,
)
from dbscan_gpu_kernels.edges.chunks import EdgeSearch
from dbscan_gpu_kernels.edges.graphs import (
    list_graph_edges,
    reduce_to_spanning_tree,
    select_graph_neighbours,
)
from dbscan_gpu_kernels.edges.grouped import build_grouped_search
from dbscan_gpu_kernels.edges.index import EdgeIndex, find_min_clusters
from dbscan_gpu_kernels.edges.integer_distances import IntegerDistances
from dbscan_gpu_kernels.edges.pairwise import (
    build_callable_distances,
    build_callable_search,
    build_cdist_search,
    build_jaccard_search,
    compute_braycurtis_distances,
)
from dbscan_gpu_kernels.edges.precomputed import build_precomputed_search, sum_duplicate_entries
from dbscan_gpu_kernels.edges.sparse import (
    build_sparse_distances,
    build_sparse_search,
    drop_empty_columns,
)
from dbscan_gpu_kernels.edges.trees import (
    MAX_BALL_TREE_COLUMNS,
    build_ball_tree_search,
    build_braycurtis_search,
    build_minkowski_search,
)
from dbscan_gpu_kernels.edges.windowed import SearchBuilder, build_windowed_search, filter_by_time

__all__ = [
    "MAX_BALL_TREE_COLUMNS",
    "EdgeIndex",
    "EdgeSearch",
    "IntegerDistances",
    "PairDistances",
    "SearchBuilder",
    "build_ball_tree_search",
    "build_braycurtis_search",
    "build_callable_distances",
    "build_callable_search",
    "build_cdist_search",
    "build_grouped_search",
    "build_jaccard_search",
    "build_minkowski_search",
    "build_precomputed_search",
    "build_sparse_distances",
    "build_sparse_search",
    "build_windowed_search",
    "compute_braycurtis_distances",
    "drop_empty_columns",
    "filter_by_time",
    "find_min_clusters",
    "grow_spanning_tree",
    "list_graph_edges",
    "reduce_to_spanning_tree",
    "select_graph_neighbours",
    "select_nearest_neighbours",
    "sum_duplicate_entries",
]
