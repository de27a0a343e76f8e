// The gradients of attention's scale, and of the tensors that its score function reads.
//
// These follow from the gradient of the scores, which the backward kernel stores if they are few.
// Otherwise it comes from the plain formula, for one block of queries after another. An operand
// such as `slopes * (key - query)` is as large as the scores, so each block also takes its own part
// of that formula, down to the tensors.

#include <fusewise/operations.hpp>
#include <fusewise/views.hpp>
#include <map>

#include "autodiff/backpropagate.hpp"
#include "autodiff/plain_attention.hpp"
#include "ops/checks.hpp"

namespace fusewise::autodiff {
namespace {

/// Of one head.
constexpr std::int64_t max_stored_scores = 1 << 20;

std::int64_t choose_block_queries(std::int64_t keys) {
  constexpr std::int64_t least = 128, scores_of_head = 1 << 17;
  return std::max(least, scores_of_head / keys / least * least);
}

/// The axis of a reshape's source that is the same as one of its own.
std::optional<std::size_t> axis_before_reshape(const Shape& source, const Shape& shape,
                                               std::size_t axis) {
  const std::int64_t stride = row_major_strides(shape)[axis];
  const Strides strides = row_major_strides(source);
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (source[i] == shape[axis] && strides[i] == stride) return i;
  }
  return std::nullopt;
}

/// The axis of a view's source that one of its own follows from end to end, if no other does.
std::optional<std::size_t> axis_before_view(const Shape& source, const View& view,
                                            std::size_t axis) {
  std::optional<std::size_t> found;
  for (std::size_t i = 0; i < source.size(); ++i) {
    const auto [start, step, followed] = view.sources[i];
    if (step == 0 || followed != axis) continue;
    if (found || step != 1 || source[i] != view.shape[axis]) return std::nullopt;
    found = i;
  }
  return found;
}

/// Formulas for the queries of one block, over placeholders.
class QueryBlock {
 public:
  /// Where a formula ends in a view of a vertex that varies.
  struct Leaf {
    Expr placeholder;
    Handle vertex;
    View view;
  };

  QueryBlock(const Beneath& beneath, const AttentionInputs& inputs, Placeholders& placeholders,
             std::int64_t first, std::int64_t count)
      : beneath_(beneath),
        placeholders_(placeholders),
        scores_(inputs.queries() * inputs.keys()),
        first_(first),
        count_(count) {}

  Expr part_of(const Expr& x, std::size_t axis) const { return view_node(x, range_of(x, axis)); }

  /// Of a vertex that broadcasts to a shape whose queries are `from_end` axes before its end.
  Expr formula_of(Handle vertex, std::size_t from_end = 2, int depth = 0) {
    const Shape& shape = beneath_.graph.node(vertex).shape;
    if (shape.size() < from_end || shape[shape.size() - from_end] == 1) from_end = 0;
    const std::pair key(vertex, from_end);
    if (const auto known = formulas_.find(key); known != formulas_.end()) return known->second;
    constexpr int max_depth = 64;
    const bool is_opened = from_end > 0 && element_count(shape) >= scores_ && depth < max_depth &&
                           !beneath_.is_input(vertex);
    const std::optional<Expr> own =
        is_opened ? open(vertex, shape.size() - from_end, depth + 1) : std::nullopt;
    return formulas_.emplace(key, own ? *own : add_leaf(vertex, from_end)).first->second;
  }

  std::vector<Leaf> leaves;

 private:
  View range_of(const Expr& x, std::size_t axis) const {
    return View::range(x.shape(), axis, first_, count_);
  }

  Expr add_leaf(Handle vertex, std::size_t from_end) {
    const Expr& x = beneath_.graph.expr(vertex);
    const View view = from_end > 0 ? range_of(x, x.ndim() - from_end) : View::identity(x.shape());
    const Expr placeholder = placeholders_.stand_in(view_node(x, view));
    if (beneath_.varies[vertex]) leaves.push_back({placeholder, vertex, view});
    return placeholder;
  }

  std::optional<Expr> open(Handle vertex, std::size_t axis, int depth) {
    const Node& node = beneath_.graph.node(vertex);
    const std::span<const Handle> inputs = beneath_.graph.inputs(vertex);
    const std::size_t from_end = node.shape.size() - axis;
    Shape shape = node.shape;
    shape[axis] = count_;
    const auto source_along = [&](std::size_t own) {
      return formula_of(inputs[0], node.inputs[0].ndim() - own, depth);
    };

    if (const View* view = node.as_view()) {
      const std::optional<std::size_t> own = axis_before_view(node.inputs[0].shape(), *view, axis);
      return own ? std::optional(view_node(source_along(*own), {shape, view->sources}))
                 : std::nullopt;
    }
    if (node.as<Node::Reshape>() != nullptr) {
      const std::optional<std::size_t> own =
          axis_before_reshape(node.inputs[0].shape(), node.shape, axis);
      return own ? std::optional(reshape_node(source_along(*own), shape)) : std::nullopt;
    }
    // Attention has checked the indices of the keys that count, and the others may be anything.
    if (node.applies(ops::check_index_definition)) return formula_of(inputs[0], from_end, depth);
    const auto* gather = node.as<Node::Gather>();
    if (gather == nullptr && node.as<Node::Compute>() == nullptr) return std::nullopt;
    std::vector<Expr> operands;
    for (const Handle input : inputs) {
      const bool is_table = gather != nullptr && gather->axis == axis && !operands.empty();
      operands.push_back(formula_of(input, is_table ? max_rank + 1 : from_end, depth));
    }
    return make_node(node.kind, node.dtype, shape, std::move(operands), node.flags());
  }

  const Beneath& beneath_;
  Placeholders& placeholders_;
  std::int64_t scores_;
  std::int64_t first_;
  std::int64_t count_;
  std::map<std::pair<Handle, std::size_t>, Expr> formulas_;
};

/// `x`, which a plan computes only after `earlier`. The blocks then reuse each other's memory.
Expr after(const Expr& earlier, const Expr& x) {
  AxisSet all;
  for (std::size_t axis = 0; axis < earlier.ndim(); ++axis) all.set(axis);
  const Expr first = view_node(earlier, View::without(earlier.shape(), all));
  return barrier_node(choose_node(isnan(first), x, x, false));
}

}  // namespace

void differentiate_operands(const AttentionInputs& inputs, const Expr& cotangent, const Expr& delta,
                            const Expr& of_scores, const Beneath& beneath) {
  const std::size_t query_axis = inputs.q.ndim() - 2;
  const std::span<const Handle> operands = beneath.operands.last(inputs.operands.size());
  const std::int64_t queries = inputs.queries();
  const bool is_stored = queries * inputs.keys() <= max_stored_scores;
  const std::int64_t step = is_stored ? queries : choose_block_queries(inputs.keys());
  Placeholders placeholders;
  AttentionInputs own = inputs;
  own.k = placeholders.stand_in(inputs.k);
  own.v = placeholders.stand_in(inputs.v);
  own.length = placeholders.stand_in(inputs.length);
  if (own.dropout) {
    for (Expr* x : {&own.dropout->kept_share, &own.dropout->threshold, &own.dropout->key_words})
      *x = placeholders.stand_in(*x);
  }

  std::vector<QueryBlock::Leaf> reached;
  std::vector<Expr> gradients;
  for (std::int64_t first = 0, earlier = 0; first < queries; first += step) {
    QueryBlock block(beneath, inputs, placeholders, first, std::min(step, queries - first));
    const auto part_of = [&](const Expr& x) {
      return placeholders.stand_in(block.part_of(x, query_axis));
    };
    own.q = part_of(inputs.q);
    if (own.dropout) own.dropout->query_words = part_of(inputs.dropout->query_words);
    Expr own_cotangent = part_of(cotangent);
    for (; earlier < std::ssize(gradients); ++earlier) {
      own.q = after(gradients[earlier], own.q);
      own_cotangent = after(gradients[earlier], own_cotangent);
    }
    own.scale = block.formula_of(beneath.operands[inputs.first_option]);
    if (inputs.mask)
      own.mask = block.formula_of(beneath.operands[beneath.operands.size() - operands.size() - 2]);
    for (std::size_t i = 0; i < operands.size(); ++i)
      own.operands[i] = block.formula_of(operands[i]);

    PlainScores plain = plain_scores(own, queries - first, own_cotangent, part_of(delta));
    if (is_stored) {
      plain.cotangents = as_computed(placeholders.stand_in(of_scores));
      if (own.may_mask()) plain.cotangents = where(allowed_keys(own, queries), plain.cotangents, 0);
    }
    std::vector<Expr> wanted;
    wanted.reserve(block.leaves.size());
    for (const QueryBlock::Leaf& leaf : block.leaves) wanted.push_back(leaf.placeholder);
    const auto found =
        find_cotangents({&plain.scores, 1}, wanted, std::array{Cotangent{plain.cotangents, true}});
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (!found[i]) continue;
      reached.push_back(block.leaves[i]);
      gradients.push_back(found[i]->value);
    }
  }
  gradients = placeholders.resolve(gradients);
  for (std::size_t i = 0; i < reached.size(); ++i) {
    const auto& [placeholder, vertex, view] = reached[i];
    Accumulator of_view;
    of_view.add(placeholder, {0, gradients[i], true});
    beneath.cotangents[vertex].add_viewed(beneath.graph.expr(vertex), view, of_view);
  }
}

}  // namespace fusewise::autodiff
