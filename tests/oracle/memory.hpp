#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "oracle/numbers.hpp"

namespace fusewise::oracle {

using Bytes = std::vector<std::uint8_t>;

/// Where the elements of a tensor lie in a buffer.
struct Placement {
  std::shared_ptr<Bytes> buffer;
  DType dtype = float32;
  Shape shape;
  Strides strides;
  /// Of index 0, in elements.
  std::int64_t offset = 0;

  /// The bytes up to the end of its last element.
  std::size_t reach() const;

  Bits read(const Bytes& bytes, const Dims& index) const;
  void write(Bytes& bytes, const Dims& index, Bits bits) const;

  /// These elements of `memory`, a tensor of the buffer's bytes.
  Tensor in(const Tensor& memory) const;
};

/// On the CPU, some sizes start at an odd address.
Tensor upload_bytes(const Bytes& bytes, Device device);

/// Row-major, in a new buffer.
Placement dense(DType dtype, const Shape& shape);

std::int64_t count(const Shape& shape);
void for_each_index(const Shape& shape, const std::function<void(const Dims&)>& visit);

}  // namespace fusewise::oracle
