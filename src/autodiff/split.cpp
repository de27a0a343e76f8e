// The forward and backward passes of a program.

#include <fusewise/fills.hpp>

#include "api/program.hpp"
#include "autodiff/backpropagate.hpp"
#include "autodiff/joint_graph.hpp"
#include "autodiff/paths.hpp"
#include "core/fail.hpp"
#include "core/float_mode.hpp"
#include "core/stack.hpp"
#include "graph/build.hpp"

namespace fusewise::detail {
namespace {

Expr with_dtype(const Expr& x, DType dtype) {
  return x.dtype() == dtype ? x : promote_to(x, dtype);
}

/// The gradients by some arguments of a program, given cotangents for some of its results.
struct Gradients {
  Gradients(const Program::Data& program, const std::vector<bool>& wanted,
            const std::vector<bool>& has_cotangent) {
    std::vector<Expr> outputs, inputs;
    for (std::size_t i = 0; i < has_cotangent.size(); ++i) {
      if (!has_cotangent[i]) continue;
      const TensorSpec& result = program.results[i];
      outputs.push_back(program.exprs[i]);
      cotangents.push_back(
          parameter_node({wanted.size() + i}, result.dtype, result.shape, result.device));
    }
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i]) inputs.push_back(program.parameters[i]);
    }
    const std::vector<bool> is_connected =
        autodiff::find_paths(outputs, program.parameters, wanted).from_parameter;
    for (std::size_t i = 0;
         const auto& found : autodiff::backpropagate(outputs, inputs, cotangents)) {
      const std::size_t argument = node_of(inputs[i++]).as<Node::Parameter>()->position;
      if (!found && !is_connected[argument]) continue;
      exprs.push_back(found ? *found : zeros_like(program.parameters[argument]));
      arguments.push_back(argument);
    }
  }

  /// Their positions follow those of the program's parameters.
  std::vector<Expr> cotangents;
  std::vector<Expr> exprs;
  std::vector<std::size_t> arguments;
};

}  // namespace

struct Split::Data {
  Data(const Program::Data& program, std::vector<bool> own_wanted) : wanted(std::move(own_wanted)) {
    is_differentiable = autodiff::find_paths(program.exprs, program.parameters, wanted).to_output;
    const Gradients gradients(program, wanted, is_differentiable);
    values = autodiff::choose_saved(
        {program.parameters, program.exprs, gradients.cotangents, gradients.exprs});

    std::vector<Expr> added;
    for (const auto& [value, holder, dtype, is_internal] : values) {
      saved.push_back(holder.value_or(wanted.size() + is_differentiable.size()));
      if (holder) continue;
      added.push_back(with_dtype(value, dtype));
      is_differentiable.push_back(!is_internal && kind_of(dtype) >= Kind::floating);
    }

    auto both = std::make_shared<Program::Data>(program.order, program.precision);
    both->parameters = program.parameters;
    both->buffers = program.buffers;
    both->exprs = program.exprs;
    both->results = program.results;
    both->add_results(added);
    forward = Program(std::move(both));
  }

  Backward backward(const std::vector<bool>& has_cotangent, bool keeps_composites) const {
    const Program::Data& first = forward.internals();
    const Gradients gradients(first, wanted, has_cotangent);
    auto second = std::make_shared<Program::Data>(first.order, first.precision);
    std::vector<Expr> old_values, new_values;
    for (const auto& [value, holder, dtype, is_internal] : values) {
      const Expr parameter = second->add_parameter(value, dtype);
      if (is_internal && keeps_composites) continue;
      old_values.push_back(value);
      new_values.push_back(with_dtype(parameter, value.dtype()));
    }
    for (const Expr& cotangent : gradients.cotangents) {
      old_values.push_back(cotangent);
      new_values.push_back(second->add_parameter(cotangent, cotangent.dtype()));
    }

    second->exprs =
        autodiff::substitute(gradients.exprs, old_values, new_values, !keeps_composites);
    for (const Expr& read : autodiff::parameters_of(second->exprs)) {
      const std::size_t position = node_of(read).as<Node::Parameter>()->position;
      if (position >= second->parameters.size() ||
          &node_of(read) != &node_of(second->parameters[position]))
        fail<Error>("internal error: a backward pass needs argument {}, which is not saved.",
                    position);
    }
    // torch adopts a gradient that has the layout of its input, and copies any other. It moves
    // that of a 0-d input to the CPU if need be.
    for (const std::size_t argument : gradients.arguments) {
      const auto& [dtype, layout, address] = first.buffers[argument];
      second->results.push_back(
          {layout.shape, dense_strides_like(layout), dtype, first.results[0].device});
    }
    return {Program(std::move(second)), gradients.arguments};
  }

  std::vector<bool> wanted;
  std::vector<autodiff::Saved> values;
  std::vector<std::size_t> saved;
  std::vector<bool> is_differentiable;
  Program forward{nullptr};
};

Split::Split(const Program& program, const std::vector<bool>& wanted) {
  if (wanted.size() != program.internals().parameters.size())
    fail<ValueError>("split: takes a flag for each argument of the program.");
  with_deep_stack([&] {
    const DefaultFloatMode mode;
    data_ = std::make_shared<Data>(program.internals(), wanted);
  });
}

const Program& Split::forward() const { return data_->forward; }
const std::vector<std::size_t>& Split::saved() const { return data_->saved; }
const std::vector<bool>& Split::is_differentiable() const { return data_->is_differentiable; }

Split::Backward Split::backward(const std::vector<bool>& has_cotangent,
                                bool is_differentiable) const {
  if (has_cotangent.size() != data_->is_differentiable.size())
    fail<ValueError>("backward: takes a flag for each result of the forward pass.");
  Backward pass{Program(nullptr), {}};
  with_deep_stack([&] {
    const DefaultFloatMode mode;
    pass = data_->backward(has_cotangent, is_differentiable);
  });
  return pass;
}

}  // namespace fusewise::detail
