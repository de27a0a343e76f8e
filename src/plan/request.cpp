#include "plan/request.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/tensor_data.hpp"
#include "graph/widening.hpp"

namespace fusewise::kernel {
namespace {

/// The layout of the first input that is as large as `root`, as `root` sees it.
std::optional<Layout> layout_of_main_input(const Node& root, std::span<const Argument> arguments) {
  View view = View::identity(root.shape);
  for (const Node* node = &root;;) {
    const auto* input = node->as<Input>();
    const Tensor* tensor = input != nullptr ? &input->original() : nullptr;
    if (const auto* parameter = node->as<Node::Parameter>();
        parameter != nullptr && parameter->position < arguments.size()) {
      tensor = std::get_if<Tensor>(&arguments[parameter->position]);
    }
    if (tensor != nullptr && tensor->shape() == node->shape) {
      return view.of(tensor->internals().layout);
    }
    if (const View* inner = node->as_view()) {
      view = view.of(*inner);
      node = node->inputs[0].get();
      continue;
    }
    const auto whole = std::ranges::find_if(node->inputs, [&](const NodePtr& operand) {
      return operand->shape == node->shape && operand->device;
    });
    if (whole == node->inputs.end()) return std::nullopt;
    node = whole->get();
  }
}

Destination new_destination(const Expr& expr, Order order, std::span<const Argument> arguments) {
  byte_count(expr.shape(), expr.dtype());  // Refuses a size that no memory holds.
  if (order == Order::keep) {
    if (const std::optional<Layout> model = layout_of_main_input(node_of(expr), arguments)) {
      return {expr.dtype(), {expr.shape(), dense_strides_like(*model)}};
    }
  }
  return {expr.dtype(), {expr.shape(), row_major_strides(expr.shape())}};
}

void check_outputs_apart(std::string_view operation, std::span<const Tensor> out,
                         std::pmr::memory_resource& arena) {
  if (out.size() < 2) return;
  std::pmr::vector<Hull> hulls(&arena);
  hulls.reserve(out.size());
  for (const Tensor& tensor : out) hulls.push_back(tensor.internals().footprint().hull());
  for_each_intersection(hulls, hulls, [&](std::size_t first, std::size_t second) {
    if (first >= second) return;
    const Overlap found =
        overlap(out[first].internals().footprint(), out[second].internals().footprint());
    if (found == Overlap::no) return;
    fail<ValueError>("{}: outputs {} and {} {}. Give each its own elements.", operation, first,
                     second, found == Overlap::yes ? "overlap" : "may overlap");
  });
}

Device common_device(std::string_view operation, std::span<const Expr> exprs,
                     std::span<const Tensor> out) {
  std::optional<Device> common;
  const auto include = [&](std::optional<Device> device) {
    if (common && device && common != device) {
      fail<ValueError>("{}: inputs and outputs must share a device, not be on {} and {}. Use to().",
                       operation, to_string(*common), to_string(*device));
    }
    if (device) common = device;
  };
  for (const Expr& expr : exprs) include(expr.device());
  for (const Tensor& tensor : out) include(tensor.device());
  return common.value_or(cpu());
}

}  // namespace

const Argument& argument_of(const Node::Parameter& parameter, const Request& request) {
  if (parameter.trace != request.trace) {
    fail<ValueError>(
        "a traced parameter has no value to compute with. Inside a traced function, use fusewise's "
        "functions on it, such as where, maximum and sqrt, and return the result.");
  }
  return request.arguments[parameter.position];
}

const TensorData* tensor_of(const Node& node, const Request& request) {
  if (const auto* input = node.as<Input>()) return &input->tensor(request.trace).internals();
  const auto* parameter = node.as<Node::Parameter>();
  const Tensor* tensor =
      parameter != nullptr ? std::get_if<Tensor>(&argument_of(*parameter, request)) : nullptr;
  return tensor != nullptr ? &tensor->internals() : nullptr;
}

void check_writable(std::string_view operation, const Expr& expr, const Layout& layout,
                    DType dtype) {
  if (expr.shape() != layout.shape) check_broadcasts_to(operation, expr.shape(), layout.shape);
  if (traits(expr.dtype()).kind > traits(dtype).kind) {
    fail<TypeError>("{}: cannot write {} to an output of {}. Convert it with astype.", operation,
                    to_string(expr.dtype()), to_string(dtype));
  }
  const Overlap found = self_overlap({0, traits(dtype).bits, layout.shape, layout.strides});
  if (found == Overlap::no) return;
  fail<ValueError>(
      "{}: the output, with shape {} and strides {}, {} itself. Write to a tensor whose elements "
      "are distinct.",
      operation, to_string(layout.shape), to_string(layout.strides),
      found == Overlap::yes ? "overlaps" : "may overlap");
}

void check_output_count(std::string_view operation, std::size_t exprs, std::size_t outputs) {
  if (outputs == 0 || outputs == exprs) return;
  fail<ValueError>("{}: {} expressions need as many outputs, not {}.", operation, exprs, outputs);
}

Assignment assign(std::string_view operation, std::span<const Expr> exprs,
                  std::span<const Tensor> out, Order order, std::span<const Argument> arguments,
                  std::pmr::memory_resource& arena) {
  Assignment assignment{{exprs.begin(), exprs.end(), &arena},
                        std::pmr::vector<Destination>(&arena),
                        common_device(operation, exprs, out)};
  assignment.destinations.reserve(exprs.size());
  for (std::size_t i = 0; i < exprs.size(); ++i) {
    if (i >= out.size()) {
      assignment.destinations.push_back(new_destination(exprs[i], order, arguments));
      continue;
    }
    const TensorData& data = out[i].internals();
    if (data.is_read_only) fail<ValueError>("{}: the output is read-only.", operation);
    check_writable(operation, exprs[i], data.layout, data.dtype);
    assignment.roots[i] = node_of(exprs[i]).is_weak ? adopt_scalar(operation, exprs[i], data.dtype)
                                                    : source_for(data.dtype, exprs[i]);
    assignment.destinations.push_back(
        {data.dtype, {data.layout.shape, data.layout.strides}, data.address()});
  }
  check_outputs_apart(operation, out, arena);
  return assignment;
}

}  // namespace fusewise::kernel
