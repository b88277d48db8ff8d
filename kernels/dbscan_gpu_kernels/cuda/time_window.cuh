// Tests of the `TimeWindow` of contract.py. They are exact, and only clear bits of the masks that
// the distance tests produce. Unless TIMED, they clear none.
#pragma once
#include "tree.cuh"

#if TIMED
// Whether `later - earlier` is at most the threshold. An unsigned difference cannot overflow.
DEVICE bool is_time_within(int later, int earlier, int threshold) {
  return later <= earlier || unsigned(later) - unsigned(earlier) <= unsigned(threshold);
}
DEVICE bool is_time_within(i64 later, i64 earlier, i64 threshold) {
  return later <= earlier || u64(later) - u64(earlier) <= u64(threshold);
}
DEVICE bool is_time_within(double later, double earlier, double threshold) {
  return later - earlier <= threshold;
}

// Whether some time from `low` to `high` is within the threshold of some time in `node`.
DEVICE bool test_min_time_difference(const TimeAxis& axis, Time low, Time high, int node) {
  return is_time_within(axis.lows[node], high, axis.threshold) &&
         is_time_within(low, axis.highs[node], axis.threshold);
}

// Those of `members` of a sibling group that may hold a time within the window of `leaf`.
DEVICE LaneMask filter_members_by_time(const Tree& tree, LaneMask members, int leaf,
                                       int sibling_group) {
  const TimeAxis& axis = tree.time_axis;
  const int node = tree.first_leaf + leaf;
  return members & ballot_lanes(test_min_time_difference(axis, axis.lows[node], axis.highs[node],
                                                         get_lane_member(sibling_group)));
}

// Those of `lanes` of `leaf` whose window may hold a time of `node`.
DEVICE LaneMask filter_points_by_time(const Tree& tree, LaneMask lanes, int leaf, int node) {
  const Time time = tree.time_axis.points[get_lane_member(leaf)];
  return lanes & ballot_lanes(test_min_time_difference(tree.time_axis, time, time, node));
}

// Those of `lanes` of `leaf` whose window holds every time of `node`.
DEVICE LaneMask find_containing_windows(const Tree& tree, LaneMask lanes, int leaf, int node) {
  const TimeAxis& axis = tree.time_axis;
  const Time time = axis.points[get_lane_member(leaf)];
  return lanes & ballot_lanes(is_time_within(axis.highs[node], time, axis.threshold) &&
                              is_time_within(time, axis.lows[node], axis.threshold));
}

// Those of `points` of the other leaf that are within the window of this lane's point.
DEVICE LaneMask filter_pairs_by_time(const Tree& tree, LaneMask points, int leaf, int other_leaf) {
  const TimeAxis& axis = tree.time_axis;
  if (is_lane_set(find_containing_windows(tree, ALL_LANES, leaf, tree.first_leaf + other_leaf)))
    return points;
  const Time time = axis.points[get_lane_member(leaf)];
  for (LaneMask remaining = points; remaining; remaining &= remaining - 1) {
    const int point = find_first_bit(remaining);
    const Time other = axis.points[other_leaf * 32 + point];
    if (!is_time_within(max(time, other), min(time, other), axis.threshold))
      points ^= make_lane_mask(point);
  }
  return points;
}
#else
DEVICE LaneMask filter_members_by_time(const Tree&, LaneMask members, int, int) { return members; }
DEVICE LaneMask filter_points_by_time(const Tree&, LaneMask lanes, int, int) { return lanes; }
DEVICE LaneMask find_containing_windows(const Tree&, LaneMask lanes, int, int) { return lanes; }
DEVICE LaneMask filter_pairs_by_time(const Tree&, LaneMask points, int, int) { return points; }
#endif
