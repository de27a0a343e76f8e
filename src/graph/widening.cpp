#include "graph/widening.hpp"

namespace fusewise {

std::optional<std::vector<Expr>> widen_operands(std::span<const Expr> operands) {
  bool has_float = false;
  for (const Expr& operand : operands) {
    const Node& node = node_of(operand);
    if (traits(node.dtype).kind < Kind::floating) continue;
    if (!node.is_weak && !node.widened) return std::nullopt;
    has_float = true;
  }
  if (!has_float) return std::nullopt;
  std::vector<Expr> twins;
  twins.reserve(operands.size());
  for (const Expr& operand : operands) twins.push_back(source_for(float64, operand));
  return twins;
}

}  // namespace fusewise
