// Unite neighbouring core points: within each leaf, then across one tree level for each launch.
#include "union_find.cuh"
#include "traversal.cuh"

// A pair of leaves is linked by the one of higher rank: by size class, then by position. Many small
// leaves therefore never each search the large ones around them.
DEVICE unsigned compute_leaf_rank(const Query& query) {
  Real side = 0;
  for (int axis = 0; axis < get_axis_count(query.tree); ++axis) {
    side = fmax(side, query.box.high[axis] - query.box.low[axis]);
  }
  const Real radius =
      NORM == EUCLIDEAN ? sqrt(query.tree.reject_threshold) : query.tree.reject_threshold;
  // The upper seven bits of the exponent: a class for each factor of four, 63 at the radius.
  // Classes from 32 up, limited by the clamp, fit in the 6 bits above a leaf index's 26.
  const int size_class = __float_as_uint(fmin(side / radius, Real(1e9))) >> 24 & 0x7f;
  return unsigned(max(size_class - 32, 0)) << 26 | query.leaf;
}

// The lowest lane of this lane's component, given its neighbours among the leaf's own points.
DEVICE int find_min_connected_lane(LaneMask neighbours) {
  int minimum = get_lane();
  for (LaneMask remaining = ballot_lanes(neighbours & ~make_lane_mask(get_lane())); remaining;) {
    LaneMask component = make_lane_mask(find_first_bit(remaining));
    for (LaneMask before = 0; before != component;) {
      before = component;
      component |= ballot_lanes(neighbours & before);
    }
    if (is_lane_set(component)) minimum = find_first_bit(component);
    remaining &= ~component;
  }
  return minimum;
}

SEARCH_KERNEL link_within_leaves(Span leaves, Tree tree, Forest forest, unsigned* ranks,
                                 const bool* is_core) {
  const int leaf = leaves.first + get_warp_index();
  if (leaf >= leaves.stop) return;
  const LaneMask cores =
      ballot_lanes(is_lane_set(get_point_mask(tree, leaf)) && is_core[get_lane_member(leaf)]);
  if (get_lane() == 0) forest.cores[leaf] = cores;
  if (!cores) return;

  Query query(tree, leaf);
  int root = leaf * 32;
  if (find_containing_windows(tree, ALL_LANES, leaf, query.get_node()) == ALL_LANES &&
      test_box_max_distance(tree, ALL_LANES, query.box, query.box))
    root += find_first_bit(cores);
  else root += find_min_connected_lane(find_leaf_neighbours(query, cores, leaf, cores, 32));
  if (is_lane_set(cores)) forest.parents[get_lane_member(leaf)] = root;
  const int common_root = find_common_value(cores, root);
  if (get_lane()) return;
  forest.common_roots[query.get_node()] = common_root;
  ranks[query.get_node()] = compute_leaf_rank(query);
}

struct LinkVisitor {
  const Forest& forest;
  const unsigned* min_ranks;
  unsigned rank;
  LaneMask active;  // the leaf's cores
  int root;         // of this lane's point, when last looked up

  // Uncached reads are made only where cached reads find two different sets.
  DEVICE LaneMask filter_nodes(int sibling_group, LaneMask nodes) const {
    const int own = find_common_value(active, root), node = get_lane_member(sibling_group);
    bool is_needed = is_lane_set(nodes) && min_ranks[node] < rank;
    if (is_needed && own != MIXED && forest.common_roots[node] != MIXED) {
      const int other_root = find_root_cached(forest, forest.common_roots[node]);
      is_needed = other_root != own && find_root_fresh(forest, other_root) != own;
    }
    return ballot_lanes(is_needed);
  }

  DEVICE LaneMask filter_query_points(int node, LaneMask query_mask) {
    if (forest.common_roots[node] == MIXED) return query_mask;
    const int other_root = find_root_cached(forest, forest.common_roots[node]);
    if (!(query_mask & ballot_lanes(root != other_root))) return 0;
    refresh_roots();
    return query_mask & ballot_lanes(root != find_root_fresh(forest, other_root));
  }

  DEVICE bool can_process_contained_node(int node) const {
    return forest.common_roots[node] != MIXED;
  }
  DEVICE LaneMask get_candidate_mask(int leaf) const { return forest.cores[leaf]; }

  DEVICE int get_required_count(int leaf) const {
    return can_process_contained_node(forest.first_leaf + leaf) ? 1 : 32;
  }

  // The forest holds all that has been found.
  DEVICE void save_state(VisitorState&) const {}
  DEVICE void restore_state(const VisitorState&) {}

  DEVICE void process_contained_node(int node, LaneMask query_mask) {
    unite_lanes(is_lane_set(query_mask), find_root_cached(forest, forest.common_roots[node]));
  }

  // One union for each target set that a lane is adjacent to, not one for each neighbour.
  DEVICE void process_tile(int leaf, LaneMask neighbours) {
    const int target_root =
        is_lane_set(forest.cores[leaf]) ? find_lane_root(forest, leaf) : NO_CORES;
    const LaneMask target_set = match_lanes(target_root);
    do {
      const int other = neighbours ? find_first_bit(neighbours) : 0;
      unite_lanes(neighbours, shuffle_value(target_root, other));
      neighbours &= ~shuffle_value(target_set, other);
    } while (vote_any(neighbours));
  }

  // Of the lanes that would unite the same two sets, only the first does.
  DEVICE void unite_lanes(bool is_needed, int other) {
    const LaneMask uniting = ballot_lanes(is_needed && other != root);
    if (!uniting) return;
    const LaneMask same_pair = uniting & match_lanes(u64(unsigned(root)) << 32 | unsigned(other));
    if (find_first_bit(same_pair) == get_lane()) unite_sets(forest, root, other);
    __syncwarp();
    refresh_roots();
  }

  DEVICE void refresh_roots() {
    if (is_lane_set(active)) root = find_root_fresh(forest, root);
  }
};

// Link each leaf to the leaves under the siblings of its ancestor `level` levels up. All pairs
// inside those siblings are already linked, so in a dense region each sibling takes one union.
SEARCH_KERNEL link_across_leaves(Span leaves, Tree tree, TimeSlice slice, Forest forest,
                                 const unsigned* min_ranks, int level) {
  const int leaf = leaves.first + get_warp_index();
  if (leaf >= leaves.stop || is_skipped(slice, leaf)) return;
  const LaneMask cores = forest.cores[leaf];
  if (!cores) return;
  const int node = tree.first_leaf + leaf;
  int ancestor = node;
  for (int up = 0; up < level; ++up) ancestor = get_parent(ancestor);
  const TraversalState siblings = find_nearby_siblings(tree, leaf, get_box(tree, node), ancestor);
  if (!siblings.pending) return;

  Query query(tree, leaf);
  const int root = is_lane_set(cores) ? find_lane_root(forest, leaf) : NO_CORES;
  LinkVisitor visitor{forest, min_ranks, min_ranks[node], cores, root};
  traverse_from(siblings, false, query, visitor, slice);
}
