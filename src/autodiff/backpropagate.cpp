#include "autodiff/backpropagate.hpp"

#include <fusewise/fills.hpp>
#include <fusewise/operations.hpp>
#include <unordered_map>

#include "api/aliasing.hpp"
#include "autodiff/accumulator.hpp"
#include "autodiff/rules.hpp"
#include "core/fail.hpp"
#include "rewrite/passes.hpp"

namespace fusewise::autodiff {
namespace {

/// No trace has this number, so a placeholder cannot be evaluated.
constexpr std::uint64_t placeholder_trace = ~std::uint64_t{1};

/// They are leaves, or have integers for results.
template <class T>
concept EndsGradients = OneOf<T, Node::TensorInput, Scalar, Node::Parameter, Node::Index,
                              Node::Sort, Node::Result, Node::LastWriter>;
/// Only the passes make these, and gradients come before them.
template <class T>
concept IsLowered = OneOf<T, Node::Scatter, Node::PartialSums, Node::ReduceRuns>;

void take_step(const Node::Kind& kind, Backward& step, const Beneath& beneath) {
  std::visit(Overloaded{
                 [](const EndsGradients auto&) {},
                 [&](const IsLowered auto&) {
                   fail<Error>("grad: '{}' has no gradient.", name_of(step.node()));
                 },
                 [&](const Node::Composite& its) { its.definition->differentiate(step); },
                 [&](const Node::Barrier&) { step.pass(0, step.cotangent()); },
                 // `find_cotangents` takes these steps itself.
                 [](const OneOf<Node::AffineView, Node::AttentionLse> auto&) {},
                 [&](const Node::Attention& its) { differentiate(step, its, beneath); },
                 // Each of its gradients takes a step in its place.
                 [](const Node::AttentionBackward&) {},
                 [&](const auto& its) { differentiate(step, its); },
             },
             kind);
}

/// For the step of one of attention's gradients: its backward pass, but with the gradient's shape.
Expr with_inputs_of_pass(const Expr& gradient) {
  const Node& pass = node_of(node_of(gradient).inputs[0]);
  return make_node(pass.kind, pass.dtype, gradient.shape(), std::vector(pass.inputs), pass.flags());
}

bool is_inexact(const Node& node) { return kind_of(node.dtype) >= Kind::floating; }

}  // namespace

std::vector<std::optional<Cotangent>> find_cotangents(std::span<const Expr> outputs,
                                                      std::span<const Expr> inputs,
                                                      std::span<const Cotangent> cotangents) {
  const Graph graph = graph_of({outputs});
  std::unordered_map<const Node*, std::optional<Cotangent>> found;
  for (const Expr& input : inputs) found[&node_of(input)];

  std::vector<bool> varies;
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const bool follows =
        std::ranges::any_of(graph.inputs(vertex), [&](Handle input) { return varies[input]; });
    varies.push_back(is_inexact(graph.node(vertex)) &&
                     (follows || found.contains(&graph.node(vertex))));
  }

  // Each use of a tensor is a leaf of its own. They share a sum, whose order is then the same as
  // for a parameter of a trace.
  std::vector<Handle> owners;
  std::unordered_map<const TensorData*, Handle> first_leaves;
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const Tensor* tensor = varies[vertex] ? tensor_behind(graph.expr(vertex)) : nullptr;
    owners.push_back(tensor != nullptr
                         ? first_leaves.try_emplace(&tensor->internals(), vertex).first->second
                         : vertex);
  }

  std::vector<Accumulator> sums(varies.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (const Handle root = graph.roots()[i]; varies[root])
      sums[owners[root]].add(outputs[i], {0, cotangents[i].value, cotangents[i].is_masked});
  }
  std::unordered_map<Handle, Expr> of_lse;
  const auto is_input = [&](Handle vertex) { return found.contains(&graph.node(vertex)); };
  for (Handle vertex = graph.size(); vertex-- > 0;) {
    const Expr& expr = graph.expr(vertex);
    const Handle owner =
        node_of(expr).as<Node::AttentionGradient>() != nullptr ? graph.inputs(vertex)[0] : vertex;
    const std::span<const Handle> operands = graph.inputs(owner);
    const auto lse = of_lse.find(vertex);
    if (lse != of_lse.end() && sums[vertex].is_empty())
      sums[vertex].add(expr, {0, zeros_like(expr), true});
    if (sums[vertex].is_empty()) continue;
    const Accumulator sum = std::exchange(sums[vertex], {});
    const auto input = found.find(&node_of(expr));
    const auto* window = node_of(expr).as<Node::Window>();
    if (window != nullptr && input == found.end() &&
        sums[owners[operands[0]]].add_taps(*window, sum))
      continue;
    if (const View* view = node_of(expr).as_view();
        view != nullptr && varies[operands[0]] && expr.size() > 0)
      sums[operands[0]].add_viewed(graph.expr(operands[0]), *view, sum);
    if (node_of(expr).as_view() != nullptr && input == found.end()) continue;
    const Cotangent total = sum.total(expr);
    if (input != found.end())
      input->second = {broadcast_to(total.value, expr.shape()), total.is_masked};

    std::vector<bool> is_wanted;
    for (const Handle operand : operands) is_wanted.push_back(varies[operand]);
    if (expr.size() == 0 || std::ranges::count(is_wanted, true) == 0) continue;
    if (const auto* its = node_of(expr).as<Node::AttentionLse>()) {
      // Only a backward pass reads the terms, and its own derivative finds the softmax anew.
      if (its->term != Node::AttentionLse::Term::whole) continue;
      const auto [entry, is_new] =
          of_lse.try_emplace(operands[0], broadcast_to(total.value, expr.shape()));
      if (!is_new) entry->second = entry->second + total.value;
      continue;
    }
    Backward step(owner == vertex ? expr : with_inputs_of_pass(expr), total.value, total.is_masked,
                  std::move(is_wanted));
    step.spared = sum.spared();
    if (lse != of_lse.end()) step.lse_cotangent = lse->second;
    take_step(node_of(expr).kind, step, {graph, operands, varies, std::cref(is_input), sums});
    for (const Backward::Part& part : step.parts())
      sums[owners[operands[part.input]]].add(step.input(part.input), part);
  }

  std::vector<std::optional<Cotangent>> results;
  for (const Expr& input : inputs) results.push_back(found[&node_of(input)]);
  return results;
}

Expr as_gradient_of(const Expr& input, const Expr& gradient) {
  const DType dtype = input.dtype();
  if (gradient.dtype() == dtype) return gradient;
  return is_half(dtype) ? promote_to(gradient, dtype) : astype(gradient, dtype);
}

Gradients backpropagate(std::span<const Expr> outputs, std::span<const Expr> inputs,
                        std::span<const Expr> cotangents) {
  std::vector<Cotangent> seeds;
  for (const Expr& value : cotangents) seeds.push_back({value});
  Gradients gradients;
  for (const std::optional<Cotangent>& found : find_cotangents(outputs, inputs, seeds)) {
    gradients.push_back(found
                            ? std::optional(as_gradient_of(inputs[gradients.size()], found->value))
                            : std::nullopt);
  }
  return gradients;
}

Expr placeholder_for(const Expr& x) {
  return make_node(Node::Parameter{0, placeholder_trace}, x.dtype(), x.shape(), {},
                   node_of(x).flags());
}

Expr Placeholders::stand_in(const Expr& x) {
  const Expr placeholder = placeholder_for(x);
  entries_.emplace(&node_of(placeholder), std::pair(placeholder, x));
  return placeholder;
}

std::vector<Expr> Placeholders::resolve(std::span<const Expr> formulas) const {
  const Graph graph =
      rewrite::apply_rule(graph_of({formulas}), kinds_of<Node::Parameter>, [&](const Expr& leaf) {
        const auto entry = entries_.find(&node_of(leaf));
        return entry != entries_.end() ? std::optional(entry->second.second) : std::nullopt;
      });
  std::vector<Expr> resolved;
  for (const Handle root : graph.roots()) resolved.push_back(graph.expr(root));
  return resolved;
}

void differentiate_as(Backward& step, const std::function<Expr(std::span<const Expr>)>& formula) {
  Placeholders placeholders;
  std::vector<Expr> operands, wanted;
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < step.node().inputs.size(); ++i) {
    operands.push_back(placeholders.stand_in(step.input(i)));
    if (!step.wants(i)) continue;
    wanted.push_back(operands.back());
    positions.push_back(i);
  }
  const Cotangent seed{placeholders.stand_in(step.cotangent()), step.is_masked()};
  const auto found = find_cotangents(std::array{formula(operands)}, wanted, {&seed, 1});
  std::vector<Expr> values;
  for (const std::optional<Cotangent>& own : found) {
    if (own) values.push_back(own->value);
  }
  values = placeholders.resolve(values);
  for (std::size_t i = 0, root = 0; i < found.size(); ++i) {
    if (!found[i]) continue;
    const Expr& value = values[root++];
    found[i]->is_masked ? step.pass_masked(positions[i], value) : step.pass(positions[i], value);
  }
}

}  // namespace fusewise::autodiff
