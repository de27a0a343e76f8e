#include "ops/catalogue.hpp"
#include "ops/shared_divisors.hpp"
#include "rewrite/passes.hpp"

namespace fusewise::rewrite {
namespace {

using ops::Code;
using ops::DivisorPart;

bool applies(const Node& node, Code code) { return node.applies(ops::row(code).definition); }

/// The divisor's parts are host scalars too, so the prelude computes them.
Expr quotient_of(const Node& division) {
  const DType dtype = division.as<Node::Compute>()->operand_dtypes[0];
  Node::Compute quotient{&ops::quotient_definition, 0, {dtype}};
  std::vector<Expr> operands{division.inputs[0]};
  for (const DivisorPart part :
       {DivisorPart::multiplier, DivisorPart::addend, DivisorPart::shift, DivisorPart::threshold}) {
    if (part == DivisorPart::threshold && !traits(dtype).is_signed) continue;
    const DType own = quotient.operand_dtypes[operands.size()] = part_dtype(part, dtype);
    const Node::Compute compute{
        &ops::divisor_part_definition, static_cast<std::uint32_t>(part), {dtype}};
    operands.push_back(compute_node(compute, own, {division.inputs[1]}));
  }
  return compute_node(quotient, division.dtype, std::move(operands), division.flags());
}

std::optional<Expr> by_host_scalar(const Node& node) {
  if (node.is_host_scalar() || !node_of(node.inputs[1]).is_host_scalar()) return {};
  if (applies(node, Code::floor_divide)) return quotient_of(node);
  const DType dtype = node.as<Node::Compute>()->operand_dtypes[0];
  const Node::Compute rest{
      applies(node, Code::fmod) ? &ops::fmod_definition : &ops::remainder_definition,
      0,
      {dtype, dtype, dtype}};
  return compute_node(rest, node.dtype, {node.inputs[0], node.inputs[1], quotient_of(node)},
                      node.flags());
}

/// A thread's elements are usually neighbours along the last axis.
std::optional<Expr> by_shared_float(const Node& node) {
  const auto varies = [](const Shape& shape) { return !shape.empty() && shape.back() > 1; };
  Node::Compute compute = *node.as<Node::Compute>();
  if (kind_of(compute.operand_dtypes[0]) != Kind::floating || !varies(node.shape) ||
      varies(node.inputs[1].shape()))
    return {};
  compute.definition = &ops::shared_divide_definition;
  return compute_node(compute, node.dtype, std::vector(node.inputs), node.flags());
}

}  // namespace

std::optional<Expr> with_prepared_divisor(const Expr& expr) {
  const Node& node = node_of(expr);
  if (applies(node, Code::divide)) return by_shared_float(node);
  const bool is_whole = applies(node, Code::floor_divide) || applies(node, Code::remainder) ||
                        applies(node, Code::fmod);
  return is_whole && kind_of(node.dtype) == Kind::integer ? by_host_scalar(node) : std::nullopt;
}

Graph prepare_divisors(Graph graph) {
  return apply_rule(std::move(graph), kinds_of<Node::Compute>, with_prepared_divisor);
}

}  // namespace fusewise::rewrite
