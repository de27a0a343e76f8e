#pragma once

#include <fusewise/prepare.hpp>
#include <memory_resource>
#include <span>
#include <vector>

#include "core/overlap.hpp"
#include "core/tensor_data.hpp"
#include "graph/node.hpp"
#include "kernel/backend.hpp"

namespace fusewise::kernel {

/// Where an expression is to be written.
struct Destination {
  DType dtype;
  Layout layout;
  /// Of the element at index 0. Absent for a tensor yet to be allocated, which will be aligned and
  /// will overlap nothing.
  std::optional<BitAddress> address = {};
};

/// What to plan.
struct Request {
  std::span<const Expr> roots;
  std::span<const Destination> destinations;
  Device device;
  Precision precision = Precision::reproducible;

  /// The values of the parameters, and the call of `prepare` that they belong to; 0 for none.
  std::span<const Argument> arguments = {};
  std::uint64_t trace = 0;

  /// Whether to compute host scalars in the kernels, rather than pass them in.
  bool computes_scalars = false;
  const Backend* backend = &backend_of(device);
};

/// A parameter's argument. Throws if the parameter belongs to another trace.
const Argument& argument_of(const Node::Parameter& parameter, const Request& request);

/// Null unless the node is a tensor, or a parameter that stands for one.
const TensorData* tensor_of(const Node& node, const Request& request);

/// A request's expressions made ready for their outputs, which have been checked.
struct Assignment {
  std::pmr::vector<Expr> roots;
  std::pmr::vector<Destination> destinations;
  Device device;
};

/// Throws unless `expr` can be written to a tensor of this layout and dtype.
void check_writable(std::string_view operation, const Expr& expr, const Layout& layout,
                    DType dtype);

/// Throws unless there are no outputs, or one for each expression.
void check_output_count(std::string_view operation, std::size_t exprs, std::size_t outputs);

/// Pairs the first of `exprs` with `out`, and the rest with new tensors.
Assignment assign(std::string_view operation, std::span<const Expr> exprs,
                  std::span<const Tensor> out, Order order, std::span<const Argument> arguments,
                  std::pmr::memory_resource& arena);

}  // namespace fusewise::kernel
