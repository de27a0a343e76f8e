#include <fusewise/operations.hpp>

#include "graph/patterns.hpp"
#include "graph/view_chain.hpp"
#include "ops/casts.hpp"
#include "rewrite/passes.hpp"

namespace fusewise::rewrite {
namespace {

/// A costlier formula is stored, and its elements are taken from there. The second limit holds
/// where only a small share of them is taken.
constexpr int max_cost = 64, max_cost_for_few = 512;
constexpr int small_share = 16;

class Sinking {
 public:
  explicit Sinking(const Node& gather)
      : indices_(gather.inputs[0]),
        source_(gather.inputs[1]),
        shape_(gather.shape),
        axis_(gather.as<Node::Gather>()->axis),
        extent_(source_.shape()[axis_]),
        budget_(element_count(shape_) <= source_.size() / small_share ? max_cost_for_few
                                                                      : max_cost) {}

  std::optional<Expr> result() {
    const std::optional<Expr> values = take(source_, {});
    if (!values) return {};
    return choose_node((indices_ >= -extent_) & (indices_ < extent_),
                       view_node(*values, View::broadcast(values->shape(), shape_)),
                       astype(0, source_.dtype()), false);
  }

  /// Whether the result takes from a view that strides cannot follow, which is stored whole.
  bool copies_a_view() const { return copies_a_view_; }

 private:
  /// Computes only the chosen elements of a view of `x`, if `x` is a formula of tensors and fills.
  std::optional<Expr> take(const Expr& x, const ViewChain& view) {
    const Node& node = node_of(x);
    if (node.is_host_scalar()) return x;
    const std::optional<Layout> positions =
        view.of(Layout{node.shape, row_major_strides(node.shape)});
    const auto first_slice = [&] {
      return view_node(view.of(x), View::range(source_.shape(), axis_, 0, 1));
    };
    if (positions && (positions->strides[axis_] == 0 || extent_ == 1)) return first_slice();
    if (positions && node.as<Node::Index>() != nullptr) {
      return first_slice() +
             where(indices_ < 0, indices_ + extent_, indices_) * positions->strides[axis_];
    }
    const auto* compute = node.as<Node::Compute>();
    if (!node.inputs.empty()) budget_ -= compute != nullptr ? compute->definition->cost : 1;
    if (budget_ < 0) return {};
    if (const View* inner = node.as_view()) return take(node.inputs[0], view.after(*inner));
    if (node.as<Node::Reshape>() != nullptr) return take(node.inputs[0], view.after(node.shape));
    if (node.as<Node::Parameter>() != nullptr) {
      copies_a_view_ = copies_a_view_ || !positions;
      return gather_node(indices_, view.of(x), axis_, shape_);
    }

    if (compute == nullptr) return {};
    std::vector<Expr> operands;
    for (const Expr& input : node.inputs) {
      const View broadcast = View::broadcast(input.shape(), node.shape);
      std::optional<Expr> operand =
          take(input, input.shape() == node.shape ? view : view.after(broadcast));
      if (!operand) return {};
      operands.push_back(std::move(*operand));
    }
    return compute_node(*compute, node.dtype, std::move(operands),
                        {.keeps_bits = node.keeps_bits, .device = node.device});
  }

  const Expr& indices_;
  const Expr& source_;
  const Shape& shape_;
  std::size_t axis_;
  std::int64_t extent_;
  int budget_;
  bool copies_a_view_ = false;
};

/// Takes whole slices of a reshaped formula in its own shape, if it has the indexed axis too.
std::optional<Expr> take_before_reshape(const Node& gather) {
  const Expr &indices = gather.inputs[0], &source = gather.inputs[1];
  const std::size_t axis = gather.as<Node::Gather>()->axis;
  Expr formula = source;
  while (is_view(node_of(formula))) formula = node_of(formula).inputs[0];
  const Strides strides = row_major_strides(formula.shape()),
                wanted = row_major_strides(source.shape());
  const std::optional<Layout> seen = ViewChain(source).of(Layout{formula.shape(), strides});
  if (!seen || formula.size() != source.size() ||
      !same_strides(source.shape(), seen->strides, wanted))
    return {};
  // The indices must vary along no axis but those that take the place of the indexed one.
  std::size_t end = axis + 1;
  while (end < source.ndim() && source.shape()[end] == 1) ++end;
  for (std::size_t other = 0; other < source.ndim(); ++other) {
    if ((other < axis || other >= end) && indices.shape()[other] != 1) return {};
  }
  for (std::size_t own = 0; own < formula.ndim(); ++own) {
    if (formula.shape()[own] != source.shape()[axis] || strides[own] != wanted[axis]) continue;
    const auto along_own = [&](const Shape& shape) {
      return with_extent(shape, own, indices.size());
    };
    const Expr taken =
        gather_node(reshape_node(indices, along_own(Shape::filled(formula.ndim(), 1))), formula,
                    own, along_own(formula.shape()));
    const std::optional<Expr> sunk = Sinking(node_of(taken)).result();
    return sunk ? std::optional(reshape_node(*sunk, gather.shape)) : std::nullopt;
  }
  return {};
}

std::optional<Expr> sink(const Node& gather) {
  Sinking sinking(gather);
  std::optional<Expr> sunk = sinking.result();
  if (!sinking.copies_a_view()) return sunk;
  const std::optional<Expr> reshaped = take_before_reshape(gather);
  return reshaped ? reshaped : sunk;
}

/// A sort stores its results anyway, so they are converted after they are taken.
std::optional<Expr> take_unconverted(const Node& gather) {
  const Node& source = node_of(gather.inputs[1]);
  const bool converts = source.applies(ops::bitcast_definition) ||
                        (source.applies(ops::astype_definition) && source.dtype == int64);
  if (!converts || node_of(source.inputs[0]).as<Node::Result>() == nullptr) return {};
  const Expr taken = gather_node(gather.inputs[0], source.inputs[0],
                                 gather.as<Node::Gather>()->axis, gather.shape);
  return compute_node(*source.as<Node::Compute>(), source.dtype, {taken}, source.flags());
}

/// Narrow floats are widened after they are taken, so that only they need be stored.
std::optional<Expr> take_narrow(const Node& gather) {
  const Node* source = &node_of(gather.inputs[1]);
  while (source->as_view() != nullptr || source->as<Node::Reshape>() != nullptr)
    source = &node_of(source->inputs[0]);
  if (!source->applies(ops::astype_definition) || source->dtype != float32) return {};
  const Expr& narrow = source->inputs[0];
  if (!is_half(narrow.dtype()) || !is_rounded(node_of(narrow))) return {};
  const Expr taken = gather_node(gather.inputs[0], ViewChain(gather.inputs[1]).of(narrow),
                                 gather.as<Node::Gather>()->axis, gather.shape);
  return compute_node(*source->as<Node::Compute>(), float32, {taken}, source->flags());
}

}  // namespace

Graph sink_gathers(Graph graph) {
  return apply_rule(std::move(graph), kinds_of<Node::Gather>,
                    [](const Expr& expr) -> std::optional<Expr> {
                      const Node& node = node_of(expr);
                      if (std::optional<Expr> converted = take_unconverted(node)) return converted;
                      if (node.keeps_bits || expr.size() >= node.inputs[1].size()) return {};
                      const std::optional<Expr> sunk = sink(node);
                      return sunk ? sunk : take_narrow(node);
                    });
}

}  // namespace fusewise::rewrite
