#include "plan/factors.hpp"

#include "core/tensor_data.hpp"

namespace fusewise::kernel {
namespace {

constexpr int max_views = 8;

std::optional<Stored> follow_views(const Dag& dag, Handle vertex, int views) {
  if (vertex == none || views > max_views) return std::nullopt;
  const Node& node = dag.node(vertex);
  if (const TensorData* data = dag.tensor(vertex)) {
    return Stored{vertex, data->layout, data->address()};
  }
  const View* view = node.as_view();
  if (view == nullptr && node.as<Node::Reshape>() == nullptr) return std::nullopt;

  const std::optional<Stored> source = follow_views(dag, dag.input(vertex, 0), views + 1);
  if (!source) return std::nullopt;
  const std::optional<Layout> layout =
      view != nullptr ? view->of(source->layout) : try_reshape(source->layout, node.shape);
  if (!layout) return std::nullopt;
  const std::int64_t moved = (layout->offset - source->layout.offset) * traits(node.dtype).bits;
  return Stored{source->leaf, *layout, source->address + moved};
}

void swap_last_two(Dims& dims) { std::swap(dims[dims.size() - 2], dims.back()); }

Layout transposed(Layout layout) {
  swap_last_two(layout.shape);
  swap_last_two(layout.strides);
  return layout;
}

/// Turns a factor's own axes into (batches..., rows or columns, depth), and back.
Layout depth_last(const Layout& layout, Side side) {
  return side == Side::left ? layout : transposed(layout);
}

/// Its lines start on 16-byte boundaries, which every back end is fastest with.
FactorPlacement pack(const Shape& shape, DType dtype, bool is_row_major) {
  Layout layout{shape, shape};
  if (!is_row_major) layout = transposed(layout);
  Shape padded = layout.shape;
  padded.back() = round_up(padded.back(), std::max(128 / traits(dtype).bits, 1));
  layout.strides = row_major_strides(padded);
  return {std::nullopt, padded, is_row_major ? layout : transposed(layout)};
}

}  // namespace

std::optional<Stored> find_stored(const Dag& dag, Handle vertex) {
  return follow_views(dag, vertex, 0);
}

FactorPlacement place_factor(const Dag& dag, Handle product, Side side,
                             const MatrixFormat& format) {
  const Handle vertex = dag.input(product, static_cast<std::size_t>(side));
  const Node& node = dag.node(vertex);
  const DType dtype = format.dtypes[side];
  bool is_row_major = true;
  if (const std::optional<Stored> stored = find_stored(dag, vertex)) {
    const Layout& layout = stored->layout;
    if (node.dtype == dtype &&
        has_format(depth_last(layout, side), stored->address, traits(dtype).bits, format)) {
      return {stored};
    }
    // A copy in the same order is the cheapest.
    is_row_major = std::abs(layout.strides.back()) <= std::abs(transposed(layout).strides.back());
  }
  // A vector is one line, since each line is padded.
  if (node.shape.back() == 1) is_row_major = false;
  if (node.shape[node.shape.size() - 2] == 1) is_row_major = true;
  return pack(node.shape, dtype, format.is_k_major ? side == Side::left : is_row_major);
}

Layout factor_in_loop(const Layout& factor, Side side, const Shape& extents) {
  const Layout own = depth_last(factor, side);
  const std::size_t batch_rank = own.shape.size() - 2, rows = extents.size() - 3;
  Layout layout{extents, Strides::filled(extents.size(), 0), own.offset};
  for (std::size_t axis = 0; axis < batch_rank; ++axis) {
    if (own.shape[axis] != 1) layout.strides[rows - batch_rank + axis] = own.strides[axis];
  }
  layout.strides[rows + static_cast<std::size_t>(side)] = own.strides[batch_rank];
  layout.strides.back() = own.strides.back();
  return layout;
}

}  // namespace fusewise::kernel
