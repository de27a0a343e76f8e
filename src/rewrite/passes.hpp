#pragma once

// Passes from graph to graph. None changes a bit of any result.

#include <functional>

#include "graph/build.hpp"
#include "graph/graph.hpp"

namespace fusewise::rewrite {

/// Gives what to put in place of an expression, if anything.
using Rule = std::function<std::optional<Expr>(const Expr&)>;

/// Shows `rule` each node of some kinds once, from the leaves up, with its inputs already
/// rewritten.
Graph apply_rule(Graph graph, std::uint32_t kinds, const Rule& rule);

/// The same for a rule that has analysed the graph, and so also takes the node's vertex.
Graph apply_rule(Graph graph, std::uint32_t kinds,
                 const std::function<std::optional<Expr>(const Expr&, Handle)>& rule);

/// All that the passes know of where a graph will run.
struct Setting {
  /// Of the longest row that a kernel can keep `Node::PartialSums` for.
  std::int64_t max_summed_row_bytes = 0;
  /// Whether the tensor parameter at a position is contiguous along its last axis.
  std::function<bool(std::size_t)> has_contiguous_rows = {};
  /// Whether it is a view of overlapping windows.
  std::function<bool(std::size_t)> has_windows = [](std::size_t /*position*/) { return false; };
  /// The most loads that the taps of a window may be unrolled into.
  int max_loads_of_taps = 0;
  bool sorts_can_sum = false;
  /// The fewest elements that `Node::PartialSums` pay for.
  std::int64_t min_summed_size = 0;
};

Graph expand_composites(Graph graph, const Setting& setting = {});
/// A view that is padded with a constant becomes a concat of its inside and its borders, unless a
/// window slides over it, or it meets one with other borders. Those that remain move down to the
/// tensors that they can load from.
Graph expand_masks(Graph graph);
/// Builds the 64-bit formula of an untyped node for the consumers that read it as 64 bits.
Graph widen_untyped(Graph graph);
/// Turns the first steps of a reduction of overlapping windows into element-wise work on their
/// taps, as far as one kernel has room.
Graph unroll_windows(Graph graph, const Setting& setting);
/// Leaves reductions of one axis each, in the documented order.
Graph split_reductions(Graph graph);
/// Turns a reduction of a few elements into element-wise work on slices, which needs no rows of its
/// own and so can be part of another reduction.
Graph unroll_short_reductions(Graph graph);
/// Turns a large product with a tiny K and few rows or columns, such as points times a rotation,
/// into element-wise work.
Graph unroll_short_products(Graph graph);
/// The same tree as a reduction along `axis`, but element-wise.
std::vector<Expr> unrolled(std::vector<Expr> tuple, ops::Reducer reducer, std::size_t axis);
/// A reduction as one step for each axis. The first are element-wise, up to `max_unrolled` slices.
std::vector<Expr> one_axis_at_a_time(std::vector<Expr> tuple, const Node::Reduce& reduce,
                                     std::int64_t max_unrolled);
/// `f(reshape(x), y)` becomes `reshape(f(x, reshape(y)))` where strides could not follow the first
/// reshape.
Graph hoist_reshapes(Graph graph);
/// Makes one view of a view of a view, and the same for reshapes.
Graph compose_views(Graph graph);
/// Attention reads the keys and values of grouped heads where they are, not copies for each head.
Graph share_repeated_heads(Graph graph);
/// `f(a @ b)[i]` becomes `f(a[i] @ b)`, if nothing needs the rest of the product.
Graph slice_products(Graph graph);
/// A huge product that is only reduced, sliced and indexed is never stored: each slice gets a
/// product of its own, and so do the indexed elements.
Graph recompute_products(Graph graph);
bool is_huge_product(const Node& node);
/// `take(f(x), i)` becomes `f(take(x, i))` where that computes less.
Graph sink_gathers(Graph graph);
/// `f(concat(a, b), y)` becomes `concat(f(a, y[:n]), f(b, y[n:]))`, so that kernels write the parts
/// straight into the result.
Graph hoist_concats(Graph graph);
/// `view_node`, but a view of a concat of few parts is a concat of views of those that it reaches.
Expr view_of_parts(const Expr& x, const View& view);
/// Does once what depends only on a divisor that many elements share. Integer division by a host
/// scalar becomes a multiplication and a shift.
Graph prepare_divisors(Graph graph);
/// Its rule for one node.
std::optional<Expr> with_prepared_divisor(const Expr& expr);
/// Appends to `compared` the scalars whose being equal to others made it merge something.
Graph merge_common_subexpressions(Graph graph, std::pmr::vector<Expr>& compared);
/// `exp(x - max(x))` needs no test for overflow.
Graph specialize_exp(Graph graph);

/// All of those. With `FUSEWISE_PRINT_PASSES` set, it prints the graph after each that changes it.
Graph run_passes(Graph graph, std::pmr::vector<Expr>& compared, const Setting& setting);

/// If a large product is only reduced along its rows or columns, its epilogue reduces runs of them,
/// and it never reaches memory. This follows the other passes, and is absent if it changes nothing.
std::optional<Graph> reduce_in_epilogues(const Graph& graph);

/// Where both the rows and the columns of a large tensor are reduced, the kernel for the rows also
/// takes the first steps of the columns' sums. The tensor is then read only once. This follows the
/// split into stages, and is absent if it changes nothing.
std::optional<Graph> sum_columns_with_rows(const Graph& graph, const Setting& setting);

}  // namespace fusewise::rewrite
