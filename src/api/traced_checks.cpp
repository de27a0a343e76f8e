#include "api/traced_checks.hpp"

namespace fusewise {

TracedChecks::TracedChecks(const Trace& trace) : checks_(trace.checks) {
  for (const ScalarCheck& check : checks_) {
    for (const Expr& scalar : check.scalars) {
      const Node& node = node_of(scalar);
      if (const auto* parameter = node.as<Node::Parameter>()) check_trace(*parameter, trace.id);
      if (!node.inputs.empty()) computed_.push_back(scalar);
    }
  }
  if (computed_.empty()) return;
  function_.emplace(
      computed_,
      exec::Call{
          .operation = "prepare", .out = {}, .arguments = trace.examples, .trace = trace.id});
}

void TracedChecks::run(std::span<const Argument> arguments) const {
  std::vector<Tensor> results;
  results.reserve(computed_.size());
  for (const Expr& scalar : computed_) results.push_back(empty({}, scalar.dtype()));
  if (function_) function_->run(arguments, {results, 0, {}});

  auto result = results.begin();
  std::vector<Scalar> values;
  for (const auto& [scalars, check] : checks_) {
    values.clear();
    for (const Expr& scalar : scalars) {
      const Node& node = node_of(scalar);
      if (const auto* parameter = node.as<Node::Parameter>()) {
        values.push_back(std::get<Scalar>(arguments[parameter->position]));
      } else if (const auto* literal = node.as<Scalar>()) {
        values.push_back(*literal);
      } else {
        values.push_back((result++)->item());
      }
    }
    check(values);
  }
}

}  // namespace fusewise
