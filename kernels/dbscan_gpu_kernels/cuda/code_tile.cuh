// Leaf against leaf on 8-bit codes, and on the caller's rows for the few pairs left undecided.
#pragma once
#include "query.cuh"

#if QUANTISED
// One pair of rows takes about as long as this many axes of a whole tile.
constexpr int AXES_PER_ROW_DISTANCE = 8;

// The points of the other leaf that are in the group of this lane's point.
DEVICE LaneMask match_groups(const Query& query, int other_leaf) {
  const int* groups = query.tree.predicate.source.groups;
  if (!groups) return ALL_LANES;
  const int own = groups[get_lane_row(query.tree, query.leaf)];
  const int other = groups[get_lane_row(query.tree, other_leaf)];
  LaneMask matches = 0;
#pragma unroll 4
  for (int point = 0; point < 32; ++point)
    matches |= LaneMask(shuffle_value(other, point) == own) << point;
  return matches;
}

// Compare this lane's point with `points` of the other leaf.
DEVICE NeighbourMasks compare_codes(const Query& query, LaneMask points, int other_leaf) {
  const Codes& codes = query.tree.codes;
  const auto half_norms = load_row_half_norms(codes, query.leaf);
  const LaneMask clamped =
      is_lane_set(codes.clamped[query.leaf]) ? ALL_LANES : codes.clamped[other_leaf];
  Scores scores[1][1];
  compute_scores(codes, {query.leaf}, {other_leaf}, scores);
  if (!is_filtered(query.tree) && !has_candidate(codes, scores[0][0], half_norms)) return {};

  unsigned accepted = 0, candidates = 0;
#pragma unroll
  for (int pair = 0; pair < 32; ++pair) {
    const int distance = half_norms.values[pair / 8] - scores[0][0].values[pair / 8][pair % 8];
    if (distance <= codes.accept_threshold) accepted |= make_lane_mask(pair);
    if (distance <= codes.reject_threshold) candidates |= make_lane_mask(pair);
  }
  const NeighbourMasks masks{gather_bytes(accepted) & ~clamped, gather_bytes(candidates)};
  return select_time_window(query, other_leaf,
                            masks.select_points(points & match_groups(query, other_leaf)));
}

// A float64 tree must leave no pair undecided, so it always compares the whole tile.
DEVICE bool is_row_distance_cheaper(const Tree& tree, NeighbourMasks masks) {
  if (sizeof(Real) == sizeof(double)) return false;
  return reduce_sum(__popc(masks.possible ^ masks.accepted)) * AXES_PER_ROW_DISTANCE <=
         tree.axis_count;
}

// The lanes divide the columns, so both rows are read in whole cache lines.
template <class T>
DEVICE T compute_row_distance(const Rows& source, const T* values, int row, int other_row) {
  const T scale = source.lengths ? T(1 / source.lengths[row]) : T(1);
  const T other_scale = source.lengths ? T(1 / source.lengths[other_row]) : T(1);
  const T *own = values + i64(row) * source.column_count,
          *other = values + i64(other_row) * source.column_count;
  T sum = 0;
#pragma unroll 4
  for (int column = get_lane(); column < source.column_count; column += 32) {
    sum = add_square(sum, own[column] * scale - other[column] * other_scale);
  }
  return reduce_sum(sum);
}

DEVICE NeighbourMasks resolve_by_row_distance(const Query& query, int other_leaf,
                                              NeighbourMasks masks) {
  const Tree& tree = query.tree;
  const Rows& source = tree.predicate.source;
  const int own_row = get_lane_row(tree, query.leaf),
            other_leaf_row = get_lane_row(tree, other_leaf);
  LaneMask undecided = masks.possible ^ masks.accepted;
  while (const LaneMask waiting = ballot_lanes(undecided)) {
    const int own = find_first_bit(waiting), other = shuffle_value(find_first_bit(undecided), own);
    const int row = shuffle_value(own_row, own), other_row = shuffle_value(other_leaf_row, other);
    const double distance =
        source.float64_values ? compute_row_distance(source, source.float64_values, row, other_row)
                              : compute_row_distance(source, source.float32_values, row, other_row);
    const LaneMask pair = get_lane() == own ? make_lane_mask(other) : 0;
    undecided ^= pair;
    if (distance <= tree.codes.row_thresholds[0]) masks.accepted |= pair;
    if (distance > tree.codes.row_thresholds[1]) masks.possible ^= pair;
  }
  return masks;
}
#endif
