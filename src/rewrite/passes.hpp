#pragma once

// Passes from graph to graph. None changes a bit of any result, or knows a device.

#include <functional>

#include "graph/build.hpp"
#include "graph/graph.hpp"

namespace fusewise::rewrite {

/// Gives what to put in place of an expression, if anything.
using Rule = std::function<std::optional<Expr>(const Expr&)>;

/// Shows `rule` each node of some kinds once, from the leaves up, with its inputs already
/// rewritten.
Graph apply_rule(Graph graph, std::uint32_t kinds, const Rule& rule);

Graph expand_composites(Graph graph);
/// A masked view becomes a concat of its inside and its borders.
Graph expand_masks(Graph graph);
/// Builds the 64-bit formula of an untyped node for the consumers that read it as 64 bits.
Graph widen_untyped(Graph graph);
/// Leaves reductions of one axis each, in the documented order.
Graph split_reductions(Graph graph);
/// Makes one view of a view of a view, and the same for reshapes.
Graph compose_views(Graph graph);
/// `take(f(x), i)` becomes `f(take(x, i))` where that computes less.
Graph sink_gathers(Graph graph);
/// `f(concat(a, b), y)` becomes `concat(f(a, y[:n]), f(b, y[n:]))`, so that kernels write the parts
/// straight into the result.
Graph hoist_concats(Graph graph);
/// `view_node`, but a view of a concat of few parts is a concat of views of those that it reaches.
Expr view_of_parts(const Expr& x, const View& view);
/// Appends to `compared` the scalars whose being equal to others made it merge something.
Graph merge_common_subexpressions(Graph graph, std::pmr::vector<Expr>& compared);
/// `exp(x - max(x))` needs no test for overflow.
Graph specialize_exp(Graph graph);

/// All of those. With `FUSEWISE_PRINT_PASSES` set, it prints the graph after each that changes it.
Graph run_passes(Graph graph, std::pmr::vector<Expr>& compared);

}  // namespace fusewise::rewrite
