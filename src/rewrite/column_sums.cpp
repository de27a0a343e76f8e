#include <algorithm>
#include <bit>
#include <map>

#include "core/dtype_traits.hpp"
#include "rewrite/passes.hpp"

namespace fusewise::rewrite {
namespace {

/// Several runs, and rows that fill a warp.
constexpr std::int64_t min_extent = 32, min_row_length = 64;
/// A longer row counts as this long, so that there are enough runs to keep a device busy.
constexpr std::int64_t max_counted_length = 4096;
/// A smaller tensor is in the cache. It gains only from a kernel that visits its rows again anyway.
constexpr std::int64_t min_uncached_size = 1 << 23;

struct Family {
  /// Those that its rows read, as `Beneath` has them.
  std::uint64_t tensors = 0;
  /// The sums of its columns that read some of those.
  int count = 0;
  /// Whether a formula of its shape needs the totals of its rows.
  bool has_second_pass = false;
};

struct Beneath {
  /// A bit for each large tensor that it reads along rows. Some share a bit, if there are many.
  std::uint64_t tensors = 0;
  /// Whether it reads a large tensor in some other way, or needs the totals of some columns.
  bool has_columns = false;
  /// Whether it needs the totals of some rows.
  bool has_rows = false;
};

bool keeps_rows(const Node& node, std::int64_t min_size) {
  if (node.as<Node::Reshape>() != nullptr)
    return node.inputs[0].ndim() > 0 && !node.shape.empty() &&
           node.inputs[0].shape().back() == node.shape.back();
  const View* view = node.as_view();
  if (view == nullptr) return node.as<Node::Compute>() != nullptr;
  const View::Source& last = view->sources[std::max<std::size_t>(node.inputs[0].ndim(), 1) - 1];
  return node.inputs[0].size() < min_size || (last.step == 1 && last.axis + 1 == node.shape.size());
}

bool reduces_rows(const Node& node) {
  const auto* reduce = node.as<Node::Reduce>();
  return reduce != nullptr && reduce->axes[node.shape.size() - 1];
}

std::vector<Beneath> survey(const Graph& graph, const Setting& setting) {
  std::vector<Beneath> all(static_cast<std::size_t>(graph.size()));
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const Node& node = graph.node(vertex);
    Beneath& own = all[vertex];
    if (const auto* tensor = node.as<Node::Parameter>();
        tensor && element_count(node.shape) >= setting.min_summed_size) {
      own = {std::rotl(std::uint64_t{1}, static_cast<int>(tensor->position)),
             !setting.has_contiguous_rows(tensor->position)};
    }
    for (const Handle input : graph.inputs(vertex)) {
      own.tensors |= all[input].tensors;
      own.has_columns = own.has_columns || all[input].has_columns;
      own.has_rows = own.has_rows || all[input].has_rows;
    }
    own.has_rows = own.has_rows || reduces_rows(node);
    if (!node.inputs.empty() && own.tensors != 0 && !keeps_rows(node, setting.min_summed_size) &&
        !reduces_rows(node))
      own.has_columns = true;
  }
  return all;
}

std::int64_t row_bytes(const Expr& x) {
  return x.shape().back() * traits(traits(x.dtype()).compute).bits / 8;
}

bool sums_large_columns(const Node& node, const Setting& setting) {
  const auto* reduce = node.as<Node::Reduce>();
  if (reduce == nullptr || reduce->reducer != ops::Reducer::sum || reduces_rows(node) ||
      kind_of(node.dtype) != Kind::floating) {
    return false;
  }
  const Expr& x = node.inputs[0];
  const std::int64_t length = x.shape().back();
  return length >= min_row_length &&
         x.size() / length * std::min(length, max_counted_length) >= setting.min_summed_size &&
         x.size() / element_count(node.shape) >= min_extent &&
         row_bytes(x) <= setting.max_summed_row_bytes;
}

}  // namespace

std::optional<Graph> sum_columns_with_rows(const Graph& graph, const Setting& setting) {
  std::vector<Handle> columns, rows;
  for (Handle vertex = 0; graph.has_any(kinds_of<Node::Reduce>) && vertex < graph.size();
       ++vertex) {
    if (sums_large_columns(graph.node(vertex), setting)) columns.push_back(vertex);
    if (reduces_rows(graph.node(vertex))) rows.push_back(vertex);
  }
  if (columns.empty() || rows.empty()) return {};

  const std::vector<Beneath> all = survey(graph, setting);
  const auto summed = [&](Handle reduction) { return graph.inputs(reduction)[0]; };
  std::map<Shape, Family, std::remove_const_t<decltype(std::ranges::lexicographical_compare)>>
      families;
  for (const Handle row : rows) {
    if (!all[row].has_columns) families[graph.node(summed(row)).shape].tensors |= all[row].tensors;
  }
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    const auto family = families.find(graph.node(vertex).shape);
    if (family != families.end() && all[vertex].has_rows && !all[vertex].has_columns)
      family->second.has_second_pass = true;
  }
  std::erase_if(columns, [&](Handle column) {
    auto& [tensors, count, has_second_pass] = families[graph.node(summed(column)).shape];
    const bool shares =
        (has_second_pass || graph.expr(summed(column)).size() >= min_uncached_size) &&
        !all[summed(column)].has_columns && (all[summed(column)].tensors & tensors) != 0;
    count += shares ? 1 : 0;
    return !shares;
  });

  if (columns.empty()) return {};

  return apply_rule(
      copy_of(graph), kinds_of<Node::Reduce>,
      [&](const Expr& expr, Handle vertex) -> std::optional<Expr> {
        if (!std::ranges::binary_search(columns, vertex)) return {};
        const Node& node = node_of(expr);
        const Expr& x = node.inputs[0];
        // A longer run leaves less to store, but more totals wait for their siblings.
        const int run =
            2 * families[x.shape()].count * row_bytes(x) <= setting.max_summed_row_bytes ? 16 : 8;
        const std::size_t axis = axis_list(node.as<Node::Reduce>()->axes)[0];
        Shape shape = x.shape();
        shape[axis] = ceil_divide(shape[axis], run);
        return with_inputs(node, {make_node(Node::PartialSums{axis, run}, x.dtype(), shape, {x})});
      });
}

}  // namespace fusewise::rewrite
