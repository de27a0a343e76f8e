#include "exec/outputs.hpp"

#include "core/fail.hpp"
#include "graph/build.hpp"
#include "graph/promotion.hpp"

namespace fusewise::exec {
namespace {

/// Dense, in the order of the first input that is as large as `root`.
Strides strides_like_input(const Node& root, std::span<const kernel::Buffer> inputs) {
  View view = View::identity(root.shape);
  for (const Node* node = &root;;) {
    if (const auto* parameter = node->as<Node::Parameter>();
        parameter != nullptr && !node->is_weak) {
      return dense_strides_like(view.of(inputs[parameter->position].layout));
    }
    auto whole = node->inputs.begin();
    if (const View* inner = node->as_view()) {
      view = view.of(*inner);
    } else {
      whole = std::ranges::find_if(
          node->inputs, [&](const Expr& x) { return x.shape() == node->shape && x.device(); });
    }
    if (whole == node->inputs.end()) return row_major_strides(root.shape);
    node = &node_of(*whole);
  }
}

void check_outputs_apart(const Call& call) {
  std::vector<Hull> hulls;
  hulls.reserve(call.out.size());
  for (const Tensor& tensor : call.out) hulls.push_back(tensor.internals().footprint().hull());
  for_each_intersection(hulls, hulls, [&](std::size_t first, std::size_t second) {
    if (first >= second) return;
    const Overlap found =
        overlap(call.out[first].internals().footprint(), call.out[second].internals().footprint());
    if (found == Overlap::no) return;
    fail<ValueError>("{}: outputs {} and {} {}. Give each its own elements.", call.operation, first,
                     second, found == Overlap::yes ? "overlap" : "may overlap");
  });
}

}  // namespace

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

Device common_device(std::span<const Expr> exprs, const Call& call) {
  std::optional<Device> common;
  const auto include = [&](std::optional<Device> device) {
    if (common && device && common != device) {
      fail<ValueError>("{}: inputs and outputs must share a device, not be on {} and {}. Use to().",
                       call.operation, to_string(*common), to_string(*device));
    }
    if (device) common = device;
  };
  for (std::size_t i = 0; i < exprs.size(); ++i) {
    if (i >= call.out.size() || !node_of(exprs[i]).is_movable) include(exprs[i].device());
  }
  for (const Tensor& tensor : call.out) include(tensor.internals().device());
  return common.value_or(cpu());
}

std::pmr::vector<Expr> converted_for_outputs(std::span<const Expr> exprs, const Call& call,
                                             std::pmr::memory_resource* memory) {
  std::pmr::vector<Expr> roots(exprs.begin(), exprs.end(), memory);
  for (std::size_t i = 0; i < call.out.size(); ++i) {
    const TensorData& data = call.out[i].internals();
    const Node& node = node_of(exprs[i]);
    if (node.is_weak) {
      check_writable(call.operation, exprs[i], data.layout, data.dtype);
      roots[i] = adopt_scalar(call.operation, exprs[i], data.dtype);
    } else if (const DType dtype = source_dtype(exprs[i], data.dtype); dtype != node.dtype) {
      roots[i] = astype(exprs[i], dtype);
    }
  }
  return roots;
}

void assign_outputs(const Graph& graph, const Call& call, std::span<kernel::Buffer> buffers) {
  const std::span inputs = buffers.subspan(kernel::output_buffer(graph.roots().size()));
  for (std::size_t i = 0; i < graph.roots().size(); ++i) {
    const Expr& root = graph.expr(graph.roots()[i]);
    kernel::Buffer& buffer = buffers[kernel::output_buffer(i)];
    if (i < call.out.size()) {
      buffer = buffer_of(call.out[i].internals());
      check_writable(call.operation, root, buffer.layout, buffer.dtype);
      continue;
    }
    byte_count(root.shape(), root.dtype());  // Refuses a size that no memory holds.
    buffer = {root.dtype(),
              {root.shape(), call.order == Order::keep ? strides_like_input(node_of(root), inputs)
                                                       : row_major_strides(root.shape())}};
  }
  check_outputs_apart(call);
}

}  // namespace fusewise::exec
