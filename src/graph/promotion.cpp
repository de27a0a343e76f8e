#include "graph/promotion.hpp"

#include "core/fail.hpp"
#include "graph/node.hpp"

namespace fusewise {
namespace {

DType promote_weak(DType a, DType b) { return std::max(a, b); }

DType meet(DType strong, DType weak) {
  if (kind_of(weak) <= kind_of(strong)) return strong;
  if (kind_of(weak) == Kind::integer) return weak;
  const DType real = to_floating(strong);
  if (kind_of(weak) == Kind::floating) return real;
  return real == float64 ? complex128 : complex64;
}

}  // namespace

DType promote(std::string_view operation, std::span<const Expr> operands) {
  std::optional<DType> strong;
  DType weak = bool_;
  try {
    for (const Expr& operand : operands) {
      const Node& node = node_of(operand);
      if (node.is_weak) {
        weak = promote_weak(weak, node.dtype);
      } else {
        strong = result_type(strong.value_or(node.dtype), node.dtype);
      }
    }
  } catch (const TypeError& error) {
    fail<TypeError>("{}: {}", operation, error.what());
  }
  return strong ? meet(*strong, weak) : weak;
}

DType fill_dtype(DType weak) {
  if (kind_of(weak) < Kind::floating) return weak;
  return kind_of(weak) == Kind::floating ? float32 : complex64;
}

bool stays_untyped(DType dtype, std::span<const Expr> inputs) {
  if (widen(dtype) == dtype) return false;
  bool has_float = false;
  for (const Expr& input : inputs) {
    const Node& node = node_of(input);
    if (traits(node.dtype).kind < Kind::floating) continue;
    if (!node.is_weak && !node.is_untyped) return false;
    has_float = true;
  }
  return has_float;
}

DType source_dtype(const Expr& x, DType dtype) {
  return node_of(x).is_untyped && real_dtype(dtype) == float64 ? widen(x.dtype()) : x.dtype();
}

DType to_floating(DType dtype) {
  if (kind_of(dtype) >= Kind::floating) return dtype;
  return bit_width(dtype) == 64 ? float64 : float32;
}

}  // namespace fusewise
