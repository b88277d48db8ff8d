// The traversal that every phase uses. A warp searches for one query leaf, from that leaf's
// siblings up to the root, and all its lanes take the same path.
//
// Clusters are updated during traversal, with no neighbour lists, as in Prokopenko, Lebrun-Grandie
// and Arndt, "Fast tree-based algorithms for DBSCAN for low-dimensional data on GPUs", ICPP 2023.
//
// A visitor has these members, which all lanes call together:
//   active                                      the query points that are still searching
//   filter_nodes(sibling_group, nodes)          the nodes that could change the result
//   filter_query_points(node, query_mask)       the query points whose result the node could change
//   can_process_contained_node(node)
//   process_contained_node(node, query_mask)    these are neighbours of every point in the node
//   get_candidate_mask(leaf)                    the points of a leaf that count
//   get_required_count(leaf)                    how many neighbours among them this lane needs
//   process_tile(leaf, neighbours)              this lane's neighbours among them
//   save_state(state), restore_state(state)     between launches
#pragma once
#include "time_slice.cuh"
#include "tile.cuh"

// The members of a sibling group that may hold neighbours of a leaf with this box.
DEVICE LaneMask find_nearby_members(const Tree& tree, int leaf, const Box& box, int sibling_group) {
  LaneMask members = filter_members_by_time(tree, ALL_LANES, leaf, sibling_group);
  if (!AXES && tree.separated_masks && sibling_group >= get_sibling_group(tree.first_leaf)) {
    // Other warps add to the entry, so one lane's reading must serve for all.
    members &= ~shuffle_value(*get_separated_mask(tree, leaf, sibling_group), 0);
    if (!members || is_filtered(tree)) return members;
  } else if (is_filtered(tree)) {
    // Visit the members that exist, except parents of leaves that are all separated from this one.
    const int node = get_lane_member(sibling_group), children = get_children(node);
    const Box member = get_box(tree, node);
    const bool exists = member.low[0] <= member.high[0];
    return members &
           ballot_lanes(exists && (children < get_sibling_group(tree.first_leaf) ||
                                   *get_separated_mask(tree, leaf, children) != ALL_LANES));
  }
  return test_box_min_distance(tree, members, box, get_box(tree, get_lane_member(sibling_group)),
                               get_axis_count(tree));
}

// The siblings that come next along the curve are likely the nearest.
DEVICE int select_next_member(LaneMask pending, int own_member) {
  const LaneMask ahead = pending & ALL_LANES << own_member;
  return ahead ? find_first_bit(ahead) : find_last_bit(pending);
}

// Continue from `state`, under its ancestor's sibling group. False if the time slice ends first.
template <class Visitor> DEVICE bool traverse_subtrees(Query& query, Visitor& visitor,
                                                       const TimeSlice& slice,
                                                       TraversalState& state) {
  const Tree& tree = query.tree;
  auto& [ancestor, pending, sibling_group, depth, searching, saved_pending, saved_searching] =
      state;
  // Whether the visitor's state has changed since `pending` was filtered.
  bool needs_refilter = true;

  while (visitor.active && !query.is_abandoned) {
    searching &= visitor.active;
    if (needs_refilter && pending) pending = visitor.filter_nodes(sibling_group, pending);
    needs_refilter = false;
    if (!pending || !searching) {
      if (!depth--) break;
      sibling_group = get_sibling_group(get_parent(sibling_group * 32));
      pending = shuffle_value(saved_pending, depth);
      searching = shuffle_value(saved_searching, depth);
      needs_refilter = true;
      continue;
    }
    if (count_step(slice, query.steps)) return false;
    const int member = select_next_member(pending, ancestor & 31),
              node = sibling_group * 32 + member;
    const int leaf = node - tree.first_leaf;
    pending ^= make_lane_mask(member);

    // Test the points, not their box: inside a shell, the box is near nodes that no point is near.
    const Box box = get_box(tree, node), point = get_box(query.point);
    const int axes = leaf < 0 ? get_axis_count(tree) : count_leaf_box_axes(tree);
    LaneMask query_mask = filter_points_by_time(tree, searching, query.leaf, node);
    if (!is_filtered(tree)) query_mask = test_box_min_distance(tree, query_mask, point, box, axes);
    if (!query_mask) continue;
    query_mask = visitor.filter_query_points(node, query_mask);
    if (query_mask && !is_filtered(tree) && visitor.can_process_contained_node(node)) {
      const LaneMask in_window = find_containing_windows(tree, query_mask, query.leaf, node);
      if (const LaneMask inside = test_box_max_distance(tree, in_window, point, box)) {
        visitor.process_contained_node(node, inside);
        query_mask &= ~inside;
        if (query_mask) query_mask = visitor.filter_query_points(node, query_mask);
      }
    }

    if (!query_mask) {
      needs_refilter = true;
    } else if (leaf >= 0) {
      const LaneMask neighbours =
          find_leaf_neighbours(query, query_mask, leaf, visitor.get_candidate_mask(leaf),
                               visitor.get_required_count(leaf));
      needs_refilter = vote_any(neighbours);
      if (needs_refilter) visitor.process_tile(leaf, neighbours);
    } else {
      if (get_lane() == depth) saved_pending = pending, saved_searching = searching;
      ++depth;
      sibling_group = get_children(node);
      pending = find_nearby_members(tree, query.leaf, query.box, sibling_group);
      searching = query_mask;
      needs_refilter = true;
    }
  }
  return true;
}

DEVICE TraversalState find_nearby_siblings(const Tree& tree, int leaf, const Box& box,
                                           int ancestor) {
  return {ancestor, find_nearby_members(tree, leaf, box, get_sibling_group(ancestor)) &
                        ~make_lane_mask(ancestor & 31)};
}

// Search from `state` or the leaf's checkpoint, and then each higher level if `is_ascending`.
// Returns whether the traversal has ended.
template <class Visitor> DEVICE bool traverse_from(TraversalState state, bool is_ascending,
                                                   Query& query, Visitor& visitor,
                                                   const TimeSlice& slice) {
  resume_traversal(slice, query.leaf, state, visitor);
  while (traverse_subtrees(query, visitor, slice, state)) {
    const int ancestor = get_parent(state.ancestor);
    if (!is_ascending || ancestor < 0 || !visitor.active) {
      finish_traversal(slice, query.leaf);
      return true;
    }
    state = find_nearby_siblings(query.tree, query.leaf, query.box, ancestor);
  }
  pause_traversal(slice, query.leaf, state, visitor);
  return false;
}

// Search the whole tree, starting with the query's own leaf.
template <class Visitor>
DEVICE bool traverse_tree(Query& query, Visitor& visitor, const TimeSlice& slice) {
  const LaneMask nearby =
      find_nearby_members(query.tree, query.leaf, query.box, get_sibling_group(query.get_node()));
  return traverse_from({query.get_node(), nearby}, true, query, visitor, slice);
}
