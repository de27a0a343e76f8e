#pragma once

#include <array>
#include <functional>
#include <string_view>
#include <vector>

#include "oracle/numbers.hpp"

namespace fusewise::oracle {

/// How an operation's dtype follows from the one that its operands promote to.
enum class Result : std::uint8_t {
  same,
  floating,
  boolean,
  /// The first operand is a bool that takes no part in promotion.
  selected,
};

using Operands = std::array<Number, 3>;

/// What one exact operation of the catalogue means.
struct Rule {
  std::string_view name;
  Result result = Result::same;
  /// The operands have been converted to `type`, which is a dtype to compute in.
  std::function<Number(const Operands& operands, DType type)> compute;
  bool is_exact_on_complex = false;
  bool is_exact_on_floats = true;

  bool is_comparison() const {
    return name.ends_with("equal") || name == "less" || name == "greater";
  }

  bool is_exact_on(DType dtype) const {
    return supports(name, dtype) && (kind_of(dtype) != Kind::complex || is_exact_on_complex) &&
           (kind_of(dtype) != Kind::floating || is_exact_on_floats);
  }
};

const std::vector<Rule>& rules();
const Rule& rule_named(std::string_view name);

}  // namespace fusewise::oracle
