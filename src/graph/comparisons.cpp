#include "graph/comparisons.hpp"

#include <fusewise/operations.hpp>

#include "ops/casts.hpp"

namespace fusewise {
namespace {

/// Whether float32 holds a scalar as it is.
bool is_float32_literal(const Expr& x) {
  const Scalar* scalar = node_of(x).as<Scalar>();
  return scalar != nullptr && scalar->as<float>() == scalar->as<double>();
}

/// A float64 with the sign of `integer - real`.
Expr difference(const Expr& integer, const Expr& real) {
  const bool is_weak = node_of(integer).is_weak && node_of(real).is_weak;
  return compute_node({&ops::difference_definition, 0, {integer.dtype(), float64}}, float64,
                      {integer, real}, {.is_weak = is_weak});
}

std::optional<std::vector<Expr>> integer_first(const Expr& integer, const Expr& other) {
  const bool is_scalar = node_of(other).is_weak;
  // An integer scalar takes the dtype of the floats, as any scalar does.
  if (node_of(integer).is_weak && !is_scalar) return std::nullopt;

  const int bits = bit_width(integer.dtype());
  if (bits <= 16 && !node_of(integer).is_weak && !(is_scalar && is_complex(other.dtype()))) {
    if (!is_scalar || is_float32_literal(other)) return std::nullopt;
    // Any number between two integers compares as their midpoint does, which float32 holds.
    const Expr whole = floor(other);
    return std::vector{astype(integer, float32), where(other == whole, whole, whole + 0.5)};
  }

  const Expr stored = is_scalar ? other : astype(other, other.dtype());
  if (bits <= 32) return std::vector{astype(integer, float64), stored};
  if (!is_complex(other.dtype())) return {{difference(integer, stored), 0.0}};
  return {{where(imag(stored) == 0.0, difference(integer, real(stored)), 1.0), 0.0}};
}

/// Whether comparing `x` with `limit` would round it at each element.
bool would_round(const Expr& x, const Expr& limit) {
  const Node& node = node_of(x);
  return is_half(node.dtype) && !node.is_weak && !node.keeps_bits && node_of(limit).is_weak &&
         !is_complex(limit.dtype());
}

Expr rounding_bound(const Expr& limit, DType dtype, bool is_least) {
  const Node::Compute compute{
      &ops::rounding_bound_definition, is_least ? ops::rounding_bound_least : 0, {dtype}};
  return compute_node(compute, float32, {astype(limit, dtype)}, {.is_weak = true});
}

}  // namespace

std::optional<std::vector<Expr>> without_rounding(const Expr& a, const Expr& b, bool is_less) {
  if (would_round(a, b)) return {{promote_to(a, float32), rounding_bound(b, a.dtype(), is_less)}};
  if (would_round(b, a)) return {{rounding_bound(a, b.dtype(), !is_less), promote_to(b, float32)}};
  return std::nullopt;
}

std::optional<std::vector<Expr>> exactly_comparable(const Expr& a, const Expr& b) {
  const bool a_is_float = kind_of(a.dtype()) >= Kind::floating;
  if (a_is_float == (kind_of(b.dtype()) >= Kind::floating)) return std::nullopt;
  if (!a_is_float) return integer_first(a, b);
  std::optional<std::vector<Expr>> pair = integer_first(b, a);
  if (pair) std::ranges::reverse(*pair);
  return pair;
}

}  // namespace fusewise
