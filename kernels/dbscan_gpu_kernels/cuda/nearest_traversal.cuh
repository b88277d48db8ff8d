// A warp's traversal for the 32 points of a leaf, whose search radii shrink as it proceeds: depth
// first, towards that leaf and then to the nearest node. Stored distances only propose targets.
//
// A visitor has these members:
//   bound                         this lane's maximum stored weight; negative if it has no query
//   get_min_weight(node)          a lower bound on the stored weight of any target in `node`
//   may_improve(node, distance)   whether `node`, at that stored distance, can matter to this lane
//   is_eligible(target)           the same for a target within the bound
//   offer_target(target)          tests a target exactly, and returns whether it was kept
#pragma once
#include "distance.cuh"
#include "lengths.cuh"

// Left to itself, the compiler limits the registers of these kernels until they spill.
#define NEAREST_KERNEL extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 4)

constexpr int MAX_LEVELS = 6;
constexpr unsigned NO_KEY = ~0u;
constexpr int NO_ROW = 0x7fffffff;

// Box tests use this many axes, those of the highest variance. More would rarely prune a node.
constexpr int MAX_BOX_AXES = 32;
// The targets that share each load of a query's coordinate.
constexpr int STRIP_SIZE = 8;

// A float32 tree is charged one batch for this many rechecks of a query that keep no target.
constexpr int RECHECKS_PER_BATCH = 512;
constexpr int RECHECKS_PER_KEPT_TARGET = 4;

constexpr bool IS_EXACT_TREE = sizeof(Real) == sizeof(double);

// A launch searches one of `count` sibling groups of a level: the `offset`-th after the one above
// the leaf. That bounds its duration.
struct Subtrees {
  int level;
  int first_group;
  int count;
  int offset;
};

// As in common/margins.py.
struct Margins {
  double distance_scale;
  Real upper_factor;
  Real magnitude_factor;
  Real offset;
};

DEVICE Real compute_radius(Real distance) { return NORM == EUCLIDEAN ? sqrt(distance) : distance; }

// The part of the error margin of this lane's point that does not grow with the radius.
DEVICE Real compute_margin(const Tree& tree, const Margins& margins, int leaf) {
  if (IS_EXACT_TREE) return margins.offset;
  const Vector point = get_lane_point(tree, leaf);
  Real magnitude = 0;
  for (int axis = 0; axis < get_axis_count(tree); ++axis)
    magnitude = accumulate_distance(magnitude, point[axis]);
  return compute_radius(magnitude) * margins.magnitude_factor + margins.offset;
}

// Beyond this stored distance, a pair is certain to be further apart than the reduced `distance`.
DEVICE Real compute_bound(const Margins& margins, Real margin, double distance) {
  const Real stored_distance = distance * margins.distance_scale;
  const Real radius = compute_radius(stored_distance) * margins.upper_factor + margin;
  return NORM == EUCLIDEAN ? radius * radius : radius;
}

DEVICE Real compute_box_distance(const Tree& tree, const Box& a, const Box& b) {
  Real distance = 0;
  for (int axis = 0; axis < min(get_axis_count(tree), MAX_BOX_AXES); ++axis) {
    Real difference = compute_min_difference(a, b, axis);
    if (PERIODIC)
      difference = fmin(difference, tree.periods[axis] - compute_max_difference(a, b, axis));
    distance = accumulate_distance(distance, difference);
  }
  return distance;
}

// The targets of `other_leaf` within this lane's bound.
template <class Visitor>
DEVICE LaneMask find_targets(const Tree& tree, const Visitor& visitor, const Vector& point,
                             int other_leaf) {
  LaneMask targets = 0;
#pragma unroll 1
  for (int first = 0; first < 32; first += STRIP_SIZE) {
    const Real* values = tree.points + get_offset(tree, other_leaf * 32 + first);
    Real distances[STRIP_SIZE] = {};
    for (int axis = 0; axis < get_axis_count(tree); ++axis) {
      const Real value = point[axis];
#pragma unroll
      for (int index = 0; index < STRIP_SIZE; ++index) {
        const Real difference = compute_difference(tree, axis, value, values[axis * 32 + index]);
        distances[index] = accumulate_distance(distances[index], difference);
      }
    }
#pragma unroll
    for (int index = 0; index < STRIP_SIZE; ++index)
      targets |= LaneMask(distances[index] <= visitor.bound) << (first + index);
  }
  return targets & get_point_mask(tree, other_leaf);
}

// Returns false if the tree's recheck budget is exceeded.
template <class Visitor>
DEVICE bool visit_leaf(const Tree& tree, Visitor& visitor, const Vector& point, int other_leaf,
                       int& recheck_count) {
  LaneMask targets = find_targets(tree, visitor, point, other_leaf);
  // Each lane starts at its own index, since in its own leaf the nearest targets follow it.
  for (targets = __funnelshift_l(targets, targets, 32 - get_lane()); targets;
       targets &= targets - 1) {
    const int target = other_leaf * 32 + ((find_first_bit(targets) + get_lane()) & 31);
    if (visitor.is_eligible(target))
      recheck_count += visitor.offer_target(target) ? -RECHECKS_PER_KEPT_TARGET : 1;
  }
  if (IS_EXACT_TREE) return true;
  bool is_exceeded = false;
  if (recheck_count >= RECHECKS_PER_BATCH) {
    recheck_count = 0;
    is_exceeded = atomicAdd(tree.predicate.recheck_batches, 1ull) >= tree.predicate.recheck_budget;
  }
  return !vote_any(is_exceeded);
}

template <class Visitor>
DEVICE void traverse_nearest(const Tree& tree, const Subtrees& subtrees, int leaf,
                             Visitor& visitor) {
  const Vector point = get_lane_point(tree, leaf);
  // By level: a lower bound on the weights in this lane's node, or negative if it is done.
  Real node_weights[MAX_LEVELS];
  int level = subtrees.level, recheck_count = 0;
  const int own_subtree = leaf >> 5 * (level + 1);
  int group = subtrees.first_group + (own_subtree + subtrees.offset) % subtrees.count;
  Real max_bound = reduce_max(visitor.bound);
  for (bool is_new_group = true;;) {
    if (is_new_group) {
      const int node = get_lane_member(group);
      const Box box = get_box(tree, node);
      const Real distance = compute_box_distance(tree, get_box(tree, tree.first_leaf + leaf), box);
      const bool exists = box.low[0] <= box.high[0];
      node_weights[level] = exists ? fmax(distance, visitor.get_min_weight(node)) : Real(-1);
      is_new_group = false;
    }

    int ancestor = tree.first_leaf + leaf;
    for (int height = 0; height < level; ++height) ancestor = get_parent(ancestor);
    const Real weight = node_weights[level];
    unsigned key = IS_EXACT_TREE ? unsigned(get_bits(weight) >> 32) : __float_as_uint(weight);
    key = get_lane_member(group) == ancestor ? 0 : (key & 0x7fffffe0u) + 32;
    key = reduce_min(weight >= 0 && weight <= max_bound ? key | get_lane() : NO_KEY);
    if (key == NO_KEY) {
      if (level++ == subtrees.level) return;
      group = get_sibling_group(group - 1);
      continue;
    }

    const int node = group * 32 + (key & 31);
    if (node == get_lane_member(group)) node_weights[level] = -1;
    const Real distance = compute_box_distance(tree, get_box(point), get_box(tree, node));
    const bool is_near = fmax(distance, visitor.get_min_weight(node)) <= visitor.bound;
    if (!vote_any(is_near && visitor.may_improve(node, distance))) continue;
    if (level) {
      --level, group = get_children(node), is_new_group = true;
    } else {
      if (!visit_leaf(tree, visitor, point, node - tree.first_leaf, recheck_count)) return;
      max_bound = reduce_max(visitor.bound);
    }
  }
}

// Set `values` of each of `nodes` to the minimum of its children's.
template <class T> DEVICE void reduce_children(Span nodes, T* values) {
  const int node = nodes.first + get_warp_index();
  if (node >= nodes.stop) return;
  const T value = reduce_min(values[get_lane_member(get_children(node))]);
  if (get_lane() == 0) values[node] = value;
}

KERNEL reduce_node_integers(Span nodes, int* values) { reduce_children(nodes, values); }
KERNEL reduce_node_reals(Span nodes, Real* values) { reduce_children(nodes, values); }

// The minimum row of each leaf, from `first_row` on.
KERNEL find_leaf_min_rows(Span leaves, Tree tree, int first_row, int* node_min_rows) {
  const int leaf = leaves.first + get_warp_index();
  if (leaf >= leaves.stop) return;
  const int row = get_lane_row(tree, leaf), min_row = reduce_min(row < first_row ? NO_ROW : row);
  if (get_lane() == 0) node_min_rows[tree.first_leaf + leaf] = min_row;
}
