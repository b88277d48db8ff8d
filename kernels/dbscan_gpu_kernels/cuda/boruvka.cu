// The rounds of Boruvka's algorithm, as in cpu/knn/boruvka.py: each component joins along its
// minimum edge. A point keeps its minimum edge until that becomes internal.
#include "nearest_traversal.cuh"
#include "union_find.cuh"

constexpr int NO_TARGET = -1;
constexpr u64 NO_ROW_PAIR = ~0ull;

// The reduced distance of opposite unit vectors.
constexpr double MAX_SQUARED_CHORD = 4;

// What a weight depends on. Arrays are by position, or by node.
struct EdgeWeights {
  EpsConversion conversion;
  Margins margins;
  double alpha;
  const double* cores;
  Real* stored_cores;
  Real* node_min_cores;
  const int* node_min_rows;
};

// The components, named by a position, and the edges that are known to leave them.
struct Components {
  int* ids;        // by position
  int* node_ids;   // by node, or MIXED
  int* parents;    // by component
  double* weights; // by position: that of its minimum edge, or with NO_TARGET a lower bound
  int* targets;
  // By component: the bits of its minimum weight, and that edge's rows as lower << 32 | higher.
  // They stay once it has joined another.
  u64* min_weights;
  u64* min_row_pairs;
  LaneMask* queries;  // by leaf: the points that search in this round
};

// The reduced distance of a pair whose length / alpha is `weight`, to within rounding.
DEVICE double convert_weight(const EdgeWeights& edge_weights, double weight) {
  const double distance = compute_threshold(edge_weights.conversion, weight * edge_weights.alpha);
  return edge_weights.conversion.rule > SQUARE ? fmin(distance, MAX_SQUARED_CHORD) : distance;
}

KERNEL encode_cores(Span leaves, Tree tree, EdgeWeights edge_weights) {
  const int leaf = leaves.first + get_warp_index();
  if (leaf >= leaves.stop) return;
  const int position = min(get_lane_member(leaf), tree.predicate.source.count - 1);
  const Real core = convert_weight(edge_weights, edge_weights.cores[position]) *
                    edge_weights.margins.distance_scale;
  edge_weights.stored_cores[get_lane_member(leaf)] = core;
  const Real min_core = reduce_min(core);
  if (get_lane() == 0) edge_weights.node_min_cores[tree.first_leaf + leaf] = min_core;
}

// For one query, the order of tied edges is that of their targets' rows.
struct EdgeVisitor {
  const Tree& tree;
  const EdgeWeights& edge_weights;
  const Components& components;
  int position;
  int component;
  Real margin;
  // The minimum edge so far, or with NO_TARGET the maximum weight that matters.
  double best_weight;
  int best_target;
  int best_row = NO_ROW;
  // From this stored distance on, an edge can at best tie with that one.
  Real tie_distance = get_infinity();
  Real bound = -1;

  DEVICE Real get_min_weight(int node) const { return edge_weights.node_min_cores[node]; }

  DEVICE bool may_improve(int node, Real distance) const {
    return components.node_ids[node] != component &&
           (distance < tie_distance || edge_weights.node_min_rows[node] < best_row);
  }

  DEVICE bool is_eligible(int target) const {
    return components.ids[target] != component && edge_weights.stored_cores[target] <= bound;
  }

  DEVICE void update_bound() {
    bound = compute_bound(edge_weights.margins, margin, convert_weight(edge_weights, best_weight));
  }

  DEVICE bool offer_target(int target) {
    const int row = tree.rows[target];
    // An edge of a higher row must be lighter.
    const i64 max_bits = get_bits(best_weight) - (row > best_row);
    const double core = edge_weights.cores[position];
    const double max_core = fmax(core, edge_weights.cores[target]);
    if (get_bits(max_core) > max_bits) return false;
    const double distance = compute_exact_distance(tree.predicate, tree.rows[position], row);
    const double length =
        __ddiv_rn(compute_min_eps(edge_weights.conversion, distance), edge_weights.alpha);
    if (get_bits(length) > max_bits) return false;
    best_weight = fmax(max_core, length), best_target = target, best_row = row;
    tie_distance = IS_EXACT_TREE && length >= max_core ? distance : get_infinity();
    if (best_weight == core) tie_distance = 0;
    update_bound();
    return true;
  }
};

DEVICE void offer_weight(const Components& components, int position) {
  u64* min_weight = components.min_weights + components.ids[position];
  const u64 bits = get_bits(components.weights[position]);
  if (bits < *min_weight) atomicMin(min_weight, bits);
}

// Find the minimum edge of each point that may have that of its component. A point searches up to
// `reach` times the component's minimum weight; a stale value of that only costs work.
NEAREST_KERNEL search_edges(Span leaves, Tree tree, Subtrees subtrees, EdgeWeights edge_weights,
                            Components components, double reach) {
  const int leaf = leaves.first + get_warp_index();
  if (leaf >= leaves.stop) return;
  const int position = min(get_lane_member(leaf), tree.predicate.source.count - 1);
  const int component = components.ids[position];
  double weight = components.weights[position];
  const int target = components.targets[position];
  LaneMask queries = components.queries[leaf];
  if (subtrees.offset == 0) {
    const double min_weight = get_double(components.min_weights[component]);
    queries = get_point_mask(tree, leaf) & ballot_lanes(target == NO_TARGET && weight <= min_weight);
    weight = min_weight * reach;
    if (get_lane() == 0) components.queries[leaf] = queries;
  }
  if (!queries) return;

  const Real margin = compute_margin(tree, edge_weights.margins, leaf);
  EdgeVisitor visitor{tree, edge_weights, components, position, component, margin, weight, target};
  if (is_lane_set(queries)) {
    if (target != NO_TARGET) visitor.best_row = tree.rows[target];
    visitor.update_bound();
  }
  traverse_nearest(tree, subtrees, leaf, visitor);
  if (!is_lane_set(queries)) return;
  components.weights[position] = visitor.best_weight;
  components.targets[position] = visitor.best_target;
  if (visitor.best_target != NO_TARGET) offer_weight(components, position);
}

// The rows of the edge of `position` if that has its component's minimum weight.
DEVICE u64 get_lightest_row_pair(const Components& components, const int* rows, int position) {
  const int target = components.targets[position];
  const u64 bits = get_bits(components.weights[position]);
  if (target == NO_TARGET || bits != components.min_weights[components.ids[position]])
    return NO_ROW_PAIR;
  return u64(min(rows[position], rows[target])) << 32 | max(rows[position], rows[target]);
}

KERNEL select_edges(int count, Components components, const int* rows) {
  const int position = get_thread_index();
  if (position >= count) return;
  u64* min_row_pair = components.min_row_pairs + components.ids[position];
  const u64 row_pair = get_lightest_row_pair(components, rows, position);
  if (row_pair < *min_row_pair) atomicMin(min_row_pair, row_pair);
}

// Edges are totally ordered, so the only cycles are of two components with the same edge.
KERNEL join_components(int count, Components components, const int* rows, u64* join_count) {
  const int position = get_thread_index();
  bool is_joining = false;
  if (position < count) {
    const int component = components.ids[position];
    const u64 row_pair = get_lightest_row_pair(components, rows, position);
    if (row_pair != NO_ROW_PAIR && row_pair == components.min_row_pairs[component]) {
      const int other = components.ids[components.targets[position]];
      is_joining = other < component || row_pair != components.min_row_pairs[other];
      if (is_joining) components.parents[component] = other;
    }
  }
  const LaneMask joined = ballot_lanes(is_joining);
  if (joined && get_lane() == 0) atomicAdd(join_count, u64(__popc(joined)));
}

// Give each point and leaf its new component, and reset that component's minimum edge.
KERNEL rename_components(Span leaves, Tree tree, Components components) {
  const int leaf = leaves.first + get_warp_index();
  if (leaf >= leaves.stop) return;
  const int position = get_lane_member(leaf);
  const LaneMask points = get_point_mask(tree, leaf);
  int root = 0;
  if (is_lane_set(points)) {
    root = find_root<volatile int>(components.parents, components.ids[position]);
    components.ids[position] = root;
    if (root == position) {
      components.min_weights[root] = INFINITY_BITS;
      components.min_row_pairs[root] = NO_ROW_PAIR;
    }
  }
  const int common_id = find_common_value(points, root);
  if (get_lane() == 0) components.node_ids[tree.first_leaf + leaf] = common_id;
}

KERNEL find_node_components(Span nodes, Tree tree, Components components) {
  const int node = nodes.first + get_warp_index();
  if (node >= nodes.stop) return;
  const int child = get_lane_member(get_children(node));
  const Box box = get_box(tree, child);
  const int common_id =
      find_common_value(ballot_lanes(box.low[0] <= box.high[0]), components.node_ids[child]);
  if (get_lane() == 0) components.node_ids[node] = common_id;
}

// Offer the other edges to their new components.
KERNEL drop_internal_edges(int count, Components components) {
  const int position = get_thread_index();
  if (position >= count || components.targets[position] == NO_TARGET) return;
  if (components.ids[components.targets[position]] == components.ids[position])
    components.targets[position] = NO_TARGET;
  else
    offer_weight(components, position);
}
