#include "graph/build.hpp"

#include "ops/casts.hpp"
#include "ops/catalogue.hpp"
#include "ops/indexing.hpp"

namespace fusewise {
namespace {

/// Whether the result says something about its dtype, and so means nothing in another.
bool fixes_dtype(const Node::Compute& compute) {
  return compute.definition == &ops::astype_definition ||
         compute.definition == &ops::bitcast_definition ||
         compute.definition == &ops::row(ops::Code::nextafter).definition;
}

Expr over(const Expr& source, const Node::Kind& kind, const Shape& shape) {
  return make_node(kind, source.dtype(), shape, {source},
                   {.keeps_bits = node_of(source).keeps_bits});
}

}  // namespace

Expr compute_node(const Node::Compute& compute, DType result, std::vector<Expr> operands,
                  Node::Flags flags) {
  if (!flags.is_untyped && fixes_dtype(compute)) flags.is_untyped = false;
  const Shape* shape = &node_of(operands[0]).shape;
  bool broadcasts = false;
  for (const Expr& operand : std::span(operands).subspan(1)) {
    const Shape& own = node_of(operand).shape;
    broadcasts = broadcasts || (!shape->empty() && !own.empty() && own != *shape);
    if (shape->empty()) shape = &own;
  }
  if (!broadcasts) return make_node(compute, result, *shape, std::move(operands), flags);
  Shape common;
  for (const Expr& operand : operands)
    common = broadcast_shapes(compute.definition->name, common, operand.shape());
  return make_node(compute, result, common, std::move(operands), flags);
}

Expr choose_node(const Expr& mask, const Expr& a, const Expr& b, bool keeps_bits) {
  const DType dtype = a.dtype(), held = keeps_bits ? dtype : traits(dtype).compute;
  const Node::Compute compute{
      &ops::choose_definition, keeps_bits ? ops::choose_keeps_bits : 0, {bool_, held, held}};
  return compute_node(compute, dtype, {mask, a, b}, {.keeps_bits = keeps_bits});
}

Expr index_node(const Shape& shape, std::optional<Device> device, int block) {
  return make_node(Node::Index{block}, int64, shape, {}, {.device = device});
}

Expr view_node(const Expr& source, const View& view) {
  const Node& node = node_of(source);
  if (const Input* input = node.as_input()) {
    const Tensor& tensor = input->tensor();
    return with_layout(tensor, view.of(tensor.internals().layout));
  }
  if (view.shape == node.shape && view == View::identity(node.shape)) return source;
  return over(source, Node::AffineView{&view}, view.shape);
}

Expr reshape_node(const Expr& source, const Shape& shape) {
  if (shape == source.shape()) return source;
  if (const Input* input = node_of(source).as_input()) {
    const Tensor& tensor = input->tensor();
    if (const std::optional<Layout> layout = try_reshape(tensor.internals().layout, shape)) {
      return with_layout(tensor, *layout);
    }
  }
  return over(source, Node::Reshape{}, shape);
}

Expr window_node(const Expr& source, const Window& window) {
  if (const Input* input = node_of(source).as_input()) {
    const Tensor& tensor = input->tensor();
    return with_layout(tensor, window.of(tensor.internals().layout));
  }
  return over(source, window, window.of(source.shape()));
}

Expr padded_node(std::vector<Expr> inputs, const View& view, PadMode mode) {
  if (view.shape == inputs[0].shape()) return inputs[0];
  const DType dtype = inputs[0].dtype();
  const bool keeps_bits = node_of(inputs[0]).keeps_bits;
  return make_node(Node::MaskedView{&view, mode}, dtype, view.shape, std::move(inputs),
                   {.keeps_bits = keeps_bits});
}

Expr concat_node(std::span<const Expr> parts, std::size_t axis) {
  Shape shape = parts[0].shape();
  shape[axis] = 0;
  std::vector<Expr> inputs;
  bool keeps_bits = true;
  for (const Expr& part : parts) {
    if (part.shape()[axis] == 0) continue;
    shape[axis] += part.shape()[axis];
    check_shape("concat", shape);
    keeps_bits = keeps_bits && node_of(part).keeps_bits;
    inputs.push_back(part);
  }
  if (inputs.size() <= 1) return inputs.empty() ? parts[0] : inputs[0];
  return make_node(Node::Concat{axis}, parts[0].dtype(), shape, std::move(inputs),
                   {.keeps_bits = keeps_bits});
}

std::vector<Expr> reduce_node(ops::Reducer reducer, std::vector<Expr> inputs, AxisSet axes) {
  Shape shape = inputs[0].shape();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (std::exchange(shape[axis], axes[axis] ? 1 : shape[axis]) == 1) axes.reset(axis);
  }
  const Expr all =
      make_node(Node::Reduce{reducer, axes}, inputs[0].dtype(), shape, std::vector(inputs));
  if (inputs.size() == 1) return {all};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] = make_node(Node::Result{i}, inputs[i].dtype(), shape, {all});
  }
  return inputs;
}

Expr gather_node(const Expr& indices, const Expr& source, std::size_t axis, const Shape& shape) {
  return make_node(Node::Gather{axis}, source.dtype(), shape, {indices, source},
                   {.keeps_bits = node_of(source).keeps_bits});
}

}  // namespace fusewise
