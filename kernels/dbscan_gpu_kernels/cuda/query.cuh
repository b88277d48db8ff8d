// The query leaf of a warp, and the recheck of pairs that the stored coordinates leave undecided.
#pragma once
#include "distance.cuh"
#include "time_window.cuh"

// Rechecks are charged to the tree's budget in batches.
constexpr int PAIRS_PER_BATCH = 64;
// A lane with this many rechecks would delay the whole launch, so it exhausts the budget.
constexpr int MAX_RECHECKS = 4096;

// A point in each lane.
struct Query {
  const Tree& tree;
  int leaf;
  Box box;
  Vector point;
  int recheck_count = 0;
  // These are the same in every lane.
  int steps = 0;  // taken in this launch
  bool is_abandoned;

  DEVICE Query(const Tree& tree, int leaf)
      : tree(tree),
        leaf(leaf),
        box(get_box(tree, get_node())),
        point(get_lane_point(tree, leaf)),
        is_abandoned(sizeof(Real) == sizeof(float) &&
                     vote_any(*tree.predicate.recheck_batches > tree.predicate.recheck_budget)) {}
  DEVICE int get_node() const { return tree.first_leaf + leaf; }
};

// The points of the other leaf that are, and that may be, neighbours of this lane's point.
struct NeighbourMasks {
  LaneMask accepted = 0;
  LaneMask possible = 0;

  DEVICE NeighbourMasks select_points(LaneMask points) const {
    return {accepted & possible & points, possible & points};
  }

  // With `required_count` neighbours accepted, the undecided pairs need no answer.
  DEVICE NeighbourMasks drop_undecided_beyond(int required_count) const {
    return {accepted, __popc(accepted) >= required_count ? accepted : possible};
  }
};

DEVICE NeighbourMasks select_time_window(const Query& query, int other_leaf, NeighbourMasks masks) {
  if (!TIMED) return masks;
  return masks.select_points(
      filter_pairs_by_time(query.tree, masks.possible, query.leaf, other_leaf));
}

// Four neighbouring lanes each hold a byte for each of their four points. Gather this lane's.
DEVICE LaneMask gather_bytes(unsigned bytes) {
  LaneMask gathered = 0;
#pragma unroll
  for (int part = 0; part < 4; ++part) {
    gathered |= (shuffle_value(bytes, (get_lane() & ~3) + part) >> 8 * (get_lane() & 3) & 0xff)
                << 8 * part;
  }
  return gathered;
}

DEVICE bool charge_recheck_budget(const ExactPredicate& predicate, u64 charge) {
  return atomicAdd(predicate.recheck_batches, charge) + charge > predicate.recheck_budget;
}

// Return this lane's neighbours. Abandons the traversal if the recheck budget is exceeded.
DEVICE LaneMask resolve_undecided_pairs(Query& query, int other_leaf, NeighbourMasks masks) {
  const ExactPredicate& predicate = query.tree.predicate;
  LaneMask neighbours = masks.accepted, undecided = masks.possible & ~masks.accepted;
  if (sizeof(Real) == sizeof(double) || !vote_any(undecided)) return neighbours;
  const int* rows = query.tree.rows;
  bool is_budget_exceeded = false;
  for (; undecided; undecided &= undecided - 1) {
    const int other = find_first_bit(undecided);
    if (test_exact_predicate(predicate, rows[get_lane_member(query.leaf)],
                             rows[other_leaf * 32 + other])) {
      neighbours |= make_lane_mask(other);
    }
    if (++query.recheck_count % PAIRS_PER_BATCH) continue;
    const u64 charge = query.recheck_count < MAX_RECHECKS ? 1 : predicate.recheck_budget;
    is_budget_exceeded |= charge_recheck_budget(predicate, charge);
  }
  query.is_abandoned |= vote_any(is_budget_exceeded);
  return neighbours;
}
