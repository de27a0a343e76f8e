#include "oracle/products.hpp"

#include <fusewise/fusewise.hpp>

namespace fusewise::oracle {
namespace {

using Complex = std::complex<double>;

Shape with_last_two(Shape batch, std::int64_t rows, std::int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

Shape batch_of(Shape shape) {
  shape.pop_back();
  shape.pop_back();
  return shape;
}

std::int64_t rows_of(const Expr& x) { return x.shape()[x.ndim() - 2]; }

Tensor operand_like(const Expr& sums, const Shape& shape, DType dtype, Dice& dice) {
  const Tensor values = random_factor(dice, shape, dtype, false);
  if (shape.size() < 2) return values.to(*sums.device());
  return place_at_random(dice, values, *sums.device()).view;
}

using Outputs = std::vector<Expr>;

/// The first two take complex numbers.
const std::array<Epilogue, 8>& all_epilogues() {
  static const std::array<Epilogue, 8> all{{
      {"none", [](const Expr& sums, DType, Dice&) { return Outputs{sums}; }},
      {"bias",
       [](const Expr& sums, DType dtype, Dice& dice) {
         return Outputs{sums + operand_like(sums, {sums.shape().back()}, dtype, dice)};
       }},
      {"gated",
       [](const Expr& sums, DType dtype, Dice& dice) {
         const Tensor bias = operand_like(sums, {sums.shape().back()}, dtype, dice);
         return Outputs{silu(sums + bias) * operand_like(sums, sums.shape(), dtype, dice)};
       }},
      {"linear_combination_relu",
       [](const Expr& sums, DType dtype, Dice& dice) {
         const Tensor source = operand_like(sums, sums.shape(), dtype, dice);
         const Tensor alpha = operand_like(sums, {rows_of(sums), 1}, float32, dice);
         const Tensor beta = operand_like(sums, {}, float32, dice);
         return Outputs{linear_combination_relu(sums, source, alpha, beta, -1)};
       }},
      {"requantize",
       [](const Expr& sums, DType, Dice& dice) {
         const Tensor scale = operand_like(sums, {sums.shape().back()}, float32, dice);
         return Outputs{astype(relu(sums * scale), dice.pick({int8, int4, float8_e4m3fn}),
                               {Rounding::nearest_even, true})};
       }},
      {"dropout",
       [](const Expr& sums, DType, Dice&) {
         return Outputs{random::dropout(sums * 0.5, {.seed = 7, .p = 0.25})};
       }},
      {"several_outputs",
       [](const Expr& sums, DType dtype, Dice& dice) {
         const Expr total = sums + operand_like(sums, sums.shape(), dtype, dice);
         return Outputs{total, tanh(total), sums > 0, astype(sums, float64)};
       }},
      {"transposed",
       [](const Expr& sums, DType dtype, Dice& dice) {
         const Expr turned = matrix_transpose(sums);
         return Outputs{tril(turned) * operand_like(sums, turned.shape(), dtype, dice)};
       }},
  }};
  return all;
}

}  // namespace

Sums multiply_by_definition(const Expr& a, const Expr& b) {
  const std::int64_t rows = rows_of(a), depth = rows_of(b), columns = b.shape().back();
  const Shape batch = (zeros(batch_of(a.shape())) + zeros(batch_of(b.shape()))).shape();
  const auto elements = [&](const Expr& x) {
    const Shape whole = with_last_two(batch, rows_of(x), x.shape().back());
    return eval(broadcast_to(astype(eval(x).to(cpu()), complex128), whole)).to_vector<Complex>();
  };
  const std::vector<Complex> left = elements(a), right = elements(matrix_transpose(b));

  const Shape shape = with_last_two(batch, rows, columns);
  std::vector<Complex> values;
  std::vector<double> magnitudes;
  for (std::int64_t i = 0, count = zeros(shape).size(); i < count; ++i) {
    const Complex* row = left.data() + i / columns * depth;
    const Complex* column = right.data() + (i / columns / rows * columns + i % columns) * depth;
    Complex sum = 0;
    double magnitude = 0;
    for (std::int64_t k = 0; k < depth; ++k) {
      const Complex x = row[k], y = column[k];
      sum += Complex(x.real() * y.real() - x.imag() * y.imag(),
                     x.real() * y.imag() + x.imag() * y.real());
      magnitude +=
          (std::abs(x.real()) + std::abs(x.imag())) * (std::abs(y.real()) + std::abs(y.imag()));
    }
    values.push_back(sum);
    magnitudes.push_back(magnitude);
  }
  return {from_vector(values, shape), magnitudes};
}

Placed place_at_random(Dice& dice, const Tensor& values, Device device) {
  const bool is_transposed = dice.percent(35);
  const Tensor source = is_transposed ? matrix_transpose(values) : values;
  const std::int64_t extent = source.shape().back();
  const std::int64_t step = dice.percent(10) ? 2 : 1, start = dice.percent(15) ? 1 : 0;
  Shape padded = source.shape();
  padded.back() = start + step * extent;
  if (dice.percent(60)) padded.back() += 16 - padded.back() % 16;

  const Tensor whole = eval(ones(padded, {values.dtype(), device}));
  Tensor view = slice(whole, -1, {start, start + step * extent, step});
  if (dice.percent(10)) view = flip(view, {0});
  eval(eval(source).to(device), {.out = view});
  return {is_transposed ? matrix_transpose(view) : view, whole};
}

Tensor random_factor(Dice& dice, const Shape& shape, DType dtype, bool is_exact) {
  const auto number = [&] {
    if (dtype == int8) return static_cast<double>(dice.between(-128, 127));
    if (is_exact) return static_cast<double>(dice.between(-3, 3));
    return static_cast<double>(dice.between(-(1LL << 40), 1LL << 40)) * 0x1p-39;
  };
  std::vector<Complex> numbers(static_cast<std::size_t>(zeros(shape).size()));
  for (Complex& z : numbers) z = {number(), number()};
  const Expr wide = from_vector(numbers, shape);
  return eval(astype(kind_of(dtype) == Kind::complex ? wide : real(wide), dtype));
}

std::pair<Shape, Shape> random_factor_shapes(Dice& dice) {
  Shape left, right;
  for (std::int64_t axes = dice.pick({0, 0, 0, 1, 1, 2, 3}); axes > 0; --axes) {
    const std::int64_t extent = dice.between(2, 3), owner = dice.between(0, 2);
    if (owner != 0 || !left.empty()) left.push_back(owner == 0 ? 1 : extent);
    if (owner != 1 || !right.empty()) right.push_back(owner == 1 ? 1 : extent);
  }
  const auto extent = [&]() -> std::int64_t {
    if (dice.percent(25)) return dice.pick({1, 1, 2, 3, 7});
    const std::int64_t most = left.size() + right.size() > 1 ? 80 : 300;
    return dice.percent(60) ? dice.between(1, most / 16) * 16 : dice.between(1, most);
  };
  const std::int64_t rows = extent(), columns = extent(), depth = extent();
  return {with_last_two(left, rows, depth), with_last_two(right, depth, columns)};
}

const Epilogue& random_epilogue(Dice& dice, bool is_complex) {
  return all_epilogues()[dice.below(is_complex || dice.percent(25) ? 2 : all_epilogues().size())];
}

std::span<const Epilogue> epilogues() { return all_epilogues(); }

}  // namespace fusewise::oracle
