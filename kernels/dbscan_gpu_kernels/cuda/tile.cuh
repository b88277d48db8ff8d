// Leaf against leaf: each lane gets a mask of its point's neighbours in the other leaf.
#pragma once
#include "code_tile.cuh"
#include "query.cuh"

// Without a bound, the compiler spills registers to fit more blocks on a multiprocessor.
constexpr int RESIDENT_BLOCKS =
    sizeof(Real) == sizeof(float) ? (AXES ? 6 - TIMED : 4) : (AXES ? 3 : 2);
#define SEARCH_KERNEL extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, RESIDENT_BLOCKS)

// Each lane holds one target point, and the query points are broadcast one at a time. The cost
// follows the number of query points that are still active, which is usually small.
DEVICE NeighbourMasks compare_by_point(const Query& query, LaneMask query_mask, const Vector& other,
                                       LaneMask target_mask) {
  const Tree& tree = query.tree;
  NeighbourMasks masks;
  while (query_mask) {
    const int source = find_last_bit(query_mask);
    query_mask ^= make_lane_mask(source);
    const Real distance = compute_reduced_distance(
        tree.reject_threshold, target_mask, get_axis_count(tree), [&](int axis) {
          return compute_difference(tree, axis, query.point.get_from_lane(source, axis),
                                    other[axis]);
        });
    const LaneMask accepted = ballot_lanes(distance <= tree.accept_threshold);
    const LaneMask possible = ballot_lanes(distance <= tree.reject_threshold);
    if (get_lane() == source) masks.accepted = accepted, masks.possible = possible;
  }
  return masks;
}

// With fewer active query points, a leaf compares them one at a time.
constexpr int MIN_BLOCKED_POINTS = AXES ? 12 : 8;

#if AXES
// Append a bit that is set if `value` is negative. One instruction, where a comparison takes two.
DEVICE unsigned append_sign(unsigned bits, float value) {
  return __funnelshift_l(__float_as_uint(value), bits, 1);
}
DEVICE unsigned append_sign(unsigned bits, double value) {
  return __funnelshift_l(__double_as_longlong(value) >> 32, bits, 1);
}

// Each lane compares its point with all target points, which every lane loads from one address.
DEVICE NeighbourMasks compare_by_block(const Query& query, int other_leaf) {
  const Tree& tree = query.tree;
  const Real* target_values = tree.points + get_offset(tree, other_leaf * 32);
  LaneMask unaccepted = 0, rejected = 0;
#pragma unroll 2
  for (int first = 28; first >= 0; first -= 4) {
    Real distances[4] = {};
#pragma unroll
    for (int axis = 0; axis < AXES; ++axis) {
      const auto targets = load_packed<4>(target_values + axis * 32 + first);
#pragma unroll
      for (int point = 0; point < 4; ++point) {
        const Real difference =
            compute_difference(tree, axis, query.point[axis], targets.values[point]);
        distances[point] = accumulate_distance(distances[point], difference);
      }
    }
#pragma unroll
    for (int point = 3; point >= 0; --point) {
      unaccepted = append_sign(unaccepted, tree.accept_threshold - distances[point]);
      rejected = append_sign(rejected, tree.reject_threshold - distances[point]);
    }
  }
  return {~unaccepted, ~rejected};
}
#else
// Lets the other leaf, and both leaves in later phases, skip this tile. A stale read only repeats
// it.
DEVICE void mark_separated(const Tree& tree, int a, int b) {
  if (QUANTISED || !tree.separated_masks || get_lane() > 1) return;
  const int leaf = get_lane() ? a : b, node = tree.first_leaf + (get_lane() ? b : a);
  atomicOr(get_separated_mask(tree, leaf, get_sibling_group(node)), make_lane_mask(node & 31));
}

// Each lane keeps 4 x 8 distances in registers, as in a matrix product, so an axis takes three
// vector loads for 64 arithmetic instructions.
DEVICE NeighbourMasks compare_by_block(const Query& query, int other_leaf) {
  const Tree& tree = query.tree;
  const int first_query = get_first_tile_row(), first_target = get_first_tile_column();
  const Real* query_values = tree.points + get_offset(tree, query.leaf * 32 + first_query);
  const Real* target_values = tree.points + get_offset(tree, other_leaf * 32 + first_target);

  Real distances[32] = {};
  for (int axis = 0; axis < tree.axis_count;) {
    const int stop = min(axis + AXES_PER_CHECK, tree.axis_count);
#pragma unroll(sizeof(double) / sizeof(Real))  // two axes of float64 would spill
    for (; axis < stop; ++axis) {
      const auto a = load_packed<4>(query_values + axis * 32);
      const auto b = load_packed<8>(target_values + axis * 32);
#pragma unroll
      for (int pair = 0; pair < 32; ++pair) {
        const Real difference =
            compute_difference(tree, axis, a.values[pair / 8], b.values[pair % 8]);
        distances[pair] = accumulate_distance(distances[pair], difference);
      }
    }
    Real min_distance = distances[0];
#pragma unroll
    for (int pair = 1; pair < 32; ++pair) min_distance = fmin(min_distance, distances[pair]);
    if (vote_any(min_distance <= tree.reject_threshold)) continue;
    mark_separated(tree, query.leaf, other_leaf);
    return {};
  }

  unsigned accepted = 0, possible = 0;
#pragma unroll
  for (int pair = 0; pair < 32; ++pair) {
    if (distances[pair] <= tree.accept_threshold) accepted |= make_lane_mask(pair);
    if (distances[pair] <= tree.reject_threshold) possible |= make_lane_mask(pair);
  }
  return {gather_bytes(accepted), gather_bytes(possible)};
}
#endif

// Compare the stored coordinates of `query_mask` with those of `target_mask`.
DEVICE NeighbourMasks compare_tile(const Query& query, LaneMask query_mask, int other_leaf,
                                   LaneMask target_mask) {
  const Vector other = get_lane_point(query.tree, other_leaf);
  target_mask = test_box_min_distance(query.tree, target_mask, get_box(other), query.box,
                                      count_leaf_box_axes(query.tree));
  if (!target_mask) return {};
  const NeighbourMasks masks = __popc(query_mask) >= MIN_BLOCKED_POINTS
                                   ? compare_by_block(query, other_leaf)
                                   : compare_by_point(query, query_mask, other, target_mask);
  return select_time_window(query, other_leaf,
                            masks.select_points(is_lane_set(query_mask) ? target_mask : 0));
}

// For each lane of `query_mask`, its neighbours among `target_mask` in the other leaf. Empty in
// other lanes. Those beyond the first `required_count` may be left out.
DEVICE LaneMask find_leaf_neighbours(Query& query, LaneMask query_mask, int other_leaf,
                                     LaneMask target_mask, int required_count) {
#if QUANTISED
  NeighbourMasks masks = compare_codes(query, is_lane_set(query_mask) ? target_mask : 0, other_leaf)
                             .drop_undecided_beyond(required_count);
  if (const LaneMask undecided = ballot_lanes(masks.possible != masks.accepted)) {
    if (is_row_distance_cheaper(query.tree, masks)) {
      masks = resolve_by_row_distance(query, other_leaf, masks);
    } else {
      const NeighbourMasks computed = compare_tile(query, undecided, other_leaf, target_mask);
      if (is_lane_set(undecided)) masks = computed;
    }
  }
#else
  const NeighbourMasks masks = compare_tile(query, query_mask, other_leaf, target_mask);
#endif
  return resolve_undecided_pairs(query, other_leaf, masks.drop_undecided_beyond(required_count));
}
