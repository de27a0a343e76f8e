#include <algorithm>
#include <bit>

#include "rewrite/passes.hpp"

namespace fusewise::rewrite {
namespace {

using Tuple = std::vector<Expr>;

/// Longer axes are unrolled only where the alternative is to store a value for each pair of rows,
/// or to wait for one gather after another.
constexpr std::int64_t max_tiny_extent = 4, max_extent = 16;
/// Of the unrolled formula, which must leave room in its kernel.
constexpr int max_loads = 32, max_cost = 192, max_repeated_cost = 96;
/// Smaller ones gain too little to be worth a kernel for each extent.
constexpr std::int64_t min_size = 1024;

/// The total of `count` slices, from `first` on.
Tuple combined(Tuple x, ops::Reducer reducer, std::size_t axis, std::int64_t first,
               std::int64_t count) {
  if (count == 1) {
    for (Expr& value : x) value = view_node(value, View::range(value.shape(), axis, first, 1));
    return x;
  }
  const auto half =
      static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(count - 1)));
  Tuple halves = combined(x, reducer, axis, first, half);
  std::ranges::move(combined(x, reducer, axis, first + half, count - half),
                    std::back_inserter(halves));
  Node::Compute combine{&ops::combine_definition};
  for (std::size_t i = 0; i < halves.size(); ++i)
    combine.operand_dtypes[i] = traits(halves[i].dtype()).compute;
  for (std::size_t i = 0; i < x.size(); ++i) {
    combine.options = ops::combine_options(reducer, i);
    x[i] = compute_node(combine, x[i].dtype(), halves);
  }
  return x;
}

/// What lies between a vertex and the nearest reductions.
struct Surroundings {
  /// Of the element-wise formula beneath it.
  int cost = 0;
  /// A bit for each tensor that it reads. Some share a bit, if there are many.
  std::uint64_t loads = 0;
  /// The elements of the largest tensor that it reads.
  std::int64_t largest_load = 0;
  bool gathers = false;
  /// Whether it reads windows that overlap.
  bool has_windows = false;
  Handle reduction_below = none;
  Handle reduction_above = none;
  /// The elements of the largest node up to that reduction.
  std::int64_t largest_above = 0;
};

std::vector<Surroundings> survey(const Graph& graph, const Setting& setting = {}) {
  std::vector<Surroundings> all(static_cast<std::size_t>(graph.size()));
  int leaves = 0;
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const Node& node = graph.node(vertex);
    Surroundings& own = all[vertex];
    const auto* compute = node.as<Node::Compute>();
    const bool gathers = node.as<Node::Gather>() != nullptr;
    if (node.is_host_scalar()) continue;
    own.cost = compute != nullptr ? compute->definition->cost : 0;
    if (const auto* window = node.as<Node::Window>()) {
      own.has_windows = window->step <= (window->size - 1) * window->dilation ||
                        all[graph.inputs(vertex)[0]].has_windows;
    } else if (const auto* parameter = node.as<Node::Parameter>()) {
      own.has_windows = setting.has_windows(parameter->position);
    }
    // What lies under a window counts as a load, since it is stored unless it is slight.
    if (gathers || !(compute || node.as_view() || node.as<Node::Reshape>())) {
      own.loads = std::rotl(std::uint64_t{gathers ? 3U : 1U}, leaves += 2);
      own.gathers = gathers;
      own.largest_load = element_count(node.shape);
      if (node.as<Node::Reduce>() != nullptr) own.reduction_below = vertex;
      continue;
    }
    const std::span inputs = graph.inputs(vertex);
    for (auto input = inputs.begin(); input != inputs.end(); ++input) {
      if (std::find(inputs.begin(), input, *input) != input) continue;
      // What is costly and widely broadcast gets a kernel of its own.
      if (8 * graph.expr(*input).size() > element_count(node.shape))
        own.cost = std::min(own.cost + all[*input].cost, max_cost);
      own.gathers = own.gathers || all[*input].gathers;
      own.has_windows = own.has_windows || all[*input].has_windows;
      own.loads |= all[*input].loads;
      own.largest_load = std::max(own.largest_load, all[*input].largest_load);
      own.reduction_below = std::max(own.reduction_below, all[*input].reduction_below);
    }
  }
  for (Handle vertex = graph.size(); vertex-- > 0;) {
    const bool reduces = graph.node(vertex).as<Node::Reduce>() != nullptr;
    for (const Handle input : graph.inputs(vertex)) {
      const Handle above = reduces ? vertex : all[vertex].reduction_above;
      if (above != none) all[input].reduction_above = above;
      if (reduces) continue;
      all[input].largest_above = std::max(
          {all[input].largest_above, all[vertex].largest_above, graph.expr(vertex).size()});
    }
  }
  return all;
}

bool is_short(const Node& node) {
  return node.as<Node::Reduce>() != nullptr && node.inputs.size() == 1 &&
         node.inputs[0].size() >= min_size &&
         node.inputs[0].size() <= max_extent * element_count(node.shape);
}

bool pays_to_unroll(const Graph& graph, std::span<const Surroundings> all, Handle vertex) {
  const Node& node = graph.node(vertex);
  const Expr& x = node.inputs[0];
  // A step of a reduction over several axes is free in the kernel of the step before.
  if (!is_short(node) || node_of(x).as<Node::Reduce>() != nullptr) return false;
  const Surroundings &below = all[graph.inputs(vertex)[0]], &above = all[vertex];
  // Reductions of the same rows share a kernel already.
  for (const Handle other : {below.reduction_below, above.reduction_above}) {
    if (other != none && graph.node(other).shape == node.shape) return false;
  }
  const std::int64_t extent = x.size() / element_count(node.shape);
  if (above.largest_above >= x.size())
    return extent <= max_tiny_extent && (extent + 1) * below.cost <= max_repeated_cost;
  const bool is_all_pairs = below.largest_load <= x.size() / 8;
  return (extent <= max_tiny_extent || is_all_pairs || below.gathers) &&
         extent * std::popcount(below.loads) <= max_loads && extent * below.cost <= max_cost;
}

/// How many taps of a reduction's windows one kernel has room for.
std::int64_t room_for_taps(const Graph& graph, std::span<const Surroundings> all, Handle vertex,
                           int most_loads) {
  constexpr int max_taps = 64, max_cost_of_taps = 400;
  const Node& node = graph.node(vertex);
  const Surroundings& below = all[graph.inputs(vertex)[0]];
  // A total that goes back to its window, as in a softmax, had better keep its rows.
  const Handle above = all[vertex].reduction_above;
  const auto has_each_tap = [&](Handle root) {
    return graph.expr(root).size() >= node.inputs[0].size();
  };
  const bool goes_back = all[vertex].largest_above >= node.inputs[0].size() &&
                         ((above != none && graph.node(above).shape == node.shape) ||
                          std::ranges::any_of(graph.roots(), has_each_tap));
  if (!below.has_windows || node.inputs.size() > 1 || below.reduction_below != none || goes_back)
    return 0;
  return std::min<std::int64_t>({most_loads / std::max(std::popcount(below.loads), 1), max_taps,
                                 max_cost_of_taps / (below.cost + 1)});
}

}  // namespace

std::vector<Expr> unrolled(std::vector<Expr> tuple, ops::Reducer reducer, std::size_t axis) {
  const std::int64_t extent = tuple[0].shape()[axis];
  return combined(std::move(tuple), reducer, axis, 0, extent);
}

Graph unroll_windows(Graph graph, const Setting& setting) {
  if (!graph.has_any(kinds_of<Node::Reduce>)) return graph;
  bool has_windows = graph.has_any(kinds_of<Node::Window>);
  for (Handle vertex = 0; vertex < graph.size() && !has_windows; ++vertex) {
    const auto* parameter = graph.node(vertex).as<Node::Parameter>();
    has_windows = parameter != nullptr && setting.has_windows(parameter->position);
  }
  if (!has_windows) return graph;
  const std::vector<Surroundings> all = survey(graph, setting);
  std::vector<std::int64_t> room(all.size());
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    if (graph.node(vertex).as<Node::Reduce>())
      room[vertex] = room_for_taps(graph, all, vertex, setting.max_loads_of_taps);
  }
  return apply_rule(std::move(graph), kinds_of<Node::Reduce>,
                    [&](const Expr& expr, Handle vertex) -> std::optional<Expr> {
                      if (room[vertex] == 0) return {};
                      const Node& node = node_of(expr);
                      return one_axis_at_a_time(node.inputs, *node.as<Node::Reduce>(),
                                                room[vertex])[0];
                    });
}

Graph unroll_short_reductions(Graph graph) {
  std::vector<Surroundings> all;
  std::vector<bool> unrolls(static_cast<std::size_t>(graph.size()));
  for (Handle vertex = 0; graph.has_any(kinds_of<Node::Reduce>) && vertex < graph.size();
       ++vertex) {
    if (!is_short(graph.node(vertex))) continue;
    if (all.empty()) all = survey(graph);
    unrolls[vertex] = pays_to_unroll(graph, all, vertex);
  }
  if (all.empty()) return graph;
  return apply_rule(std::move(graph), kinds_of<Node::Reduce>,
                    [&](const Expr& expr, Handle vertex) -> std::optional<Expr> {
                      if (!unrolls[vertex]) return {};
                      const auto [reducer, axes] = *node_of(expr).as<Node::Reduce>();
                      return unrolled(node_of(expr).inputs, reducer, axis_list(axes)[0])[0];
                    });
}

}  // namespace fusewise::rewrite
