// Formulas over placeholders, for bindings that run a backward pass apart from its forward pass.

#include <atomic>
#include <fusewise/error.hpp>

#include "api/factors.hpp"
#include "api/program.hpp"
#include "autodiff/joint_graph.hpp"
#include "core/dtype_traits.hpp"
#include "graph/build.hpp"

namespace fusewise::detail {

Expr placeholder(const Shape& shape, DType dtype, std::optional<Device> device) {
  static std::atomic<std::size_t> count = 0;
  constexpr std::uint64_t no_trace = UINT64_MAX;
  check_shape("placeholder", shape);
  return parameter_node({count++, no_trace}, dtype, shape, device);
}

std::vector<Expr> substitute(const std::vector<Expr>& exprs, const std::vector<Expr>& old_values,
                             const std::vector<Expr>& new_values) {
  if (old_values.size() != new_values.size())
    throw ValueError("substitute: each old value needs one new value.");
  return autodiff::substitute(exprs, old_values, new_values, false);
}

Expr stored(const Expr& x) { return barrier_node(x); }

std::vector<Expr> attention_statistics(const Expr& output) {
  if (node_of(output).as<Node::Attention>() == nullptr)
    throw ValueError("attention: only one with heads, queries and keys has statistics.");
  using Term = Node::AttentionLse::Term;
  const auto term = [&](Term which) {
    return make_node(Node::AttentionLse{which}, traits(output.dtype()).compute,
                     without_last(output.shape(), 1), {output}, {.is_untyped = false});
  };
  return {term(Term::reference), term(Term::weights)};
}

}  // namespace fusewise::detail
