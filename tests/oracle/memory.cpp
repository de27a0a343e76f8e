#include "oracle/memory.hpp"

#include <cstring>
#include <numeric>

namespace fusewise::oracle {
namespace {

std::int64_t bit_position(const Placement& placement, const Dims& index) {
  return std::inner_product(index.begin(), index.end(), placement.strides.begin(),
                            placement.offset) *
         bit_width(placement.dtype);
}

}  // namespace

std::size_t Placement::reach() const {
  std::int64_t last = offset;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    last += std::max<std::int64_t>(strides[axis] * (shape[axis] - 1), 0);
  }
  return static_cast<std::size_t>(((last + 1) * bit_width(dtype) + 7) / 8);
}

Bits Placement::read(const Bytes& bytes, const Dims& index) const {
  const std::int64_t position = bit_position(*this, index);
  if (bit_width(dtype) == 4) return bytes.at(position / 8) >> position % 8 & 15;
  Bits bits = 0;
  std::memcpy(&bits, &bytes.at(position / 8), bit_width(dtype) / 8);
  return bits;
}

void Placement::write(Bytes& bytes, const Dims& index, Bits bits) const {
  const std::int64_t position = bit_position(*this, index);
  std::uint8_t& first = bytes.at(position / 8);
  if (bit_width(dtype) == 4) {
    first = (first & ~(15 << position % 8)) | (bits & 15) << position % 8;
  } else {
    std::memcpy(&first, &bits, bit_width(dtype) / 8);
  }
}

Tensor Placement::in(const Tensor& memory) const {
  const std::int64_t position = offset * bit_width(dtype);
  void* first = static_cast<std::uint8_t*>(memory.mutable_data()) + position / 8;
  const auto owner = std::make_shared<Tensor>(memory);
  if (position % 8 == 0) {
    return wrap(first, shape, dtype, memory.device(), {.strides = strides, .owner = owner});
  }
  // No address points at the high half of a byte, but a view can.
  Shape pairs = shape;
  Strides pair_strides = strides;
  pairs.push_back(2);
  pair_strides.push_back(1);
  return select(
      wrap(first, pairs, dtype, memory.device(), {.strides = pair_strides, .owner = owner}), -1, 1);
}

Tensor upload_bytes(const Bytes& bytes, Device device) {
  Tensor aligned = from_vector(bytes, {}, device);
  if (device != cpu() || bytes.size() % 3 != 0) return aligned;
  const Tensor padded = empty({aligned.size() + 3}, uint8);
  return eval(aligned, {.out = padded(Slice{3})});
}

Placement dense(DType dtype, const Shape& shape) {
  Placement placement{std::make_shared<Bytes>(), dtype, shape, shape};
  std::exclusive_scan(std::reverse_iterator(shape.end()), std::reverse_iterator(shape.begin()),
                      std::reverse_iterator(placement.strides.end()), std::int64_t{1},
                      std::multiplies());
  placement.buffer->resize(placement.reach());
  return placement;
}

std::int64_t count(const Shape& shape) {
  return std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

void for_each_index(const Shape& shape, const std::function<void(const Dims&)>& visit) {
  Dims index = Dims::filled(shape.size(), 0);
  for (std::int64_t left = count(shape); left > 0; --left) {
    visit(index);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
}

}  // namespace fusewise::oracle
