// The k nearest rows of each query. Each keeps a max-heap of exact (length, row).
#include "nearest_traversal.cuh"

// The heaps of the leaves of one batch, as [leaf][entry][lane].
struct Heaps {
  double* lengths;
  int* rows;
  int k;
};

// By query row.
struct Neighbours {
  double* lengths;
  int* rows;
};

struct NeighbourQuery {
  EpsConversion conversion;
  Margins margins;
  const int* node_min_rows;  // among the targets
  int query_count;           // the queries are the rows below this,
  int first_target_row;      // and the targets are the rows from this
  int needs_rows;            // otherwise heaps hold reduced distances, and ties do not matter
};

struct Entry {
  double length;
  int row;
  DEVICE bool precedes(const Entry& other) const {
    return length < other.length || (length == other.length && row < other.row);
  }
};

struct Heap {
  double* lengths;
  int* rows;

  DEVICE Heap(const Heaps& heaps, int slot)
      : lengths(heaps.lengths + i64(slot) * heaps.k * 32 + get_lane()),
        rows(heaps.rows + i64(slot) * heaps.k * 32 + get_lane()) {}
  DEVICE Entry get_entry(i64 index) const { return {lengths[index * 32], rows[index * 32]}; }
  DEVICE void set_entry(i64 index, const Entry& entry) const {
    lengths[index * 32] = entry.length;
    rows[index * 32] = entry.row;
  }

  DEVICE void replace_root(int size, const Entry& entry) const {
    i64 node = 0;
    for (i64 child = 1; child < size; node = child, child = 2 * child + 1) {
      child += child + 1 < size && get_entry(child).precedes(get_entry(child + 1));
      const Entry larger = get_entry(child);
      if (larger.precedes(entry)) break;
      set_entry(node, larger);
    }
    set_entry(node, entry);
  }
};

struct HeapVisitor {
  const Tree& tree;
  const NeighbourQuery& query;
  Heap heap;
  int k;
  int row;
  Real margin;
  Real bound;

  DEVICE Real get_min_weight(int) const { return 0; }
  DEVICE bool is_eligible(int target) const { return tree.rows[target] >= query.first_target_row; }

  DEVICE bool may_improve(int node, Real) const { return query.node_min_rows[node] != NO_ROW; }

  DEVICE void update_bound() {
    const double length = heap.lengths[0];
    if (query.needs_rows)
      bound = compute_bound(query.margins, margin, compute_threshold(query.conversion, length));
    else if (IS_EXACT_TREE)
      bound = length > 0 ? get_double(get_bits(length) - 1) : -1;
    else
      bound = compute_bound(query.margins, margin, length);
  }

  DEVICE bool offer_target(int target) {
    const int other_row = tree.rows[target];
    Entry entry{compute_exact_distance(tree.predicate, row, other_row), other_row};
    if (query.needs_rows) entry.length = compute_min_eps(query.conversion, entry.length);
    if (!entry.precedes(heap.get_entry(0))) return false;
    heap.replace_root(k, entry);
    update_bound();
    return true;
  }
};

DEVICE bool is_query(const Tree& tree, const NeighbourQuery& query, int leaf) {
  return is_lane_set(get_point_mask(tree, leaf)) && get_lane_row(tree, leaf) < query.query_count;
}

NEAREST_KERNEL search_neighbours(Span leaves, Tree tree, Subtrees subtrees, NeighbourQuery query,
                                 Heaps heaps) {
  const int leaf = leaves.first + get_warp_index();
  if (leaf >= leaves.stop) return;
  const Heap heap(heaps, leaf - leaves.first);
  if (subtrees.offset == 0)
    for (int index = 0; index < heaps.k; ++index) heap.set_entry(index, {get_infinity(), NO_ROW});
  const Real margin = compute_margin(tree, query.margins, leaf);
  HeapVisitor visitor{tree, query, heap, heaps.k, get_lane_row(tree, leaf), margin, -1};
  if (is_query(tree, query, leaf)) visitor.update_bound();
  traverse_nearest(tree, subtrees, leaf, visitor);
}

// Write each query's neighbours in ascending order, or without `needs_rows` its k-th length.
KERNEL store_neighbours(Span leaves, Tree tree, NeighbourQuery query, Heaps heaps,
                        Neighbours output) {
  const int leaf = leaves.first + get_warp_index();
  if (leaf >= leaves.stop || !is_query(tree, query, leaf)) return;
  const Heap heap(heaps, leaf - leaves.first);
  const i64 row = get_lane_row(tree, leaf);
  if (!query.needs_rows) {
    output.lengths[row] = compute_min_eps(query.conversion, heap.lengths[0]);
    return;
  }
  for (int size = heaps.k - 1; size >= 0; --size) {
    output.lengths[row * heaps.k + size] = heap.lengths[0];
    output.rows[row * heaps.k + size] = heap.rows[0];
    heap.replace_root(size, heap.get_entry(size));
  }
}
