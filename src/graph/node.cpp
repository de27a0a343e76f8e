#include "graph/node.hpp"

#include <algorithm>
#include <ostream>

#include "core/fail.hpp"
#include "core/scalar_bits.hpp"
#include "core/tensor_data.hpp"
#include "graph/pieces.hpp"
#include "ops/indexing.hpp"

namespace fusewise {
namespace {

constexpr int max_cost = 1 << 20;

/// Enough that a product is never computed twice.
constexpr int product_cost = 64;

int chain_of(const Node* product) {
  return product != nullptr ? product->as<Node::Matmul>()->chain : 0;
}

/// Takes the largest of its inputs' reductions for which it has an element for each row, or for
/// each element of a row. Being the epilogue of another product comes first.
void inherit_reduction(Node& node) {
  std::int64_t largest = 0;
  for (const NodePtr& input : node.inputs) {
    if (input->reduction == nullptr) continue;
    const RowSpace rows(*input->reduction);
    const bool fits = node.shape == rows.shape || View::of_rows(node.shape, rows.shape, rows.axis);
    const bool is_epilogue =
        node.product != nullptr && node.product != input->reduction->inputs[0]->product;
    if (!fits || is_epilogue || element_count(rows.shape) <= largest) continue;
    largest = element_count(rows.shape);
    node.reduction = input->reduction;
  }
}

std::shared_ptr<Node> over(const Expr& source, Node::Kind kind, const Shape& shape) {
  auto node = std::make_shared<Node>(std::move(kind), source.dtype(), shape);
  node->keeps_bits = node_of(source).keeps_bits;
  node->add_input("view", source.internals());
  inherit_reduction(*node);
  return node;
}

/// For an input that is not computed in the kernels that compute the node.
void add_distant_input(std::string_view operation, Node& node, const Expr& input) {
  const int cost = node.cost;
  const Node* product = node.product;
  node.add_input(operation, input.internals());
  node.cost = cost;
  node.product = product;
}

}  // namespace

// A long chain of nodes would overflow the stack if each destructor called the next.
Node::~Node() {
  thread_local std::vector<NodePtr>* postponed = nullptr;
  thread_local int depth = 0;
  constexpr int max_depth = 64;
  if (inputs.empty()) return;
  if (depth == max_depth) {
    std::ranges::move(inputs, std::back_inserter(*postponed));
    return;
  }
  std::vector<NodePtr> remaining;
  if (depth++ == 0) postponed = &remaining;
  inputs.clear();
  while (!remaining.empty()) {
    const NodePtr last = std::move(remaining.back());
    remaining.pop_back();
  }
  --depth;
}

void check_one_device(std::string_view operation, const Node& a, const Node& b) {
  if (a.device && b.device && *a.device != *b.device) {
    fail<ValueError>("{}: one operand is on {} and another on {}. Move one with to().", operation,
                     to_string(*a.device), to_string(*b.device));
  }
}

void Node::add_input(std::string_view operation, NodePtr input) {
  check_one_device(operation, *this, *input);
  if (input->device) device = input->device;
  has_extent = has_extent || input->has_extent || !input->shape.empty();
  if (!input->is_host_scalar()) cost = std::min(cost + input->cost, max_cost);
  if (input->product != nullptr && chain_of(input->product) >= chain_of(product)) {
    product = input->product;
  }
  inputs.push_back(std::move(input));
}

Expr::Expr(Tensor tensor) {
  const TensorData& data = tensor.internals();
  auto node = std::make_shared<Node>(std::move(tensor), data.dtype, data.layout.shape);
  node->device = data.device();
  node->keeps_bits = true;
  node_ = std::move(node);
}

Expr::Expr(Scalar scalar) {
  auto node = std::make_shared<Node>(scalar, dtype_of_scalar(scalar), Shape{});
  node->is_weak = true;
  node_ = std::move(node);
}

DType Expr::dtype() const { return node_->dtype; }
const Shape& Expr::shape() const { return node_->shape; }
std::int64_t Expr::size() const { return element_count(node_->shape); }
std::optional<Device> Expr::device() const { return node_->device; }

std::string to_string(const Expr& expr) {
  const std::optional<Device> device = expr.device();
  return fmt::format("Expr(shape={}, dtype={}{})", to_string(expr.shape()), to_string(expr.dtype()),
                     device ? ", device=" + to_string(*device) : "");
}

std::ostream& operator<<(std::ostream& stream, const Expr& expr) {
  return stream << to_string(expr);
}

Expr compute_node(const Node::Compute& compute, DType result, std::span<const Expr> operands,
                  const std::function<void(Node&)>& customize) {
  const std::string_view name = compute.definition->name;
  auto node = std::make_shared<Node>(compute, result, operands[0].shape());
  node->cost = compute.definition->cost;
  node->inputs.reserve(operands.size());
  for (const Expr& operand : operands) {
    const Shape& shape = operand.shape();
    if (node->shape.empty()) {
      node->shape = shape;
    } else if (!shape.empty() && shape != node->shape) {
      node->shape = broadcast_shapes(name, node->shape, shape);
    }
    node->add_input(name, operand.internals());
  }
  if (const Node* concat = find_concat_to_enter(*node)) {
    return compute_by_parts(*concat, operands, node->shape, [&](std::span<const Expr> parts) {
      return compute_node(compute, result, parts, customize);
    });
  }
  inherit_reduction(*node);
  if (customize) customize(*node);
  return Expr(std::move(node));
}

Expr index_node(const Shape& shape, std::optional<Device> device, int group) {
  auto node = std::make_shared<Node>(Node::Index{group}, int64, shape);
  node->device = device;
  node->has_extent = true;  // Even without axes, it is no host scalar.
  return Expr(std::move(node));
}

Expr view_node(const Expr& source, const View& view) {
  const Node& node = node_of(source);
  if (const Tensor* tensor = node.as<Tensor>()) {
    return with_layout(*tensor, view.of(tensor->internals().layout));
  }
  if (view.shape == node.shape && view == View::identity(node.shape)) return source;
  if (const View* inner = node.as_view()) return view_node(Expr(node.inputs[0]), view.of(*inner));
  if (std::optional<Expr> parts = view_by_parts(node, view)) return *parts;
  return Expr(over(source, std::make_unique<const View>(view), view.shape));
}

Expr reshape_node(const Expr& source, const Shape& shape) {
  const Node& node = node_of(source);
  if (shape == node.shape) return source;
  if (const Tensor* tensor = node.as<Tensor>()) {
    if (const std::optional<Layout> layout = try_reshape(tensor->internals().layout, shape)) {
      return with_layout(*tensor, *layout);
    }
  }
  if (node.as<Node::Reshape>() != nullptr) return reshape_node(Expr(node.inputs[0]), shape);
  return Expr(over(source, Node::Reshape{}, shape));
}

Expr concat_node(std::span<const Expr> parts, std::size_t axis) {
  auto node = std::make_shared<Node>(Node::Reshape{}, parts[0].dtype(), parts[0].shape());
  node->shape[axis] = 0;
  node->keeps_bits = true;
  std::size_t pieces = 0;
  for (const Expr& part : parts) {
    if (part.shape()[axis] == 0) continue;
    node->shape[axis] += part.shape()[axis];
    node->keeps_bits = node->keeps_bits && node_of(part).keeps_bits;
    node->add_input("concat", part.internals());
    pieces += count_pieces(node_of(part));
    check_shape("concat", node->shape);
  }
  if (node->inputs.size() <= 1) return node->inputs.empty() ? parts[0] : Expr(node->inputs[0]);
  node->kind = Node::Concat{axis, std::min(pieces, max_pieces + 1)};
  return Expr(std::move(node));
}

Expr matmul_node(const Expr& a, const Expr& b, DType result, const Shape& shape,
                 const MatmulOptions& options) {
  auto node = std::make_shared<Node>(Node::Reshape{}, result, shape);
  node->add_input("matmul", a.internals());
  node->add_input("matmul", b.internals());
  node->kind = Node::Matmul{options, chain_of(node->product) + 1};
  node->product = node.get();
  node->cost = product_cost;
  return Expr(std::move(node));
}

Expr reduce_node(const Expr& x, ops::Fold fold, std::size_t axis) {
  const Node& source = node_of(x);
  if (const auto* concat = source.as<Node::Concat>();
      concat != nullptr && concat->axis != axis && concat->pieces <= max_pieces) {
    std::vector<Expr> parts;
    parts.reserve(source.inputs.size());
    for (const NodePtr& part : source.inputs) parts.push_back(reduce_node(Expr(part), fold, axis));
    return concat_node(parts, concat->axis);
  }
  auto node = std::make_shared<Node>(Node::Reduce{fold, axis}, x.dtype(), x.shape());
  node->shape[axis] = 1;
  node->add_input("reduce", x.internals());
  // It is computed once or else stored, so nothing above it repeats what lies beneath.
  node->cost = 1;
  node->product = nullptr;
  node->reduction = node.get();
  return Expr(std::move(node));
}

Expr gather_node(const Expr& indices, const Expr& source, std::size_t axis, const Shape& shape) {
  auto node = std::make_shared<Node>(Node::Gather{axis}, source.dtype(), shape);
  node->keeps_bits = node_of(source).keeps_bits;
  node->cost = ops::address_definition.cost + ops::fetch_definition.cost;
  node->add_input("take", indices.internals());
  inherit_reduction(*node);
  add_distant_input("take", *node, source);
  return Expr(std::move(node));
}

Expr scatter_node(const Expr& indices, const Expr& values, const Expr& target, const Expr& result,
                  std::size_t axis) {
  const Node::Compute write{&ops::put_definition, 0, {uint64, target.dtype(), int64}};
  auto node = std::make_shared<Node>(Node::Scatter{axis, write}, target.dtype(), target.shape());
  node->keeps_bits = true;
  for (const Expr* input : {&indices, &values, &target}) add_distant_input("put", *node, *input);
  node->add_input("put", result.internals());
  node->reduction = node_of(result).reduction;
  return Expr(std::move(node));
}

Expr winners_node(const Expr& indices, std::size_t axis, std::int64_t extent) {
  auto node = std::make_shared<Node>(Node::Winners{axis}, uint32, indices.shape());
  node->shape[axis] = extent;
  add_distant_input("put", *node, indices);
  add_distant_input("put", *node, Expr(Scalar(std::int64_t{0})));
  return Expr(std::move(node));
}

}  // namespace fusewise
