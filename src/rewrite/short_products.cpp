#include <fusewise/operations.hpp>

#include "rewrite/passes.hpp"

namespace fusewise::rewrite {
namespace {

/// Such products would leave most of any tile empty.
constexpr std::int64_t max_extent = 8, min_size = 1 << 12;

bool is_short(const Node& product) {
  const Shape& shape = product.shape;
  const DType dtype = product.inputs[0].dtype();
  return (dtype == float32 || dtype == float64) &&
         product.as<Node::Matmul>()->options.path == MatmulPath::automatic &&
         product.inputs[0].shape().back() <= max_extent &&
         std::min(shape.back(), shape[shape.size() - 2]) <= max_extent &&
         element_count(shape) >= min_size;
}

}  // namespace

Graph unroll_short_products(Graph graph) {
  return apply_rule(
      std::move(graph), kinds_of<Node::Matmul>, [](const Expr& expr) -> std::optional<Expr> {
        const Node& node = node_of(expr);
        if (!is_short(node)) return {};
        const Expr &a = node.inputs[0], &b = node.inputs[1];
        // The one chunk of kernel/summation.hpp, and then its total.
        Expr chunk = 0;
        for (std::int64_t k = 0; k < a.shape().back(); ++k) {
          chunk = fma(view_node(a, View::range(a.shape(), a.ndim() - 1, k, 1)),
                      view_node(b, View::range(b.shape(), b.ndim() - 2, k, 1)), chunk);
        }
        return chunk + 0;
      });
}

}  // namespace fusewise::rewrite
