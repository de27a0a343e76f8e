// The public functions. They check their arguments, and find each input in the outputs' graph.

#include <fusewise/fills.hpp>
#include <fusewise/gradients.hpp>
#include <fusewise/operations.hpp>

#include "api/lineage.hpp"
#include "autodiff/backpropagate.hpp"
#include "autodiff/tensor_views.hpp"
#include "core/fail.hpp"
#include "graph/graph.hpp"
#include "graph/view_chain.hpp"

namespace fusewise {
namespace {

using autodiff::Cotangent;

std::string describe(const Expr& x) {
  return fmt::format("{} of shape {}", to_string(x.dtype()), to_string(x.shape()));
}

void check_inexact(std::string_view operation, std::string_view role, std::span<const Expr> all) {
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (kind_of(all[i].dtype()) >= Kind::floating) continue;
    fail<TypeError>("{}: {} {} is {}. Only floats and complex numbers have gradients.", operation,
                    role, i, describe(all[i]));
  }
}

Expr as_cotangent(const Expr& given, const Expr& output) {
  check_broadcasts_to("vjp: a cotangent must fit its output", given.shape(), output.shape());
  if (is_complex(given.dtype()) && !is_complex(output.dtype()))
    fail<TypeError>("vjp: a cotangent is {}, but its output is real.", to_string(given.dtype()));
  return given;
}

void pass_on(Backward& step) { step.pass(0, step.cotangent()); }

/// Even a constant gradient is on its input's device, and can be differentiated by that input.
Expr tied_to(const Expr& input, const Expr& gradient) {
  static constexpr Node::Composite::Definition definition{"gradient", first_input, pass_on};
  Expr tied = make_node(Node::Composite{&definition}, input.dtype(), input.shape(),
                        {gradient, input}, node_of(gradient).flags());
  node_of(tied).history.ends_lineage.set(true);
  return tied;
}

/// An input, as the elements that it shares with its views.
struct Variable {
  /// The gradient by a view is that view of the gradient by what it views.
  explicit Variable(const Expr& input) : base(input) {
    while (is_plain_view(node_of(base))) base = Expr(node_of(base).inputs[0]);
    const Expr* outer = &input;
    for (; &node_of(*outer) != &node_of(base); outer = node_of(*outer).inputs.data()) {
      const View* own = node_of(*outer).as_view();
      view = own != nullptr ? view.after(*own) : view.after(outer->shape());
    }
  }

  /// Whether it has each element of its input once at most.
  static bool is_plain_view(const Node& node) {
    if (const View* view = node.as_view()) {
      const Shape& shape = node.inputs[0].shape();
      return !has_repeats(view->of(Layout{shape, row_major_strides(shape)}));
    }
    return node.as<Node::Reshape>() != nullptr;
  }

  static bool has_repeats(const Layout& layout) {
    for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
      if (layout.shape[axis] > 1 && layout.strides[axis] == 0) return true;
    }
    return false;
  }

  Expr base;
  ViewChain view;
  /// The nodes of the graph that are `base`, or that read its memory.
  std::vector<Expr> sites;
};

/// The tensor that holds a value, even a 16-bit one that is held unrounded.
const Input* memory_of(const Expr& x) {
  const Node& node = node_of(x);
  const bool is_unrounded = is_half(node.dtype) && node.inputs.size() == 1;
  return (is_unrounded ? node_of(node.inputs[0]) : node).as_input();
}

class Differentiation {
 public:
  Differentiation(std::string_view operation, const std::vector<Expr>& outputs,
                  const std::vector<Expr>& inputs)
      : operation_(operation),
        outputs_(outputs),
        inputs_(inputs),
        graph_({outputs.begin(), outputs.end()}),
        variables_(inputs.begin(), inputs.end()) {
    find_nodes();
    find_tensors();
    check_paths();
  }

  std::vector<Expr> gradients(std::span<const Cotangent> seeds) const {
    std::vector<Expr> sites, results;
    for (const Variable& variable : variables_)
      sites.insert(sites.end(), variable.sites.begin(), variable.sites.end());
    const auto found = autodiff::find_cotangents(outputs_, sites, seeds);
    for (std::span rest(found); const Variable& variable : variables_) {
      const Expr& input = inputs_[results.size()];
      const std::optional<Expr> whole = gradient_of(variable, rest.first(variable.sites.size()));
      rest = rest.subspan(variable.sites.size());
      results.push_back(
          tied_to(input, whole ? autodiff::as_gradient_of(input, variable.view.of(*whole))
                               : zeros_like(input)));
    }
    return results;
  }

 private:
  void find_nodes() {
    std::unordered_set<const Node*> nodes;
    for (Handle vertex = 0; vertex < graph_.size(); ++vertex) nodes.insert(&graph_.node(vertex));
    for (Variable& variable : variables_) {
      const Expr& base = variable.base;
      if (node_of(base).as_input() == nullptr && nodes.contains(&node_of(base)))
        variable.sites.push_back(base);
      const Input* memory = memory_of(base);
      const std::optional<Expr> former =
          memory ? replaced_formula(memory->original()) : std::nullopt;
      if (former && nodes.contains(&node_of(*former)) && former->shape() == base.shape() &&
          former->dtype() == base.dtype() && is_row_major(memory->original().internals().layout)) {
        variable.sites.push_back(*former);
      }
    }
  }

  void find_tensors() {
    std::vector<Expr> leaves;
    std::vector<Variable*> tensors;
    std::vector<Hull> leaf_hulls, tensor_hulls;
    const auto footprint = [](const Expr& x) {
      return node_of(x).as_input()->original().internals().footprint();
    };
    for (Handle vertex = 0; vertex < graph_.size(); ++vertex) {
      if (graph_.node(vertex).as_input() == nullptr) continue;
      leaf_hulls.push_back(footprint(leaves.emplace_back(graph_.expr(vertex))).hull());
    }
    for (Variable& variable : variables_) {
      if (node_of(variable.base).as_input() == nullptr) continue;
      tensor_hulls.push_back(footprint(tensors.emplace_back(&variable)->base).hull());
    }
    std::vector<std::pair<std::size_t, std::size_t>> pairs;
    for_each_intersection(tensor_hulls, leaf_hulls,
                          [&](std::size_t i, std::size_t j) { pairs.emplace_back(i, j); });
    // The order of a sum must not depend on addresses.
    std::ranges::sort(pairs);
    pairs.erase(std::ranges::unique(pairs).begin(), pairs.end());
    for (const auto& [i, j] : pairs) {
      const Expr &base = tensors[i]->base, &leaf = leaves[j];
      if (leaf.dtype() != base.dtype() || leaf.device() != base.device() ||
          overlap(footprint(base), footprint(leaf)) == Overlap::no) {
        continue;
      }
      if (is_copied(leaf) != is_copied(base)) {
        fail<ValueError>(
            "{}: input {}, {}, has been assigned to since the output was built from it. Take the "
            "gradients before the update.",
            operation_, tensors[i] - variables_.data(), describe(base));
      }
      tensors[i]->sites.push_back(leaf);
    }
  }

  static bool is_copied(const Expr& leaf) {
    const Input& input = *node_of(leaf).as_input();
    return &input.tensor() != &input.original();
  }

  /// Refuses to give a gradient that would lack a part.
  void check_paths() const {
    std::unordered_set<const void*> identities;
    for (const Variable& variable : variables_) identities.insert(identity_of(variable.base));
    std::vector<bool> is_reached(static_cast<std::size_t>(graph_.size()));
    for (const Handle root : graph_.roots()) is_reached[root] = true;
    for (Handle vertex = graph_.size(); vertex-- > 0;) {
      const Node& node = graph_.node(vertex);
      if (!is_reached[vertex] || kind_of(node.dtype) < Kind::floating || is_stopped(node)) continue;
      for (const Handle input : graph_.inputs(vertex)) is_reached[input] = true;
      if (node.as_input() == nullptr || !may_come_from(node.as_input()->original(), identities))
        continue;
      fail<ValueError>(
          "{}: the output reads a stored value, {}, that came from an input, and no gradient can "
          "pass through it. An in-place operator stores its result, and so does a long loop. Write "
          "y = y + z for y += z, or build the formula under fuse. If the value is meant as a "
          "constant, pass it through stop_gradient or eval.",
          operation_, describe(graph_.expr(vertex)));
    }
    for (std::size_t i = 0; i < variables_.size(); ++i) {
      if (node_of(variables_[i].base).history.is_bypassed) {
        fail<ValueError>(
            "{}: input {} is a concat, and its slices go straight to its parts. Differentiate by "
            "the parts, or build the formula from eval of it.",
            operation_, i);
      }
      if (!variables_[i].sites.empty() || inputs_[i].size() == 0) continue;
      fail<ValueError>(
          "{}: the output was not built from input {}, {}. A copy of it, or a tensor that was "
          "evaluated from it, does not count.",
          operation_, i, describe(inputs_[i]));
    }
  }

  static bool is_stopped(const Node& node) {
    const auto* composite = node.as<Node::Composite>();
    return composite != nullptr && &composite->definition->differentiate == &has_no_gradient;
  }

  static std::optional<Expr> gradient_of(const Variable& variable,
                                         std::span<const std::optional<Cotangent>> found) {
    const Expr elements = autodiff::placeholder_for(variable.base);
    const Input* tensor = node_of(variable.base).as_input();
    std::optional<autodiff::TensorViews> views;
    if (tensor != nullptr) views.emplace(tensor->original(), elements);
    std::vector<Expr> formulas;
    std::vector<Cotangent> cotangents;
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (!found[i]) continue;
      const Input* leaf = node_of(variable.sites[i]).as_input();
      formulas.push_back(views && leaf != nullptr ? views->formula_of(leaf->original()) : elements);
      cotangents.push_back(*found[i]);
    }
    const std::optional<Cotangent> total =
        autodiff::find_cotangents(formulas, {&elements, 1}, cotangents)[0];
    return total ? std::optional(total->value) : std::nullopt;
  }

  std::string_view operation_;
  const std::vector<Expr>& outputs_;
  const std::vector<Expr>& inputs_;
  Graph graph_;
  std::vector<Variable> variables_;
};

}  // namespace

std::vector<Expr> grad(const Expr& loss, const std::vector<Expr>& inputs) {
  if (kind_of(loss.dtype()) != Kind::floating)
    fail<TypeError>("grad: the loss is {}, and must be a real float.", to_string(loss.dtype()));
  if (loss.ndim() != 0) {
    fail<ValueError>("grad: the loss has shape {}, and must be 0-d. Sum it, or use vjp.",
                     to_string(loss.shape()));
  }
  check_inexact("grad", "input", inputs);
  const std::vector outputs{loss};
  return Differentiation("grad", outputs, inputs).gradients(std::array{Cotangent{1.0}});
}

std::vector<Expr> vjp(const std::vector<Expr>& outputs, const std::vector<Expr>& inputs,
                      const std::vector<Expr>& cotangents) {
  if (cotangents.size() != outputs.size())
    fail<ValueError>("vjp: there are {} outputs, but {} cotangents.", outputs.size(),
                     cotangents.size());
  check_inexact("vjp", "output", outputs);
  check_inexact("vjp", "input", inputs);
  std::vector<Cotangent> seeds;
  for (const Expr& output : outputs)
    seeds.push_back({as_cotangent(cotangents[seeds.size()], output)});
  return Differentiation("vjp", outputs, inputs).gradients(seeds);
}

Expr stop_gradient(const Expr& x) {
  static constexpr Node::Composite::Definition definition{"stop_gradient", first_input,
                                                          has_no_gradient};
  Expr stopped =
      make_node(Node::Composite{&definition}, x.dtype(), x.shape(), {x}, node_of(x).flags());
  node_of(stopped).history.ends_lineage.set(true);
  return stopped;
}

}  // namespace fusewise
