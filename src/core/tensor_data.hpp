#pragma once

#include <fusewise/tensor.hpp>

#include "core/dtype_traits.hpp"
#include "core/layout.hpp"
#include "core/overlap.hpp"
#include "core/runtime.hpp"

namespace fusewise {

using detail::TensorData;

struct detail::TensorData {
  std::shared_ptr<Storage> storage;
  DType dtype;
  bool is_read_only;
  Layout layout;

  Device device() const { return storage->runtime().device(); }

  /// Of the element at index 0.
  BitAddress address() const {
    return bit_address(storage->memory().base) + layout.offset * traits(dtype).bits;
  }

  Footprint footprint() const {
    return {address(), traits(dtype).bits, layout.shape, layout.strides};
  }
};

/// Another view of a tensor's storage.
Tensor with_layout(const Tensor& tensor, const Layout& layout);

/// A new tensor whose strides are row-major in some order of its axes.
Tensor allocate_dense(const Shape& shape, const Strides& strides, DType dtype, Device device,
                      Stream stream);

}  // namespace fusewise
