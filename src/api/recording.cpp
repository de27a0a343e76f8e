// A trace, and the closure that it becomes. prepare.cpp makes it into a plan instead.

#include "api/recording.hpp"

#include <fusewise/operations.hpp>
#include <fusewise/views.hpp>
#include <map>

#include "api/origins.hpp"
#include "api/program.hpp"
#include "api/traced_checks.hpp"
#include "api/updates.hpp"
#include "core/fail.hpp"
#include "core/float_mode.hpp"
#include "core/scalar_bits.hpp"
#include "core/stack.hpp"
#include "exec/outputs.hpp"
#include "rewrite/passes.hpp"

namespace fusewise::detail {
namespace {

/// As writing them to `out` would leave them.
std::vector<Expr> converted(std::span<const Expr> results, std::span<const Tensor> out) {
  exec::check_output_count("fuse", results.size(), out.size());
  const std::pmr::vector<Expr> typed =
      exec::converted_for_outputs(results, {"fuse", out}, std::pmr::get_default_resource());
  std::vector<Expr> values(typed.begin(), typed.end());
  for (std::size_t i = 0; i < out.size(); ++i) {
    const TensorData& data = out[i].internals();
    exec::check_writable("fuse", values[i], data.layout, data.dtype);
    if (values[i].dtype() != data.dtype) values[i] = astype(values[i], data.dtype);
    values[i] = broadcast_to(values[i], data.layout.shape);
  }
  return values;
}

}  // namespace

struct Closure::Data {
  Data(Trace& traced, std::span<const Expr> parameters, std::vector<Expr> exprs,
       const PrepareOptions& options)
      : trace(traced.id), is_repeatable(!traced.has_side_effects), arguments(parameters.size()) {
    for (std::size_t i = 0; i < arguments; ++i) {
      const std::shared_ptr<Elements>& elements = traced.arguments[i];
      if (!elements || !elements->first_written) continue;
      updated.push_back(i);
      exprs.push_back(elements->read({}));
    }
    updates.take_from(traced);
    for (const auto& [input, is_private] : find_inputs(exprs)) {
      updates.note_captured(input->original());
      input->follow_for(trace, is_private);
    }
    if (!traced.checks.empty()) checks.emplace(traced);

    auto pure = std::make_shared<Program::Data>(options.order, options.precision);
    for (std::size_t i = 0; i < arguments; ++i) {
      const auto* tensor = std::get_if<Tensor>(&traced.examples[i]);
      std::ignore = pure->add_parameter(parameters[i], parameters[i].dtype(),
                                        tensor != nullptr ? tensor->strides() : Strides());
    }
    pure->add_results(lift_leaves(exprs, *pure));
    program = Program(std::move(pure));
  }

  /// The expressions over the parameters of `pure`, which gains one for each tensor that they hold.
  std::vector<Expr> lift_leaves(std::span<const Expr> exprs, Program::Data& pure) {
    std::map<const TensorData*, Expr> lifted;
    const auto lift = [&](const Expr& leaf) {
      if (const auto* parameter = node_of(leaf).as<Node::Parameter>()) {
        check_trace(*parameter, trace);
        return pure.parameters[parameter->position];
      }
      const Tensor& tensor = node_of(leaf).as_input()->tensor(trace);
      if (const auto found = lifted.find(&tensor.internals()); found != lifted.end())
        return found->second;
      captured.push_back(leaf);
      return lifted
          .emplace(&tensor.internals(), pure.add_parameter(leaf, leaf.dtype(), tensor.strides()))
          .first->second;
    };
    const Graph graph = rewrite::apply_rule(Graph({exprs.begin(), exprs.end()}),
                                            kinds_of<Node::Parameter, Node::TensorInput>, lift);
    std::vector<Expr> roots;
    for (const Handle root : graph.roots()) roots.push_back(graph.expr(root));
    return roots;
  }

  std::uint64_t trace;
  bool is_repeatable;
  std::size_t arguments;
  Program program{nullptr};
  std::vector<Expr> captured;
  std::vector<std::size_t> updated;
  Updates updates;
  std::optional<TracedChecks> checks;
};

const Program& Closure::program() const { return data_->program; }
const std::vector<std::size_t>& Closure::updated() const { return data_->updated; }
bool Closure::is_repeatable() const { return data_->is_repeatable; }
bool Closure::has_checks() const { return data_->checks || !data_->updated.empty(); }

std::vector<Tensor> Closure::captured() const {
  std::vector<Tensor> tensors;
  for (const Expr& leaf : data_->captured) {
    const Tensor& tensor = tensors.emplace_back(node_of(leaf).as_input()->tensor(data_->trace));
    check_origins(std::array{&tensor.internals()}, current_stream(tensor.device()));
  }
  return tensors;
}

void Closure::check(std::span<const Argument> arguments) const {
  if (arguments.size() < data_->arguments) throw TypeError("fuse: too few arguments to check.");
  const std::span own = arguments.first(data_->arguments);
  with_deep_stack([&] {
    const DefaultFloatMode mode;
    if (data_->checks) data_->checks->run(own);
    data_->updates.find_targets(own, {});
  });
}

Recording::Recording(std::vector<Argument> examples) : data_(std::make_unique<Data>()) {
  for (Argument& example : examples) std::ignore = add_parameter(std::move(example));
}

Recording::~Recording() = default;

std::span<const Expr> Recording::parameters() const { return data_->parameters; }
bool Recording::is_current() const { return Trace::current() == &data_->trace; }

Expr Recording::add_parameter(Argument example) {
  auto& [examples, parameters, tracked, trace] = *data_;
  const Node::Parameter parameter{examples.size(), trace.id};
  const auto* tensor = std::get_if<Tensor>(&examples.emplace_back(std::move(example)));
  trace.examples = examples;
  trace.arguments.emplace_back();
  return parameters.emplace_back(
      tensor != nullptr
          ? parameter_node(parameter, tensor->dtype(), tensor->shape(), tensor->device())
          : parameter_node(parameter, dtype_of_scalar(std::get<Scalar>(examples.back())), {}, {}));
}

Closure Recording::close(std::vector<Expr> results, const PrepareOptions& options) {
  std::shared_ptr<const Closure::Data> closed;
  with_deep_stack([&] {
    const DefaultFloatMode mode;
    if (!options.out.empty()) results = converted(results, options.out);
    closed =
        std::make_shared<Closure::Data>(data_->trace, parameters(), std::move(results), options);
  });
  return Closure(std::move(closed));
}

Tensor elements_of(const Expr& input) {
  const Input* own = node_of(input).as_input();
  if (own == nullptr) throw TypeError("fuse: expected a tensor, not a formula.");
  return own->tensor();
}

}  // namespace fusewise::detail
