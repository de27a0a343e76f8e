#include "oracle/dice.hpp"

#include <cmath>

namespace fusewise::oracle {

Axes Dice::permutation(std::size_t rank) {
  Axes axes;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    axes.push_back(static_cast<std::int64_t>(axis));
    std::swap(axes[axis], axes[below(axis + 1)]);
  }
  return axes;
}

Bits Dice::element(DType dtype) {
  const int width = bit_width(dtype);
  if (dtype == bool_) return below(2);
  if (kind_of(dtype) == Kind::complex) {
    const Bits real = element(part_of(dtype));
    return real | element(part_of(dtype)) << width / 2;
  }
  const Bits all_ones = (Bits{1} << width) - 1;
  const auto nearest = [&](Real x) { return encode(convert({x}, float64, dtype), dtype); };
  if (percent(kind_of(dtype) == Kind::integer ? 40 : 10)) return engine_() & all_ones;
  if (percent(30)) return nearest(static_cast<Real>(between(-16, 16)) / 2);
  if (percent(75))
    return nearest(std::ldexp(static_cast<Real>(between(-(1LL << 56), 1LL << 56)), -53));

  // The edges of every format, and their neighbours.
  const Real edge = percent(50) ? pick<Real>({0, HUGE_VALL, NAN, 448, 65504})
                                : std::ldexp(1.0L, pick({-149, -126, -24, -14, 7, 8, 11, 15, 16, 24,
                                                         31, 32, 53, 63, 64, 127}));
  const Bits bits = nearest(percent(50) ? edge : -edge);
  return (bits + pick({0, 0, 1, -1})) & all_ones;
}

void Dice::fill(Bytes& bytes, DType dtype) {
  const auto length = std::ssize(bytes) * 8 / bit_width(dtype);
  const Placement all{{}, dtype, {length}, {1}};
  // Large buffers draw from a pool, since making an element is slow.
  std::vector<Bits> pool(static_cast<std::size_t>(std::min<std::int64_t>(length, 2048)));
  for (Bits& bits : pool) bits = element(dtype);
  for_each_index(all.shape, [&](const Dims& index) { all.write(bytes, index, pick(pool)); });
}

void Dice::fill_finite(Bytes& bytes, DType dtype, int octaves) {
  const DType part = part_of(dtype);
  if (kind_of(part) != Kind::floating) {
    for (std::uint8_t& byte : bytes) byte = below(dtype == bool_ ? 2 : 256);
    return;
  }
  const int width = bit_width(part);
  const Bits low = encode({std::ldexp(1.0L, -octaves)}, part);
  const auto choices = static_cast<std::size_t>(encode({std::ldexp(1.0L, octaves)}, part) - low);
  const Placement all{{}, part, {std::ssize(bytes) * 8 / width}, {1}};
  for_each_index(all.shape, [&](const Dims& index) {
    const Bits sign = Bits{below(2)} << (width - 1);
    all.write(bytes, index, sign | (low + below(choices)));
  });
}

Tensor Dice::tensor(const Shape& shape, DType dtype) {
  const Placement placement = dense(dtype, shape);
  fill(*placement.buffer, dtype);
  return placement.in(from_vector(*placement.buffer));
}

}  // namespace fusewise::oracle
