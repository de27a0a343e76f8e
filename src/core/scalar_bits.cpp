#include "core/scalar_bits.hpp"

#include <bit>
#include <cmath>
#include <cstring>

#include "core/dtype_traits.hpp"
#include "core/fail.hpp"

namespace fusewise {
namespace {

std::uint64_t bits_of(float number) { return std::bit_cast<std::uint32_t>(number); }
std::uint64_t bits_of(double number) { return std::bit_cast<std::uint64_t>(number); }

template <class T>
std::array<std::uint64_t, 2> complex_bits(const Scalar& scalar) {
  const auto number = scalar.as<std::complex<T>>();
  return {bits_of(number.real()), bits_of(number.imag())};
}

template <class T>
Scalar read(const void* address) {
  T number{};
  std::memcpy(&number, address, sizeof(T));
  return number;
}

}  // namespace

DType dtype_of_scalar(const Scalar& scalar) {
  return std::visit([]<class T>(T) { return dtype_of<T>; }, scalar.value());
}

DType widest_dtype(DType dtype) {
  constexpr std::array by_kind{bool_, int64, float64, complex128};
  return dtype == uint64 ? uint64 : by_kind[static_cast<std::size_t>(traits(dtype).kind)];
}

long double exact_value(const Scalar& scalar) {
  return std::visit(
      [](auto number) -> long double {
        if constexpr (std::is_arithmetic_v<decltype(number)>) {
          return number;
        } else {
          return number.real();
        }
      },
      scalar.value());
}

void check_fits(std::string_view operation, const Scalar& scalar, DType dtype) {
  if (traits(dtype).kind != Kind::integer) return;
  if (const long double number = exact_value(scalar), whole = std::trunc(number);
      whole >= integer_min(dtype) && whole <= integer_max(dtype)) {
    return;
  }
  fail<ValueError>(
      "{}: the scalar {} does not fit {}, which holds {} to {}. Widen the tensor with astype.",
      operation, to_string(scalar), to_string(dtype), integer_min(dtype), integer_max(dtype));
}

std::array<std::uint64_t, 2> scalar_bits(const Scalar& scalar, DType dtype) {
  switch (real_dtype(dtype)) {
    case float32:
      return complex_bits<float>(scalar);
    case float64:
      return complex_bits<double>(scalar);
    default:
      check_fits("run", scalar, dtype);
      return {scalar.as<std::uint64_t>(), 0};
  }
}

std::array<std::uint64_t, 2> scalar_bits(const Scalar& scalar) {
  std::array<std::uint64_t, 2> bits{};
  std::visit([&](auto number) { std::memcpy(bits.data(), &number, sizeof(number)); },
             scalar.value());
  return bits;
}

Scalar read_scalar(const void* address, DType dtype) {
  switch (dtype) {
    case bool_:
      return read<std::uint8_t>(address).as<bool>();
    case int64:
      return read<std::int64_t>(address);
    case uint64:
      return read<std::uint64_t>(address);
    case float64:
      return read<double>(address);
    case complex64:
      return read<std::complex<float>>(address);
    default:
      return read<std::complex<double>>(address);
  }
}

std::string to_string(const Scalar& scalar) {
  return std::visit(
      []<class T>(T number) {
        if constexpr (std::is_arithmetic_v<T>) {
          return fmt::format("{}", number);
        } else {
          return fmt::format("({}{:+}j)", number.real(), number.imag());
        }
      },
      scalar.value());
}

}  // namespace fusewise
