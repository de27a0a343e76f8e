#include "ops/casts.hpp"
#include "ops/catalogue.hpp"
#include "ops/checks.hpp"
#include "rewrite/passes.hpp"

namespace fusewise::rewrite {
namespace {

Expr with_borders(const Expr& source, const View& view, const Expr& value) {
  const auto filled = [&](const Shape& shape) { return view_node(value, {shape}); };
  Dims begin = Dims::filled(view.shape.size(), 0), end = view.shape;
  for (std::size_t axis = 0; axis < source.ndim(); ++axis) {
    const View::Source& index = view.sources[axis];
    if (index.step == 0) {
      if (index.start < 0 || index.start >= source.shape()[axis]) return filled(view.shape);
      continue;
    }
    const auto [first, last] = index.within(source.shape()[axis], view.shape[index.axis]);
    begin[index.axis] = std::max(begin[index.axis], first);
    end[index.axis] = std::min(end[index.axis], last);
  }
  View inside = view;
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (begin[axis] >= end[axis]) return filled(view.shape);
    inside = View::range(inside.shape, axis, begin[axis], end[axis] - begin[axis]).of(inside);
  }

  Expr result = view_node(source, inside);
  // Inner axes first, so that the borders of outer ones are whole slabs.
  for (std::size_t axis = view.shape.size(); axis-- > 0;) {
    Shape before = result.shape(), after = before;
    before[axis] = begin[axis];
    after[axis] = view.shape[axis] - end[axis];
    result = concat_node(std::array{filled(before), result, filled(after)}, axis);
  }
  return result;
}

/// Whether every value of `from` is one of `to`, so that a conversion need not round.
bool converts_exactly(DType from, DType to) {
  if (kind_of(to) != Kind::floating || kind_of(from) > Kind::floating) return from == to;
  return from == to ||
         (!is_half(to) && traits(to).compute == to && bit_width(from) < bit_width(to));
}

/// The node converts a tensor as it loads it, so the conversion need not be stored.
std::optional<Expr> without_conversion(const Node& pad) {
  const Node& source = node_of(pad.inputs[0]);
  if (!source.applies(ops::astype_definition) &&
      !source.applies(ops::row(ops::Code::positive).definition))
    return {};
  const Expr& x = source.inputs[0];
  const auto& conversion = *source.as<Node::Compute>();
  if (!node_of(x).keeps_bits || !converts_exactly(x.dtype(), pad.dtype) ||
      (source.applies(ops::astype_definition) && conversion.options != ops::astype_options({})))
    return {};
  return with_inputs(pad, {x, pad.inputs[1]});
}

/// Turns `pad(f(x))` into `f(pad(x))`, so that `f` need not be stored.
class Sinking {
 public:
  explicit Sinking(const Graph& graph)
      : graph_(copy_of(graph)), users_(static_cast<std::size_t>(graph.size())) {
    for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
      for (const Handle input : graph.inputs(vertex)) ++users_[input];
    }
  }

  /// Whether it is element-wise work on far smaller tensors, as an outer product is.
  bool expands(Handle vertex, std::int64_t size, int depth = 3) const {
    const Node& node = graph_.node(vertex);
    const auto is_small = [&](Handle input) { return expands(input, size, depth - 1); };
    return element_count(node.shape) <= size / 16 ||
           (depth > 0 && (node.as<Node::Compute>() || node.as_view()) &&
            std::ranges::all_of(graph_.inputs(vertex), is_small));
  }
  bool pads_expansion(Handle pad) const {
    const Handle source = graph_.inputs(pad)[0];
    return expands(source, graph_.expr(source).size());
  }

  /// Absent if `f` costs more than the budget.
  std::optional<Expr> of(const Node& pad, Handle vertex, int budget) {
    pad_ = &pad;
    budget_ = budget;
    const Expr& source = pad.inputs[0];
    std::optional<Expr> result =
        padded(source, graph_.inputs(vertex)[0], View::identity(source.shape()));
    if (!result) return {};
    Expr whole = view_node(*result, View::broadcast(result->shape(), pad.shape));
    if (!is_constant()) return whole;
    if (node_of(whole).as<Node::MaskedView>() != nullptr) return {};
    return choose_node(is_inside(), whole, pad.inputs[1], pad.keeps_bits);
  }

 private:
  bool is_constant() const { return pad_->as<Node::MaskedView>()->mode == PadMode::constant; }
  bool is_padded(std::size_t axis) const {
    return pad_->shape[axis] != pad_->inputs[0].shape()[axis];
  }

  /// Whether it is as cheap to compute at each use as to load.
  bool is_slight(Handle vertex, int depth = 2) const {
    const Node& node = graph_.node(vertex);
    if (node.inputs.empty()) return true;
    const auto* compute = node.as<Node::Compute>();
    const auto is_large = [&](Handle input) { return graph_.node(input).shape == node.shape; };
    const std::span inputs = graph_.inputs(vertex);
    return depth > 0 && compute != nullptr && compute->definition->cost <= 2 &&
           std::ranges::count_if(inputs, is_large) == 1 &&
           is_slight(*std::ranges::find_if(inputs, is_large), depth - 1);
  }

  /// `view` takes `x` to the shape of what is padded.
  std::optional<Expr> padded(const Expr& x, Handle vertex, View view) {
    const Node& node = node_of(x);
    const auto is_moved = [&](View::Source source) {
      return source.step != 0 && is_padded(source.axis);
    };
    if (std::ranges::none_of(view.sources, is_moved)) {
      if (x.ndim() == 0) return x;
      for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
        if (is_padded(axis)) view.shape[axis] = 1;
      }
      return view_node(x, view);
    }
    // A pass may have replaced a padded view beneath this one.
    const bool is_as_written = node.kind.index() == graph_.node(vertex).kind.index();
    if (is_as_written && node.as_view() != nullptr)
      return padded(node.inputs[0], graph_.inputs(vertex)[0], view.of(*node.as_view()));

    // What has other users is stored once, unless each reads a part of its own.
    const auto* compute = node.as<Node::Compute>();
    const bool is_shared = is_constant() && users_[vertex] > 1 && !is_slight(vertex) &&
                           x.size() < 2 * element_count(view.shape);
    if (!is_as_written || compute == nullptr || ops::is_check(compute->definition) || is_shared) {
      const auto [widening, mode] = *pad_->as<Node::MaskedView>();
      return padded_node({view_node(x, view)}, *widening, mode);
    }
    if (budget_ -= compute->definition->cost; budget_ < 0) return {};
    std::vector<Expr> operands;
    for (const Expr& input : node.inputs) {
      std::optional<Expr> operand = padded(input, graph_.inputs(vertex)[operands.size()],
                                           view.of(View::broadcast(input.shape(), node.shape)));
      if (!operand) return {};
      operands.push_back(std::move(*operand));
    }
    return compute_node(*compute, node.dtype, std::move(operands), node.flags());
  }

  Expr is_inside() const {
    return make_node(pad_->kind, bool_, pad_->shape, {index_node(pad_->inputs[0].shape(), {})});
  }

  const Graph graph_;
  std::vector<int> users_;
  const Node* pad_ = nullptr;
  int budget_ = 0;
};

/// For each vertex, whether it leads to element-wise work on padded views with different borders,
/// as the gradient of a stencil is. Cutting that into pieces would leave many slivers.
std::vector<bool> find_under_mixed_borders(const Graph& graph) {
  std::vector<const View*> borders(static_cast<std::size_t>(graph.size()));
  std::vector<bool> is_under(borders.size());
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const Node& node = graph.node(vertex);
    if (const auto* pad = node.as<Node::MaskedView>()) borders[vertex] = pad->view;
    if (node.as<Node::Compute>() == nullptr) continue;
    for (const Handle input : graph.inputs(vertex)) {
      if (borders[input] == nullptr || graph.node(input).shape != node.shape) continue;
      is_under[vertex] = is_under[vertex] || is_under[input] ||
                         (borders[vertex] != nullptr && *borders[vertex] != *borders[input]);
      borders[vertex] = borders[input];
    }
  }
  for (Handle vertex = graph.size(); vertex-- > 0;) {
    if (!is_under[vertex] || graph.node(vertex).as<Node::Compute>() == nullptr) continue;
    for (const Handle input : graph.inputs(vertex)) is_under[input] = true;
  }
  return is_under;
}

/// For each vertex, whether a window slides over it, or over element-wise work on it. A reduction
/// of several axes counts as one, since it too could not be cut along the borders.
std::vector<bool> find_under_windows(const Graph& graph) {
  std::vector<bool> is_under(static_cast<std::size_t>(graph.size()));
  for (Handle vertex = graph.size(); vertex-- > 0;) {
    const Node& node = graph.node(vertex);
    const bool passes_on = node.as<Node::Compute>() || node.as_view() || node.as<Node::Reshape>();
    const auto* reduce = node.as<Node::Reduce>();
    const bool slides =
        node.as<Node::Window>() != nullptr || (reduce != nullptr && reduce->axes.count() > 1);
    if (!slides && !(passes_on && is_under[vertex])) continue;
    for (const Handle input : graph.inputs(vertex)) is_under[input] = true;
  }
  return is_under;
}

}  // namespace

Graph expand_masks(Graph graph) {
  if (!graph.has_any(kinds_of<Node::MaskedView>)) return graph;
  // Each tap of a window would repeat the work, so there it must be slight.
  constexpr int max_cost = 64, max_cost_of_tap = 2;
  const std::vector<bool> is_under_window = find_under_windows(graph);
  const std::vector<bool> is_mixed = find_under_mixed_borders(graph);
  Sinking sinking(graph);
  return apply_rule(
      std::move(graph), kinds_of<Node::MaskedView>,
      [&](const Expr& expr, Handle vertex) -> std::optional<Expr> {
        const Node& node = node_of(expr);
        const auto [view, mode] = *node.as<Node::MaskedView>();
        if (mode != PadMode::constant)
          return sinking.of(node, vertex, is_under_window[vertex] ? max_cost_of_tap : max_cost);
        const bool has_inside = node.inputs[0].size() > 0;
        if (has_inside &&
            (is_mixed[vertex] || (is_under_window[vertex] && sinking.pads_expansion(vertex))))
          return sinking.of(node, vertex, max_cost);
        if (has_inside && is_under_window[vertex]) return without_conversion(node);
        return with_borders(node.inputs[0], *view, node.inputs[1]);
      });
}

}  // namespace fusewise::rewrite
