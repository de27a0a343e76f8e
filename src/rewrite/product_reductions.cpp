#include <bit>

#include "kernel/product.hpp"
#include "ops/exp_parts.hpp"
#include "rewrite/passes.hpp"

namespace fusewise::rewrite {
namespace {

using ops::Reducer;

/// A smaller result stays in the cache, and fewer rows need tiles that are narrower than a run.
constexpr std::int64_t min_size = 1 << 15, min_rows = 64;

std::size_t axis_of(const Node& reduction) {
  return axis_list(reduction.as<Node::Reduce>()->axes)[0];
}

bool reduces_lines_of(const Node& reduction, const Shape& product) {
  const std::int64_t extent = reduction.inputs[0].shape()[axis_of(reduction)];
  const DType dtype = traits(reduction.dtype).compute;
  return (extent == product.back() || extent == product[product.size() - 2]) &&
         element_count(product) >= std::max(min_size, min_rows * extent) && !is_complex(dtype) &&
         bit_width(dtype) >= 32 && (reduction.inputs.size() == 1 || extent > kernel::run_length);
}

struct Beneath {
  /// The product whose epilogue it could be.
  Handle epilogue_of = none;
  /// The products that it depends on in any other way, by their `bit_of`.
  std::uint64_t follows = 0;
};

/// For each vertex, whether it is a reduction of a product that nothing but such reductions reads.
std::vector<bool> find_reductions(const Graph& graph) {
  std::vector<Beneath> all(static_cast<std::size_t>(graph.size()));
  std::vector<bool> is_stored(all.size());
  std::vector<std::uint64_t> bit_of(all.size());
  int products = 0;
  std::vector<std::pair<Handle, Handle>> candidates;
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const Node& node = graph.node(vertex);
    std::span<const Handle> inputs = graph.inputs(vertex);
    // The greatest element is needed only after the runs are summed.
    if (node.applies(ops::relative_power_definition)) inputs = inputs.first(2);
    Beneath& own = all[vertex];
    for (const Handle input : inputs) {
      own.epilogue_of = std::max(own.epilogue_of, all[input].epilogue_of);
      own.follows |= all[input].follows;
    }
    const Handle product = own.epilogue_of;
    const bool continues = product != none && (own.follows & bit_of[product]) == 0;
    const bool is_step = continues && graph.expr(vertex).size() == graph.expr(product).size() &&
                         (node.as<Node::Compute>() || node.as<Node::Reshape>() || node.as_view());
    const bool is_candidate =
        continues && node.as<Node::Reduce>() && reduces_lines_of(node, graph.node(product).shape);
    if (is_candidate) candidates.emplace_back(vertex, product);
    for (const Handle input : inputs) {
      const Handle read = all[input].epilogue_of;
      if (read != none && (read != product || !(is_step || is_candidate))) is_stored[read] = true;
    }
    if (is_step) continue;
    own = {none, own.follows | (product != none ? bit_of[product] : 0)};
    if (node.as<Node::Matmul>() == nullptr) continue;
    // Nothing beneath a product can depend on it, even if another there has its bit.
    bit_of[vertex] = std::rotl(std::uint64_t{1}, products++);
    own = {vertex, own.follows & ~bit_of[vertex]};
  }
  for (const Handle root : graph.roots()) {
    if (all[root].epilogue_of != none) is_stored[all[root].epilogue_of] = true;
  }
  std::vector<bool> found(all.size());
  for (const auto& [reduction, product] : candidates) found[reduction] = !is_stored[product];
  return found;
}

std::vector<Expr> reduce_runs(Reducer reducer, std::vector<Expr> tuple, std::size_t axis) {
  Shape shape = tuple[0].shape();
  for (Expr& value : tuple) value = view_node(value, View::broadcast(value.shape(), shape));
  shape[axis] = ceil_divide(shape[axis], kernel::run_length);
  const Expr runs =
      make_node(Node::ReduceRuns{reducer, axis}, tuple[0].dtype(), shape, std::vector(tuple));
  if (tuple.size() == 1) return {runs};
  for (std::size_t i = 0; i < tuple.size(); ++i)
    tuple[i] = make_node(Node::Result{i}, tuple[i].dtype(), shape, {runs});
  return tuple;
}

Expr apply_again(const Node& node, std::vector<Expr> operands) {
  return compute_node(*node.as<Node::Compute>(), node.dtype, std::move(operands));
}

/// The tuples that are left to reduce once the runs are.
std::vector<Expr> after_runs(const Node& reduction) {
  const Node& input = node_of(reduction.inputs[0]);
  const std::size_t axis = axis_of(reduction);
  if (input.applies(ops::relative_power_definition)) {
    const std::vector parts =
        reduce_runs(Reducer::sum_of_powers, {input.inputs[0], input.inputs[1]}, axis);
    return {apply_again(input, {parts[0], parts[1], input.inputs[2]})};
  }
  // Comparing values takes less than half the instructions that comparing ranks does.
  if (input.applies(ops::rank_definition) && input.inputs[1].size() == input.shape[axis] &&
      bit_width(traits(input.inputs[0].dtype()).compute) == 32) {
    const bool is_least = input.as<Node::Compute>()->options == ops::least_first;
    return {
        apply_again(input, reduce_runs(is_least ? Reducer::first_min : Reducer::first_max,
                                       {input.inputs[0], astype(input.inputs[1], int32)}, axis))};
  }
  return reduce_runs(reduction.as<Node::Reduce>()->reducer, reduction.inputs, axis);
}

}  // namespace

std::optional<Graph> reduce_in_epilogues(const Graph& graph) {
  if (!graph.has_any(kinds_of<Node::Matmul>) || !graph.has_any(kinds_of<Node::Reduce>)) return {};
  const std::vector<bool> is_found = find_reductions(graph);
  if (std::ranges::count(is_found, true) == 0) return {};
  return apply_rule(copy_of(graph), kinds_of<Node::Reduce>,
                    [&](const Expr& expr, Handle vertex) -> std::optional<Expr> {
                      if (!is_found[vertex]) return {};
                      const Node& node = node_of(expr);
                      std::vector<Expr> rest = after_runs(node);
                      if (rest[0].shape() == node.shape) return promote_to(rest[0], node.dtype);
                      return with_inputs(node, std::move(rest));
                    });
}

}  // namespace fusewise::rewrite
