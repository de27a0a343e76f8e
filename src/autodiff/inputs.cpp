#include "autodiff/inputs.hpp"

#include "api/aliasing.hpp"
#include "api/remembering.hpp"
#include "autodiff/tensor_views.hpp"
#include "core/fail.hpp"
#include "graph/graph.hpp"

namespace fusewise::autodiff {
namespace {

const Tensor& tensor_of(const Expr& leaf) { return *tensor_behind(leaf); }

bool is_tensor(const Expr& x) { return node_of(x).as_input() != nullptr; }

/// Whether an in-place operator has given it a copy of its old elements.
bool is_outdated(const Expr& leaf) {
  return is_tensor(leaf) && &node_of(leaf).as_input()->tensor() != &tensor_of(leaf);
}

/// Whether it is a view that has each element of its source once at most.
bool is_plain_view(const Node& node) {
  const View* view = node.as_view();
  if (view == nullptr) return node.as<Node::Reshape>() != nullptr;
  AxisSet is_followed;
  for (const View::Source& source : view->sources) {
    if (source.step != 0) is_followed.set(source.axis);
  }
  for (std::size_t axis = 0; axis < node.shape.size(); ++axis) {
    if (node.shape[axis] > 1 && !is_followed[axis]) return false;
  }
  return true;
}

InputSites beneath_views(const Expr& input) {
  InputSites found{formula_of(input), {}};
  for (Expr& base = found.base; is_plain_view(node_of(base));
       base = formula_of(node_of(base).inputs[0])) {
    const View* view = node_of(base).as_view();
    found.view = view != nullptr ? found.view.after(*view) : found.view.after(base.shape());
  }
  return found;
}

/// The formula that `x` was before its value was stored, if something still uses that.
std::optional<Expr> former_self(const Expr& x) {
  // A 16-bit value is stored unrounded, and converted back.
  const bool is_converted = is_half(x.dtype()) && node_of(x).inputs.size() == 1;
  const Expr& leaf = is_converted ? node_of(x).inputs[0] : x;
  if (!is_tensor(leaf) || !tensor_of(leaf).is_contiguous()) return {};
  std::optional<Expr> former = replaced_formula(tensor_of(leaf));
  return former && former->shape() == x.shape() && former->dtype() == x.dtype() ? former
                                                                                : std::nullopt;
}

void find_nodes(const Graph& graph, std::span<InputSites> inputs) {
  std::unordered_set<const Node*> nodes;
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) nodes.insert(&graph.node(vertex));
  for (InputSites& input : inputs) {
    if (tensor_behind(input.base) == nullptr && nodes.contains(&node_of(input.base)))
      input.sites.push_back({input.base});
    const std::optional<Expr> former = former_self(input.base);
    if (former && nodes.contains(&node_of(*former))) input.sites.push_back({*former});
  }
}

Placement end_of(const Site& site) {
  return site.copies.empty() ? Placement(tensor_of(site.node)) : site.copies.back().source;
}

void find_tensors(std::string_view operation, const Graph& graph, std::span<InputSites> inputs) {
  std::vector<Expr> bases, leaves;
  std::vector<const Tensor*> base_tensors, leaf_tensors;
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (const Tensor* tensor = tensor_behind(inputs[i].base)) {
      positions.push_back(i);
      bases.push_back(inputs[i].base);
      base_tensors.push_back(tensor);
    }
  }
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const Tensor* tensor = tensor_behind(graph.expr(vertex));
    if (tensor == nullptr || kind_of(tensor->dtype()) < Kind::floating) continue;
    leaves.push_back(graph.expr(vertex));
    leaf_tensors.push_back(tensor);
  }
  assume_aliases(bases, leaves);

  for (Alias& alias : find_aliases(base_tensors, leaf_tensors)) {
    const std::size_t i = positions[alias.input];
    const Expr &base = bases[alias.input], &leaf = leaves[alias.leaf];
    if (alias.copies.empty() && is_outdated(leaf) != is_outdated(base)) {
      fail<ValueError>(
          "{}: input {}, {}, has been assigned to since the output was built from it. Take the "
          "gradients before the update.",
          operation, i, describe(base));
    }
    inputs[i].sites.push_back({leaf, std::move(alias.copies)});
  }
}

void check_stored_values(std::string_view operation, const Graph& graph,
                         std::span<const InputSites> inputs) {
  std::unordered_set<const void*> identities;
  for (const InputSites& input : inputs) identities.insert(identity_of(input.base));
  std::vector<bool> is_reached(static_cast<std::size_t>(graph.size()));
  for (const Handle root : graph.roots()) is_reached[root] = true;
  for (Handle vertex = graph.size(); vertex-- > 0;) {
    if (!is_reached[vertex] || stops_gradients(graph.node(vertex))) continue;
    for (const Handle input : graph.inputs(vertex)) is_reached[input] = true;
    const Expr& x = graph.expr(vertex);
    if (!is_tensor(x) || !may_come_from(tensor_of(x), identities)) continue;
    fail<ValueError>(
        "{}: the output reads a stored value, {}, that came from an input, and no gradient can "
        "pass through it. These store a value: an in-place operator on memory (write y = y + z, "
        "and "
        "fill zeros rather than empty), asarray, a fused function of tensors, and a loop that is "
        "very long, holds much memory or reads its state at each step. The last three "
        "do not inside a fused function that calls {}. For a constant, use stop_gradient or eval.",
        operation, describe(x), operation);
  }
}

}  // namespace

std::string describe(const Expr& x) {
  return fmt::format("{} of shape {}", to_string(x.dtype()), to_string(x.shape()));
}

std::vector<InputSites> find_sites(std::string_view operation, std::span<const Expr> outputs,
                                   std::span<const Expr> inputs) {
  const Graph graph({outputs.begin(), outputs.end()});
  std::vector<InputSites> found;
  std::ranges::transform(inputs, std::back_inserter(found), beneath_views);
  find_nodes(graph, found);
  find_tensors(operation, graph, found);
  check_stored_values(operation, graph, found);
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (node_of(found[i].base).history.is_bypassed) {
      fail<ValueError>(
          "{}: input {} is a concat, and its slices go straight to its parts. Differentiate by "
          "the parts, or build the formula from eval of it.",
          operation, i);
    }
    if (!found[i].sites.empty() || inputs[i].size() == 0) continue;
    fail<ValueError>(
        "{}: the output was not built from input {}, {}. A tensor that was evaluated from it, or "
        "moved to another device, does not count.",
        operation, i, describe(inputs[i]));
  }
  return found;
}

// Each site is a formula of the input, so the same pass takes their cotangents the rest of the way.
std::optional<Expr> InputSites::add_up(std::span<const std::optional<Cotangent>> cotangents) const {
  const Expr elements = placeholder_for(base);
  std::optional<TensorViews> views;
  if (tensor_behind(base) != nullptr) views.emplace(Placement(tensor_of(base)), elements);
  std::vector<Expr> formulas;
  std::vector<Cotangent> seeds;
  for (std::size_t i = 0; i < sites.size(); ++i) {
    const std::optional<Cotangent>& cotangent = cotangents[i];
    if (!cotangent) continue;
    Site site = sites[i];
    Expr formula =
        views && tensor_behind(site.node) != nullptr ? views->formula_of(end_of(site)) : elements;
    while (!site.copies.empty()) {
      TensorViews of_copy(site.copies.back().result, formula);
      site.copies.pop_back();
      formula = of_copy.formula_of(end_of(site));
    }
    formulas.push_back(formula);
    seeds.push_back(*cotangent);
  }
  const std::optional<Cotangent> total = find_cotangents(formulas, {&elements, 1}, seeds)[0];
  return total ? std::optional(view.of(total->value)) : std::nullopt;
}

}  // namespace fusewise::autodiff
