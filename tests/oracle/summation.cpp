#include "oracle/summation.hpp"

#include <bit>

namespace fusewise::oracle {
namespace {

using Line = std::span<const double>;

constexpr std::size_t longest_part = 65'536, scale_block = 128;

struct Exponents {
  int least_normal;
  int greatest;
};

Exponents exponents_of(DType dtype) {
  if (dtype == float8_e4m3fn) return {-6, 7};
  if (dtype == float8_e5m2 || dtype == float16) return {-14, 14};
  return part_of(dtype) == float64 ? Exponents{-1022, 1022} : Exponents{-126, 126};
}

double truncate_to_multiple(double x, int exponent) {
  return std::ldexp(std::trunc(std::ldexp(x, -exponent)), exponent);
}

Line piece(Line line, std::size_t first, std::size_t length) {
  return line.subspan(first, std::min(length, line.size() - first));
}

/// Each function returns a number that its accumulator can hold.
struct Summation {
  DType left;
  DType right;

  double rounded(double x) const { return left == float64 || left == int8 ? x : float(x); }

  double tensor_core_step(Line a, Line b, double accumulator) const {
    const bool is_8_bit = bit_width(left) == 8;
    double plain = accumulator;
    int greatest = accumulator == 0 ? -133 : std::max(std::ilogb(accumulator), -126);
    for (std::size_t k = 0; k < a.size(); ++k) {
      plain += a[k] * b[k];
      if (a[k] * b[k] == 0 || !std::isfinite(plain)) continue;
      greatest =
          std::max(greatest, std::max(std::ilogb(a[k]), exponents_of(left).least_normal) +
                                 std::max(std::ilogb(b[k]), exponents_of(right).least_normal));
    }
    if (!std::isfinite(plain)) return plain;

    const int quantum = greatest - (is_8_bit ? 13 : 25);
    double total = truncate_to_multiple(accumulator, quantum);
    for (std::size_t k = 0; k < a.size(); ++k) total += truncate_to_multiple(a[k] * b[k], quantum);
    if (total == 0) return 0;
    if (std::abs(total) >= 0x1p128) return total * std::numeric_limits<double>::infinity();
    return truncate_to_multiple(total, std::max(std::ilogb(total), -126) - (is_8_bit ? 13 : 23)) +
           0;
  }

  double chunk(Line a, Line b, double sum = 0) const {
    if (left != int8 && bit_width(left) <= 16) {
      const std::size_t step = bit_width(left) == 8 ? 32 : 16;
      for (std::size_t k = 0; k < a.size(); k += step)
        sum = tensor_core_step(piece(a, k, step), piece(b, k, step), sum);
      return sum;
    }
    for (std::size_t k = 0; k < a.size(); ++k) {
      sum = left == float32 ? std::fma(float(a[k]), float(b[k]), float(sum))
                            : std::fma(a[k], b[k], sum);
    }
    return sum;
  }

  double part(Line a, Line b) const {
    const std::size_t length = bit_width(left) >= 32 ? 256 : bit_width(left) == 16 ? 4096 : 128;
    double total = 0;
    for (std::size_t k = 0; k < a.size(); k += length)
      total = rounded(total + chunk(piece(a, k, length), piece(b, k, length)));
    return total;
  }

  /// Whole parts are added pairwise, and then what is left.
  double whole(Line a, Line b) const {
    const std::size_t parts = a.size() / longest_part;
    if (a.size() <= longest_part) return part(a, b);
    const std::size_t cut =
        longest_part * (a.size() % longest_part != 0 ? parts : std::bit_floor(parts - 1));
    return rounded(whole(a.first(cut), b.first(cut)) + whole(a.subspan(cut), b.subspan(cut)));
  }
};

std::vector<double> numbers_of(const Expr& x) {
  return eval(astype(x, float64)).to_vector<double>();
}

/// Calls `sum` with each row of `a` and column of `b`, and with their positions.
std::vector<double> for_each_sum(const Expr& a, const Expr& b, const auto& sum) {
  const std::vector<double> left = numbers_of(a), right = numbers_of(matrix_transpose(b));
  const std::size_t k = a.shape()[1];
  std::vector<double> sums;
  for (std::size_t row = 0; row < left.size() / k; ++row) {
    for (std::size_t column = 0; column < right.size() / k; ++column)
      sums.push_back(sum(piece(left, row * k, k), piece(right, column * k, k), row, column));
  }
  return sums;
}

std::vector<double> multiply_reals(const Expr& a, const Expr& b) {
  const Summation summation{a.dtype(), b.dtype()};
  return for_each_sum(a, b, [&](Line x, Line y, auto...) { return summation.whole(x, y); });
}

Tensor as_tensor(const std::vector<Number>& numbers, DType dtype, const Shape& shape) {
  const Placement placement = dense(dtype, shape);
  auto next = numbers.begin();
  for_each_index(shape, [&](const Dims& index) {
    placement.write(*placement.buffer, index, encode(*next++, dtype));
  });
  return placement.in(from_vector(*placement.buffer));
}

Tensor as_tensor(const std::vector<double>& reals, DType dtype, const Shape& shape) {
  std::vector<Number> numbers;
  numbers.reserve(reals.size());
  for (const double x : reals)
    numbers.push_back({dtype == int32 ? Real(wrapped(static_cast<Integer>(x), int32)) : x});
  return as_tensor(numbers, dtype, shape);
}

}  // namespace

double chain_products(DType dtype, std::span<const double> a, std::span<const double> b,
                      double accumulator) {
  return Summation{dtype, dtype}.chunk(a, b, accumulator);
}

Tensor multiply_in_order(const Tensor& a, const Tensor& b) {
  const DType dtype = a.dtype();
  const Shape shape{a.shape()[0], b.shape()[1]};
  if (kind_of(dtype) != Kind::complex)
    return as_tensor(multiply_reals(a, b), dtype == int8 ? int32 : computed_as(dtype), shape);

  const Summation summation{part_of(dtype), part_of(dtype)};
  const std::vector rr = multiply_reals(real(a), real(b)), ii = multiply_reals(imag(a), imag(b));
  const std::vector ri = multiply_reals(real(a), imag(b)), ir = multiply_reals(imag(a), real(b));
  std::vector<Number> sums(rr.size());
  for (std::size_t i = 0; i < sums.size(); ++i)
    sums[i] = {summation.rounded(rr[i] - ii[i]), summation.rounded(ri[i] + ir[i])};
  return as_tensor(sums, dtype, shape);
}

Tensor multiply_in_order(const Tensor& a, const Tensor& b, const Tensor& a_scales,
                         const Tensor& b_scales) {
  const Summation summation{a.dtype(), b.dtype()};
  const std::vector left = numbers_of(a_scales), right = numbers_of(matrix_transpose(b_scales));
  const std::size_t blocks = a_scales.shape()[1];
  const std::size_t rows_per_scale = a_scales.shape()[0] == a.shape()[0] ? 1 : scale_block;
  const std::size_t columns_per_scale = b_scales.shape()[1] == b.shape()[1] ? 1 : scale_block;
  const auto sum = [&](Line x, Line y, std::size_t row, std::size_t column) {
    float total = 0;
    for (std::size_t block = 0; block < blocks; ++block) {
      const std::size_t k = block * scale_block;
      const double chunk = summation.chunk(piece(x, k, scale_block), piece(y, k, scale_block));
      const double scale = left[row / rows_per_scale * blocks + block] *
                           right[column / columns_per_scale * blocks + block];
      total = std::fma(float(chunk), float(scale), total);
    }
    return double{total};
  };
  return as_tensor(for_each_sum(a, b, sum), float32, {a.shape()[0], b.shape()[1]});
}

Tensor random_matrix(Dice& dice, const Shape& shape, DType dtype, Spread spread) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Exponents range = exponents_of(dtype);
  const auto exponent = [&]() -> std::int64_t {
    const int low = range.least_normal, high = range.greatest;
    if (spread == Spread::tiny)
      return dice.percent(20) ? dice.between(low - 8, low) : dice.between(low / 2 - 14, low / 2);
    if (spread == Spread::huge) return dice.between(high / 2 - 4, high / 2);
    return spread == Spread::wide ? dice.between(low - 3, high / 2 - 7) : dice.between(-3, 2);
  };
  const auto number = [&] {
    if (kind_of(dtype) == Kind::integer) {
      return static_cast<double>(dice.between(static_cast<std::int64_t>(least(dtype)),
                                              static_cast<std::int64_t>(greatest(dtype))));
    }
    if (spread == Spread::special && dice.between(0, count(shape) / 3) == 0)
      return dice.pick({infinity, -infinity, infinity, std::nan("")});
    if (dice.percent(spread == Spread::wide ? 50 : 3)) return dice.pick({0.0, -0.0});
    const double significand = static_cast<double>(dice.between(1LL << 52, (1LL << 53) - 1));
    const double magnitude = std::ldexp(significand, static_cast<int>(exponent()) - 52);
    return dice.percent(50) ? magnitude : -magnitude;
  };
  const bool is_complex = kind_of(dtype) == Kind::complex;
  std::vector<std::complex<double>> numbers(static_cast<std::size_t>(count(shape)));
  for (std::complex<double>& z : numbers) z = {number(), is_complex ? number() : 0};
  const Expr wide = from_vector(numbers, shape);
  return eval(astype(is_complex ? wide : real(wide), dtype));
}

Tensor upload_at_random(Dice& dice, const Tensor& matrix, Device device) {
  const bool is_transposed = dice.percent(50);
  const Tensor source = is_transposed ? matrix_transpose(matrix) : matrix;
  const std::int64_t start = dice.percent(15) ? 1 : 0, end = start + source.shape()[1];
  const std::int64_t pitch = dice.percent(70) ? (end + 31) / 32 * 32 : end;
  // A kernel that multiplied the padding by zeros would get NaN.
  const double padding = kind_of(matrix.dtype()) == Kind::integer ? 1 : std::nan("");
  const Tensor whole = eval(astype(full({source.shape()[0], pitch}, padding), matrix.dtype()));
  eval(source, {.out = slice(whole, 1, {start, end})});
  const Tensor view = slice(whole.to(device), 1, {start, end});
  return is_transposed ? matrix_transpose(view) : view;
}

}  // namespace fusewise::oracle
