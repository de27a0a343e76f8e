#pragma once

#include <complex>
#include <cstdint>
#include <fusewise/dtype.hpp>
#include <iosfwd>
#include <string>
#include <utility>
#include <variant>

namespace fusewise {

/// A number on the host. In an expression it is weak: it takes the dtype of the tensor it meets.
class Scalar {
 public:
  /// Holds a `uint64_t` only for integers above the range of `int64_t`.
  using Value = std::variant<bool, std::int64_t, std::uint64_t, double, std::complex<double>>;

  template <HostNumber T>
  Scalar(T number) : value_(widen(number)) {}

  const Value& value() const { return value_; }

  /// The number as `static_cast` gives it; a real type takes the real part.
  template <HostNumber T>
  T as() const {
    return std::visit([](auto number) { return narrow<T>(number); }, value_);
  }

 private:
  template <class T>
  static Value widen(T number) {
    if constexpr (std::same_as<T, bool>) {
      return number;
    } else if constexpr (std::integral<T>) {
      if (std::in_range<std::int64_t>(+number)) return static_cast<std::int64_t>(number);
      return static_cast<std::uint64_t>(number);
    } else if constexpr (std::floating_point<T>) {
      return static_cast<double>(number);
    } else {
      return std::complex<double>(number);
    }
  }

  template <class To, class From>
  static To narrow(From number) {
    if constexpr (std::is_arithmetic_v<To> == std::is_arithmetic_v<From>) {
      return static_cast<To>(number);
    } else if constexpr (std::is_arithmetic_v<To>) {
      return static_cast<To>(number.real());
    } else {
      return To(static_cast<typename To::value_type>(number));
    }
  }

  Value value_;
};

FUSEWISE_API std::string to_string(const Scalar& scalar);
FUSEWISE_API std::ostream& operator<<(std::ostream& stream, const Scalar& scalar);

}  // namespace fusewise
