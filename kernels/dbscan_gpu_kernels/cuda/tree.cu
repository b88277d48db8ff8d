// Build the tree: encode and store the points, then compute the bounding boxes level by level.
#include "tree.cuh"

// As in common/precision.py.
struct CoordinateEncoding {
  const int* columns;
  const double* origin;
  const double* axis_scales;
  double group_spacing;
};

DEVICE void store_bounds(const Tree& tree, int node, int axis, Real lane_low, Real lane_high) {
  const Real low = reduce_min(lane_low), high = reduce_max(lane_high);
  if (get_lane()) return;
  tree.lows[get_offset(tree, node) + axis * 32] = low;
  tree.highs[get_offset(tree, node) + axis * 32] = high;
}

DEVICE Real encode_coordinate(const Rows& source, const CoordinateEncoding& encoding, int row,
                              int axis) {
  if (axis == source.column_count) return source.groups[row] * encoding.group_spacing;
  return (read_coordinate(source, row, encoding.columns[axis]) - encoding.origin[axis]) *
         encoding.axis_scales[axis];
}

KERNEL fill_leaves(Span leaves, Tree tree, CoordinateEncoding encoding) {
  const int leaf = leaves.first + get_warp_index();
  if (leaf >= leaves.stop) return;
  const int row = get_lane_row(tree, leaf);
  for (int axis = 0; axis < get_axis_count(tree); ++axis) {
    const Real value = encode_coordinate(tree.predicate.source, encoding, row, axis);
    tree.points[get_offset(tree, get_lane_member(leaf)) + axis * 32] = value;
    store_bounds(tree, tree.first_leaf + leaf, axis, value, value);
  }
}

KERNEL compute_node_bounds(Span nodes, Tree tree) {
  const int node = nodes.first + get_warp_index();
  if (node >= nodes.stop) return;
  const Box child = get_box(tree, get_lane_member(get_children(node)));
  for (int axis = 0; axis < get_axis_count(tree); ++axis) {
    store_bounds(tree, node, axis, child.low[axis], child.high[axis]);
  }
}

#if TIMED
DEVICE void store_time_bounds(const TimeAxis& axis, int node, Time lane_low, Time lane_high) {
  const Time low = reduce_min(lane_low), high = reduce_max(lane_high);
  if (get_lane() == 0) axis.lows[node] = low, axis.highs[node] = high;
}

KERNEL fill_time_leaves(Span leaves, Tree tree, const Time* row_times) {
  const int leaf = leaves.first + get_warp_index();
  if (leaf >= leaves.stop) return;
  const Time time = row_times[get_lane_row(tree, leaf)];
  tree.time_axis.points[get_lane_member(leaf)] = time;
  store_time_bounds(tree.time_axis, tree.first_leaf + leaf, time, time);
}

KERNEL compute_node_time_bounds(Span nodes, Tree tree) {
  const int node = nodes.first + get_warp_index();
  if (node >= nodes.stop) return;
  const int child = get_lane_member(get_children(node));
  store_time_bounds(tree.time_axis, node, tree.time_axis.lows[child], tree.time_axis.highs[child]);
}
#endif
