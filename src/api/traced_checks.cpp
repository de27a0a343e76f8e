#include "api/traced_checks.hpp"

#include "core/scalar_bits.hpp"

namespace fusewise {

TracedChecks::TracedChecks(const Trace& trace) : checks_(trace.checks) {
  std::vector<kernel::Destination> destinations;
  kernel::Request request{.roots = {},
                          .destinations = {},
                          .device = cpu(),
                          .arguments = trace.examples,
                          .trace = trace.id,
                          .computes_scalars = true};
  for (const ScalarCheck& check : checks_) {
    for (const Expr& scalar : check.scalars) {
      const Node& node = node_of(scalar);
      // This refuses another trace's.
      if (const auto* parameter = node.as<Node::Parameter>())
        kernel::argument_of(*parameter, request);
      if (node.inputs.empty()) continue;
      computed_.push_back(scalar);
      destinations.push_back({widest_dtype(scalar.dtype()), {}});
    }
  }
  if (computed_.empty()) return;
  request.roots = computed_;
  request.destinations = destinations;
  std::pmr::monotonic_buffer_resource arena;
  pipeline_.emplace(request, kernel::draft(request, arena));
}

void TracedChecks::run(std::span<const Argument> arguments) const {
  std::vector<Tensor> results;
  results.reserve(computed_.size());
  for (const Expr& scalar : computed_) results.push_back(empty({}, widest_dtype(scalar.dtype())));
  if (pipeline_) pipeline_->run(arguments, results, 0, nullptr, {});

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
        values.push_back(read_scalar(result->data(), result->dtype()));
        ++result;
      }
    }
    check(values);
  }
}

}  // namespace fusewise
