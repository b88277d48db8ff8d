// Reduced distances (squared, if Euclidean) between points and between boxes. common/precision.py
// says what they prove.
#pragma once
#include "tree.cuh"

// A high-dimensional distance tests for an early exit after this many axes.
constexpr int AXES_PER_CHECK = 8;

// Float32 is a filter, and may use fused multiply-add. Float64 is the exact predicate, and may not.
DEVICE float add_square(float sum, float value) { return fmaf(value, value, sum); }
DEVICE double add_square(double sum, double value) {
  return __dadd_rn(sum, __dmul_rn(value, value));
}

template <class T> DEVICE T accumulate_distance(T distance, T difference) {
  if (NORM == EUCLIDEAN) return add_square(distance, difference);
  if (NORM == MANHATTAN) return distance + fabs(difference);
  return fmax(distance, fabs(difference));
}

template <class T> DEVICE T wrap_difference(T difference, T period) {
  return fmin(fabs(difference), period - fabs(difference));
}

// Apply the divisor of `axis`, which float32 coordinates already include. Markstein's correction
// step rounds as division does, in fewer registers. The limit of 2 prevents overflow.
DEVICE Real divide_difference(const Tree& tree, int axis, Real difference) {
#if DIVIDED
  if (sizeof(Real) == sizeof(double)) {
    const double divisor = tree.divisors[2 * axis], reciprocal = tree.divisors[2 * axis + 1];
    const double dividend = fmin(fabs(double(difference)), 2 * divisor);
    const double quotient = __dmul_rn(dividend, reciprocal);
    return fma(fma(-quotient, divisor, dividend), reciprocal, quotient);
  }
#endif
  return difference;
}

DEVICE Real compute_difference(const Tree& tree, int axis, Real a, Real b) {
  return divide_difference(tree, axis,
                           PERIODIC ? wrap_difference(a - b, tree.periods[axis]) : a - b);
}

// Accumulate each lane's differences over the first `axes` axes. A distance only grows, so the warp
// stops once it exceeds `bound` in all of `lanes`.
template <class Difference>
DEVICE Real compute_reduced_distance(Real bound, LaneMask lanes, int axes, Difference difference) {
  Real distance = 0;
#if AXES
#pragma unroll
  for (int axis = 0; axis < AXES; ++axis)
    distance = accumulate_distance(distance, difference(axis));
#else
  for (int axis = 0;;) {
    const int stop = min(axis + AXES_PER_CHECK, axes);
#pragma unroll 4
    for (; axis < stop; ++axis) distance = accumulate_distance(distance, difference(axis));
    if (axis == axes || !(lanes & ballot_lanes(distance <= bound))) break;
  }
#endif
  return distance;
}

// The minimum and maximum difference between two boxes along an axis, before wrapping.
DEVICE Real compute_min_difference(const Box& a, const Box& b, int axis) {
  return fmax(fmax(a.low[axis] - b.high[axis], b.low[axis] - a.high[axis]), Real(0));
}

DEVICE Real compute_max_difference(const Box& a, const Box& b, int axis) {
  return fmax(a.high[axis] - b.low[axis], b.high[axis] - a.low[axis]);
}

// Those of `lanes` whose boxes may hold a pair of neighbours, by the first `axes` axes.
DEVICE LaneMask test_box_min_distance(const Tree& tree, LaneMask lanes, const Box& a, const Box& b,
                                      int axes) {
  const Real min_distance =
      compute_reduced_distance(tree.reject_threshold, lanes, axes, [&](int axis) {
        Real difference = compute_min_difference(a, b, axis);
        if (PERIODIC)
          difference = fmin(difference, tree.periods[axis] - compute_max_difference(a, b, axis));
        return divide_difference(tree, axis, difference);
      });
  return lanes & ballot_lanes(min_distance <= tree.reject_threshold);
}

// High-dimensional leaf boxes seldom reject a point. Testing more axes would cost as much as the
// tile, which also exits early.
DEVICE int count_leaf_box_axes(const Tree& tree) {
  return min(get_axis_count(tree), 2 * AXES_PER_CHECK);
}

// Those of `lanes` whose boxes hold only pairs of neighbours.
DEVICE LaneMask test_box_max_distance(const Tree& tree, LaneMask lanes, const Box& a,
                                      const Box& b) {
  const Real max_distance =
      compute_reduced_distance(tree.accept_threshold, lanes, get_axis_count(tree), [&](int axis) {
        Real difference = compute_max_difference(a, b, axis);
        if (PERIODIC)
          difference = fmin(difference, tree.periods[axis] - compute_min_difference(a, b, axis));
        return divide_difference(tree, axis, difference);
      });
  return lanes & ballot_lanes(max_distance <= tree.accept_threshold);
}

// The reduced distance of the exact predicate, on the caller's coordinates.
DEVICE double compute_exact_distance(const ExactPredicate& predicate, int row, int other_row) {
  double distance = 0;
#pragma unroll 1
  for (int column = 0; column < predicate.source.column_count; ++column) {
    double difference = read_coordinate(predicate.source, row, column) -
                        read_coordinate(predicate.source, other_row, column);
    if (PERIODIC) difference = wrap_difference(difference, predicate.periods[column]);
#if DIVIDED
    difference = __ddiv_rn(difference, predicate.divisors[column]);
#endif
    distance = accumulate_distance(distance, difference);
  }
  return distance;
}

// Rows of different groups or time windows are never undecided.
DEVICE bool test_exact_predicate(const ExactPredicate& predicate, int row, int other_row) {
  return compute_exact_distance(predicate, row, other_row) <= predicate.distance_threshold;
}
