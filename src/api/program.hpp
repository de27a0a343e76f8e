#pragma once

#include <fusewise/detail/program.hpp>

#include "core/fork_safe_mutex.hpp"
#include "exec/function.hpp"

namespace fusewise {

struct detail::Program::Data {
  Data(Order own_order, Precision own_precision) : order(own_order), precision(own_precision) {}

  /// Adds a parameter of `dtype` that is otherwise like `model`. By default it is row-major.
  [[gnu::visibility("hidden")]] Expr add_parameter(const Expr& model, DType dtype,
                                                   const std::optional<Strides>& strides = {});
  /// Adds results, with the layouts that `eval` would give them.
  [[gnu::visibility("hidden")]] void add_results(std::span<const Expr> added);

  Order order;
  Precision precision;
  /// They belong to no trace.
  std::vector<Expr> parameters;
  /// The usual layout of each, which those of the results follow from.
  std::vector<kernel::Buffer> buffers;
  std::vector<Expr> exprs;
  std::vector<TensorSpec> results;

  /// That of the latest run.
  std::shared_ptr<const exec::Function> function;
  ResetByFork function_mutex;
};

/// A weak scalar, if there is no device.
Expr parameter_node(Node::Parameter parameter, DType dtype, const Shape& shape,
                    std::optional<Device> device);

}  // namespace fusewise
