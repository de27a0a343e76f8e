#include "autodiff/inputs.hpp"

#include <set>

#include "api/remembering.hpp"
#include "autodiff/tensor_views.hpp"
#include "core/fail.hpp"
#include "graph/graph.hpp"

namespace fusewise::autodiff {
namespace {

const Tensor& tensor_of(const Expr& leaf) { return node_of(leaf).as_input()->original(); }

bool is_tensor(const Expr& x) { return node_of(x).as_input() != nullptr; }

/// Whether an in-place operator has given it a copy of its old elements.
bool is_outdated(const Expr& leaf) {
  return &node_of(leaf).as_input()->tensor() != &tensor_of(leaf);
}

Footprint footprint_of(const Placement& placement, DType dtype) {
  return {placement.address, bit_width(dtype), placement.shape, placement.strides};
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
    if (!is_tensor(input.base) && nodes.contains(&node_of(input.base)))
      input.sites.push_back({input.base});
    const std::optional<Expr> former = former_self(input.base);
    if (former && nodes.contains(&node_of(*former))) input.sites.push_back({*former});
  }
}

Placement end_of(const Site& site) {
  return site.copies.empty() ? Placement(tensor_of(site.node)) : site.copies.back().source;
}

void find_tensors(std::string_view operation, const Graph& graph, std::span<InputSites> inputs) {
  std::vector<Site> sites;
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    if (!is_tensor(graph.expr(vertex))) continue;
    Site site = sites.emplace_back(Site{graph.expr(vertex)});
    for (const Copy& copy : copies_behind(tensor_of(site.node))) {
      site.copies.push_back(copy);
      if (!copy.source_storage.expired()) sites.push_back(site);
    }
  }
  std::vector<std::size_t> tensors;
  std::vector<Hull> site_hulls, input_hulls;
  site_hulls.reserve(sites.size());
  for (const Site& site : sites)
    site_hulls.push_back(footprint_of(end_of(site), site.node.dtype()).hull());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!is_tensor(inputs[i].base)) continue;
    tensors.push_back(i);
    input_hulls.push_back(tensor_of(inputs[i].base).internals().footprint().hull());
  }
  // Sorted, so that the order of a sum does not depend on addresses.
  std::set<std::pair<std::size_t, std::size_t>> pairs;
  for_each_intersection(input_hulls, site_hulls,
                        [&](std::size_t i, std::size_t j) { pairs.emplace(tensors[i], j); });

  for (const auto& [i, j] : pairs) {
    const Expr &base = inputs[i].base, &leaf = sites[j].node;
    if (leaf.dtype() != base.dtype() || leaf.device() != base.device() ||
        overlap(tensor_of(base).internals().footprint(),
                footprint_of(end_of(sites[j]), leaf.dtype())) == Overlap::no) {
      continue;
    }
    if (sites[j].copies.empty() && is_outdated(leaf) != is_outdated(base)) {
      fail<ValueError>(
          "{}: input {}, {}, has been assigned to since the output was built from it. Take the "
          "gradients before the update.",
          operation, i, describe(base));
    }
    inputs[i].sites.push_back(sites[j]);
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
  if (is_tensor(base)) views.emplace(Placement(tensor_of(base)), elements);
  std::vector<Expr> formulas;
  std::vector<Cotangent> seeds;
  for (std::size_t i = 0; i < sites.size(); ++i) {
    const std::optional<Cotangent>& cotangent = cotangents[i];
    if (!cotangent) continue;
    Site site = sites[i];
    Expr formula = views && is_tensor(site.node) ? views->formula_of(end_of(site)) : elements;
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
