// The box tree. Compiled for one `Real`, and for AXES stored axes, or any number if that is 0.
// If QUANTISED, it also stores 8-bit codes of the points, which decide most pairs.
// If DIVIDED, the space has divisors. If TIMED, it has a time window, with times of type TIME.
#pragma once
#include "codes.cuh"
#include "rows.cuh"

using Real = REAL;

// Decides the pairs that the stored coordinates leave undecided.
struct ExactPredicate {
  Rows source;
  const double* periods;  // by column, or null
#if DIVIDED
  const double* divisors;  // by column
#endif
  double distance_threshold;
  u64* recheck_batches;  // beyond `recheck_budget`, traversals are abandoned
  u64 recheck_budget;
};

#if TIMED
using Time = TIME;

struct TimeAxis {
  Time* points;  // by position
  Time* lows;    // these two by node
  Time* highs;
  Time threshold;
};
#endif

// Points and corners are stored as [sibling group or leaf][axis][lane], so a warp reads whole cache
// lines. The last leaf is padded with its last point. A node that does not exist has an empty box,
// from +infinity to -infinity, which is infinitely far from everything.
struct Tree {
  ExactPredicate predicate;
#if QUANTISED
  Codes codes;
#endif
#if TIMED
  TimeAxis time_axis;
#endif
#if DIVIDED
  const double* divisors;  // by stored axis, each followed by its reciprocal; null in float32
#endif
  const int* rows;
  Real* points;
  Real* lows;
  Real* highs;
  const Real* periods;        // by stored axis
  LaneMask* separated_masks;  // [leaf][sibling group]: leaves with no neighbour of it; or null
  Real accept_threshold;      // these two as in common/precision.py
  Real reject_threshold;
  int axis_count;
  int first_leaf;  // the node number of leaf 0
};

DEVICE int get_axis_count(const Tree& tree) { return AXES ? AXES : tree.axis_count; }

// Where the first axis of a point or corner is. The others follow 32 apart.
DEVICE u64 get_offset(const Tree& tree, unsigned member) {
  return u64(member & ~31u) * unsigned(get_axis_count(tree) - 1) + member;
}

DEVICE LaneMask get_point_mask(const Tree& tree, int leaf) {
  const int count = tree.predicate.source.count - leaf * 32;
  return count < 32 ? make_lane_mask(count) - 1 : ALL_LANES;
}

DEVICE int get_lane_row(const Tree& tree, int leaf) {
  return tree.rows[min(get_lane_member(leaf), tree.predicate.source.count - 1)];
}

DEVICE LaneMask* get_separated_mask(const Tree& tree, int leaf, int sibling_group) {
  const int sibling_group_count = (tree.predicate.source.count - 1) / (32 * 32) + 1;
  return tree.separated_masks + i64(leaf) * sibling_group_count +
         (sibling_group - get_sibling_group(tree.first_leaf));
}

// Whether the all-pairs filter has filled `tree.separated_masks`, so that box tests gain nothing.
DEVICE bool is_filtered(const Tree& tree) { return QUANTISED && tree.separated_masks; }

// A point or corner: in registers if AXES is fixed, and otherwise loaded as needed.
struct Vector {
#if AXES
  Real values[AXES];
  DEVICE explicit Vector(const Real* first) {
#pragma unroll
    for (int axis = 0; axis < AXES; ++axis) values[axis] = first[axis * 32];
  }
  DEVICE Real operator[](int axis) const { return values[axis]; }
  DEVICE Real get_from_lane(int source, int axis) const {
    return shuffle_value(values[axis], source);
  }
#else
  const Real* first;
  DEVICE explicit Vector(const Real* first) : first(first) {}
  DEVICE Real operator[](int axis) const { return first[axis * 32]; }
  DEVICE Real get_from_lane(int source, int axis) const {
    return first[axis * 32 - get_lane() + source];
  }
#endif
};

struct Box {
  Vector low;
  Vector high;
};

DEVICE Vector get_lane_point(const Tree& tree, int leaf) {
  return Vector(tree.points + get_offset(tree, get_lane_member(leaf)));
}

DEVICE Box get_box(const Tree& tree, int node) {
  const u64 offset = get_offset(tree, node);
  return {Vector(tree.lows + offset), Vector(tree.highs + offset)};
}

DEVICE Box get_box(const Vector& point) { return {point, point}; }
