#include "plan/request.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/tensor_data.hpp"

namespace fusewise::plan {
namespace {

/// The layout of the first input that is as large as `root`, as `root` sees it.
std::optional<Layout> layout_of_main_input(const Node& root, std::span<const Argument> arguments) {
  View view = View::identity(root.shape);
  for (const Node* node = &root;;) {
    const Tensor* tensor = node->as<Tensor>();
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
    const auto whole = std::ranges::find_if(node->inputs, [&](const NodePtr& input) {
      return input->shape == node->shape && input->device;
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

void check_output(std::string_view operation, const Expr& expr, const TensorData& out) {
  if (out.is_read_only) fail<ValueError>("{}: the output is read-only.", operation);
  if (expr.shape() != out.layout.shape) {
    check_broadcasts_to(operation, expr.shape(), out.layout.shape);
  }
  if (traits(expr.dtype()).kind > traits(out.dtype).kind) {
    fail<TypeError>("{}: cannot write {} to an output of {}. Convert it with astype.", operation,
                    to_string(expr.dtype()), to_string(out.dtype));
  }
  if (const Overlap found = self_overlap(out.footprint()); found != Overlap::no) {
    fail<ValueError>(
        "{}: the output, with shape {} and strides {}, {} itself. Write to a tensor whose elements "
        "are distinct.",
        operation, to_string(out.layout.shape), to_string(out.layout.strides),
        found == Overlap::yes ? "overlaps" : "may overlap");
  }
}

void check_outputs_apart(std::string_view operation, std::span<const Tensor> out,
                         std::pmr::memory_resource& arena) {
  if (out.size() < 2) return;
  std::pmr::vector<BitRange> ranges(&arena);
  ranges.reserve(out.size());
  for (const Tensor& tensor : out) ranges.push_back(tensor.internals().footprint().range());
  for_each_intersection(ranges, ranges, [&](std::size_t first, std::size_t second) {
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
        "a traced parameter has no value to compute with. Return the expression from the traced "
        "function instead of evaluating or keeping it.");
  }
  return request.arguments[parameter.position];
}

const TensorData* tensor_of(const Node& node, const Request& request) {
  const auto* parameter = node.as<Node::Parameter>();
  const Tensor* tensor = parameter != nullptr
                             ? std::get_if<Tensor>(&argument_of(*parameter, request))
                             : node.as<Tensor>();
  return tensor != nullptr ? &tensor->internals() : nullptr;
}

Assignment assign(std::string_view operation, std::span<const Expr> exprs,
                  std::span<const Tensor> out, Order order, std::span<const Argument> arguments,
                  std::pmr::memory_resource& arena) {
  if (!out.empty() && out.size() != exprs.size()) {
    fail<ValueError>("{}: {} expressions need as many outputs, not {}.", operation, exprs.size(),
                     out.size());
  }
  Assignment assignment{{exprs.begin(), exprs.end(), &arena},
                        std::pmr::vector<Destination>(&arena),
                        common_device(operation, exprs, out)};
  assignment.destinations.reserve(exprs.size());
  for (std::size_t i = 0; i < exprs.size(); ++i) {
    if (out.empty()) {
      assignment.destinations.push_back(new_destination(exprs[i], order, arguments));
      continue;
    }
    const TensorData& data = out[i].internals();
    check_output(operation, exprs[i], data);
    if (node_of(exprs[i]).is_weak) {
      assignment.roots[i] = adopt_scalar(operation, exprs[i], data.dtype);
    }
    assignment.destinations.push_back(
        {data.dtype, {data.layout.shape, data.layout.strides}, data.address()});
  }
  check_outputs_apart(operation, out, arena);
  return assignment;
}

}  // namespace fusewise::plan
