#include "graph/node.hpp"

#include <algorithm>
#include <ostream>

#include "core/fail.hpp"
#include "core/scalar_bits.hpp"
#include "core/tensor_data.hpp"
#include "graph/pieces.hpp"
#include "graph/widening.hpp"
#include "ops/casts.hpp"
#include "ops/catalogue.hpp"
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

std::shared_ptr<Node> over(const Expr& source, auto kind, const Shape& shape) {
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

/// Gives a float32 or complex64 node the twin that `build` makes of its operands' twins, if any.
Expr with_twin(std::shared_ptr<Node> node, std::span<const Expr> operands, const auto& build) {
  if (widen(node->dtype) != node->dtype) {
    if (const auto twins = widen_operands(operands)) node->widened = build(*twins).internals();
  }
  return Expr(std::move(node));
}

using Twins = const std::vector<Expr>&;

/// Whether the result says something about its dtype, and so means nothing in another.
bool fixes_dtype(const Node::Compute& compute) {
  return compute.definition == &ops::astype_definition ||
         compute.definition == &ops::bitcast_definition ||
         compute.definition == &ops::row(ops::Code::nextafter).definition;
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

Node::Node(const Tensor& tensor)
    : kind(std::in_place_type<Input>, tensor),
      dtype(tensor.dtype()),
      keeps_bits(true),
      device(tensor.device()),
      shape(tensor.shape()) {}

Expr::Expr(const Tensor& tensor) : node_(std::make_shared<Node>(tensor)) {}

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
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!node_of(operands[i]).widened || real_dtype(compute.operand_dtypes[i]) != float64) continue;
    std::vector<Expr> precise(operands.begin(), operands.end());
    precise[i] = source_for(float64, operands[i]);
    return compute_node(compute, result, precise, customize);
  }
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
  inherit_reduction(*node);
  if (customize) customize(*node);
  if (const Node* concat = node->widened ? nullptr : find_concat_to_enter(*node)) {
    return compute_by_parts(*concat, operands, node->shape, [&](std::span<const Expr> parts) {
      return compute_node(compute, result, parts, customize);
    });
  }
  if (fixes_dtype(compute)) return Expr(std::move(node));
  return with_twin(std::move(node), operands, [&](Twins twins) {
    Node::Compute wide = compute;
    for (DType& dtype : wide.operand_dtypes) dtype = widen(dtype);
    return compute_node(wide, widen(result), twins, customize);
  });
}

Expr index_node(const Shape& shape, std::optional<Device> device, int group) {
  auto node = std::make_shared<Node>(Node::Index{group}, int64, shape);
  node->device = device;
  node->has_extent = true;  // Even without axes, it is no host scalar.
  return Expr(std::move(node));
}

Expr view_node(const Expr& source, const View& view) {
  const Node& node = node_of(source);
  if (const auto* input = node.as<Input>()) {
    const Tensor& tensor = input->tensor();
    return with_layout(tensor, view.of(tensor.internals().layout));
  }
  if (view.shape == node.shape && view == View::identity(node.shape)) return source;
  if (const View* inner = node.as_view()) return view_node(Expr(node.inputs[0]), view.of(*inner));
  if (std::optional<Expr> parts = view_by_parts(node, view)) return *parts;
  return with_twin(over(source, std::make_unique<const View>(view), view.shape), {&source, 1},
                   [&](Twins twins) { return view_node(twins[0], view); });
}

Expr reshape_node(const Expr& source, const Shape& shape) {
  const Node& node = node_of(source);
  if (shape == node.shape) return source;
  if (const auto* input = node.as<Input>()) {
    const Tensor& tensor = input->tensor();
    if (const std::optional<Layout> layout = try_reshape(tensor.internals().layout, shape)) {
      return with_layout(tensor, *layout);
    }
  }
  if (node.as<Node::Reshape>() != nullptr) return reshape_node(Expr(node.inputs[0]), shape);
  return with_twin(over(source, Node::Reshape{}, shape), {&source, 1},
                   [&](Twins twins) { return reshape_node(twins[0], shape); });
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
  node->kind.emplace<Node::Concat>(Node::Concat{axis, std::min(pieces, max_pieces + 1)});
  return with_twin(std::move(node), parts, [&](Twins twins) { return concat_node(twins, axis); });
}

Expr matmul_node(const Expr& a, const Expr& b, DType result, const Shape& shape,
                 const MatmulOptions& options) {
  auto node = std::make_shared<Node>(Node::Reshape{}, result, shape);
  node->add_input("matmul", a.internals());
  node->add_input("matmul", b.internals());
  node->kind.emplace<Node::Matmul>(Node::Matmul{options, chain_of(node->product) + 1});
  node->product = node.get();
  node->cost = product_cost;
  return with_twin(std::move(node), std::array{a, b}, [&](Twins twins) {
    return matmul_node(twins[0], twins[1], widen(result), shape, options);
  });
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
  return with_twin(std::move(node), {&x, 1},
                   [&](Twins twins) { return reduce_node(twins[0], fold, axis); });
}

Expr gather_node(const Expr& indices, const Expr& source, std::size_t axis, const Shape& shape) {
  auto node = std::make_shared<Node>(Node::Gather{axis}, source.dtype(), shape);
  node->keeps_bits = node_of(source).keeps_bits;
  node->cost = ops::address_definition.cost + ops::fetch_definition.cost;
  node->add_input("take", indices.internals());
  inherit_reduction(*node);
  add_distant_input("take", *node, source);
  return with_twin(std::move(node), {&source, 1},
                   [&](Twins twins) { return gather_node(indices, twins[0], axis, shape); });
}

Expr scatter_node(const Expr& indices, const Expr& values, const Expr& target, const Expr& result,
                  std::size_t axis) {
  const Node::Compute write{&ops::put_definition, 0, {uint64, target.dtype(), int64}};
  auto node = std::make_shared<Node>(Node::Scatter{axis, write}, target.dtype(), target.shape());
  node->keeps_bits = true;
  for (const Expr* input : {&indices, &values, &target}) add_distant_input("put", *node, *input);
  node->add_input("put", result.internals());
  node->reduction = node_of(result).reduction;
  return with_twin(std::move(node), std::array{values, target, result}, [&](Twins twins) {
    return scatter_node(indices, twins[0], twins[1], twins[2], axis);
  });
}

Expr winners_node(const Expr& indices, std::size_t axis, std::int64_t extent) {
  auto node = std::make_shared<Node>(Node::Winners{axis}, uint32, indices.shape());
  node->shape[axis] = extent;
  add_distant_input("put", *node, indices);
  add_distant_input("put", *node, Expr(Scalar(std::int64_t{0})));
  return Expr(std::move(node));
}

}  // namespace fusewise
