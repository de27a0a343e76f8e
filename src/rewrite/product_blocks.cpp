// The logits of a language model are far larger than what they are computed from or reduced to.
// Their gradient reads them in blocks of columns, and the loss reads one of each row. Computing
// those again costs about as much time as storing them would, and no element's bits change.

#include <fusewise/operations.hpp>
#include <fusewise/views.hpp>
#include <map>
#include <unordered_map>

#include "ops/exp_parts.hpp"
#include "rewrite/passes.hpp"

namespace fusewise::rewrite {
namespace {

constexpr std::int64_t min_size = 1 << 22, min_columns = 1 << 14;

/// For an element-wise node, a reshape or a view: whether its last axis is that of input `i`.
bool keeps_columns(const Node& node, std::size_t i) {
  const Shape& source = node.inputs[i].shape();
  if (source.empty() || node.shape.empty() || source.back() != node.shape.back()) return false;
  if (const View* view = node.as_view())
    return view->sources[source.size() - 1] == View::Source{0, 1, node.shape.size() - 1};
  return node.as<Node::Compute>() != nullptr || node.as<Node::Reshape>() != nullptr;
}

Shape with_columns(Shape shape, std::int64_t columns) {
  shape.back() = columns;
  return shape;
}

/// The columns that a view reads, if they are a block of a few.
std::optional<std::pair<std::int64_t, std::int64_t>> block_read_by(const Node& node) {
  const View* view = node.as_view();
  if (view == nullptr) return {};
  const Shape& source = node.inputs[0].shape();
  const auto [start, step, axis] = view->sources[source.size() - 1];
  const std::int64_t count = step == 0 ? 1 : node.shape[axis];
  if ((step != 0 && step != 1) || count > source.back() / 4) return {};
  return std::pair(start, count);
}

bool takes_one_of_each_row(const Node& node) {
  const auto* gather = node.as<Node::Gather>();
  return gather != nullptr && gather->axis + 1 == node.shape.size() &&
         node.inputs[0].shape() == node.shape &&
         node.shape == with_columns(node.inputs[1].shape(), 1);
}

/// Builds a formula again for some of its columns, down to its products.
class Narrowing {
 public:
  Narrowing(std::int64_t first, std::int64_t count) : first_(first), count_(count) {}
  /// For one column of each row. It gives no particular value for an index that is out of range.
  explicit Narrowing(const Expr& indices) : indices_(indices) {}

  /// `x` broadcasts to `whole`.
  Expr of(const Expr& x, const Shape& whole) {
    const Node& node = node_of(x);
    const bool is_step = node.as<Node::Compute>() != nullptr || is_huge_product(node) ||
                         (node.inputs.size() == 1 && keeps_columns(node, 0));
    if (!is_step || x.size() < min_size || (indices_ && x.size() < element_count(whole)))
      return columns_of(x, whole);
    if (const auto known = built_.find(&node); known != built_.end()) return known->second.second;
    Expr result = build(x);
    built_.emplace(&node, std::pair(x, result));
    return result;
  }

 private:
  Expr build(const Expr& x) {
    const Node& node = node_of(x);
    if (is_huge_product(node))
      return indices_ ? chosen_sums(node)
                      : with(node, {node.inputs[0], columns_of(node.inputs[1], {})});
    if (indices_ && node.as_view() != nullptr) return columns_of(x, x.shape());
    std::vector<Expr> inputs;
    for (const Expr& input : node.inputs) {
      const Shape& whole = node.as<Node::Compute>() != nullptr ? node.shape : input.shape();
      inputs.push_back(keeps_columns(node, inputs.size()) ? of(input, whole) : input);
    }
    if (node.as_view() == nullptr) return with(node, std::move(inputs));
    View view = *node.as_view();
    view.shape.back() = count_;
    view.follow(inputs[0].ndim() - 1, x.ndim() - 1);
    return view_node(inputs[0], view);
  }

  Expr with(const Node& node, std::vector<Expr> inputs) const {
    if (const auto* compute = node.as<Node::Compute>())
      return compute_node(*compute, node.dtype, std::move(inputs), node.flags());
    return make_node(node.kind, node.dtype, with_columns(node.shape, count_), std::move(inputs),
                     node.flags());
  }

  Expr columns_of(const Expr& x, const Shape& whole) const {
    if (!indices_) return view_node(x, View::range(x.shape(), x.ndim() - 1, first_, count_));
    const Shape shape = with_columns(whole, 1);
    return gather_node(reshape(*indices_, shape), broadcast_to(x, whole), shape.size() - 1, shape);
  }

  /// The diagonals of small products: a few rows, times the columns that they have chosen.
  Expr chosen_sums(const Node& product) const {
    const Expr &a = product.inputs[0], &b = product.inputs[1], &indices = indices_.value();
    const std::int64_t rows = indices.size(), k = a.shape().back();
    std::int64_t side = 64;
    while (rows % side != 0) --side;
    const Expr columns = matrix_transpose(reshape(b, {k, b.shape().back()}));
    const Expr chosen = gather_node(reshape(indices, {rows, 1}), columns, 0, {rows, k});
    const Shape tiles{rows / side, side, k};
    const Expr squares =
        make_node(product.kind, product.dtype, {rows / side, side, side},
                  {reshape(a, tiles), matrix_transpose(reshape(chosen, tiles))}, product.flags());
    return reshape(diagonal(squares, 0, 1, 2), with_columns(product.shape, 1));
  }

  std::int64_t first_ = 0;
  std::int64_t count_ = 1;
  std::optional<Expr> indices_;
  /// Each entry keeps its node alive, so that no other gets its address.
  std::unordered_map<const Node*, std::pair<Expr, Expr>> built_;
};

enum class Reading : std::uint8_t {
  other,
  /// An element-wise step after a huge product.
  step,
  block,
  one_of_each_row,
  /// It needs nothing but the product, whose epilogue can then start it.
  early_reduction,
  /// It needs the result of another.
  late_reduction,
};

/// How each vertex reads a huge product. Empty if none is read in blocks, or one is needed whole.
std::vector<Reading> find_readings(const Graph& graph) {
  std::vector<Reading> readings(static_cast<std::size_t>(graph.size()));
  std::vector<bool> is_late(readings.size());
  const auto is_step = [&](Handle vertex) { return readings[vertex] == Reading::step; };
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const Node& node = graph.node(vertex);
    const std::span inputs = graph.inputs(vertex);
    // `logsumexp` needs the greatest element only after its runs are summed.
    const std::span needed =
        node.applies(ops::relative_power_definition) ? inputs.first(2) : inputs;
    const bool follows = std::ranges::any_of(needed, [&](Handle input) { return is_late[input]; });
    const auto step = std::ranges::find_if(inputs, is_step);
    Reading& own = readings[vertex];
    if (step == inputs.end()) {
      own = is_huge_product(node) ? Reading::step : Reading::other;
    } else if (keeps_columns(node, step - inputs.begin()) &&
               graph.expr(vertex).size() == graph.expr(*step).size()) {
      own = Reading::step;
    } else if (block_read_by(node)) {
      own = Reading::block;
    } else if (takes_one_of_each_row(node)) {
      own = Reading::one_of_each_row;
    } else if (node.as<Node::Reduce>() != nullptr) {
      own = follows && inputs.size() == 1 ? Reading::late_reduction : Reading::early_reduction;
    } else {
      return {};
    }
    is_late[vertex] = !is_huge_product(node) && (follows || own > Reading::step);
  }
  return std::ranges::any_of(graph.roots(), is_step) ? std::vector<Reading>() : readings;
}

}  // namespace

bool is_huge_product(const Node& node) {
  if (node.as<Node::Matmul>() == nullptr || node.inputs.size() > 2) return false;
  const Expr &a = node.inputs[0], &b = node.inputs[1];
  const std::int64_t size = element_count(node.shape), columns = node.shape.back();
  return size >= min_size && columns >= min_columns && size >= 4 * a.size() &&
         b.size() == columns * a.shape().back() && size >= b.size() / 4;
}

Graph recompute_products(Graph graph) {
  if (!graph.has_any(kinds_of<Node::Matmul>)) return graph;
  const std::vector<Reading> readings = find_readings(graph);
  const auto is_part = [](Reading reading) {
    return reading == Reading::block || reading == Reading::one_of_each_row;
  };
  if (std::ranges::none_of(readings, is_part)) return graph;

  std::map<std::pair<std::int64_t, std::int64_t>, Narrowing> blocks;
  const auto block_of = [&](const Expr& x, std::int64_t first, std::int64_t count) {
    return blocks.try_emplace({first, count}, first, count).first->second.of(x, x.shape());
  };
  return apply_rule(std::move(graph), kinds_of<Node::AffineView, Node::Gather, Node::Reduce>,
                    [&](const Expr& expr, Handle vertex) -> std::optional<Expr> {
                      const Node& node = node_of(expr);
                      const Expr& x = node.inputs.back();
                      if (readings[vertex] == Reading::block) {
                        const auto [first, count] = block_read_by(node).value();
                        View view = *node.as_view();
                        view.sources[x.ndim() - 1].start = 0;
                        return view_node(block_of(x, first, count), view);
                      }
                      const std::int64_t columns = x.ndim() > 0 ? x.shape().back() : 1;
                      if (readings[vertex] == Reading::one_of_each_row) {
                        const Expr& indices = node.inputs[0];
                        return choose_node((indices >= -columns) & (indices < columns),
                                           Narrowing(indices).of(x, x.shape()),
                                           astype(0, x.dtype()), node.keeps_bits);
                      }
                      if (readings[vertex] != Reading::late_reduction) return {};
                      return with_inputs(node, {Narrowing(0, columns).of(x, x.shape())});
                    });
}

}  // namespace fusewise::rewrite
