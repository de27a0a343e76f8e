// One formula serves a literal exponent and a tensor of them, so they give the same bits. For a
// literal every mask is a constant, and only the chosen steps remain.

#include "ops/small_powers.hpp"

#include <cmath>

#include "ops/definitions.hpp"
#include "ops/floats.hpp"
#include "ops/wide.hpp"

namespace fusewise::ops {
namespace {

constexpr int exponent_count = 32;
constexpr int index_of_zero = 15;

/// How to raise to `halves / 2`: as the product of base^count and a last factor, which is the
/// base's root, the base, or that power again. The base is `x` or its reciprocal.
struct Recipe {
  int halves;

  int whole() const { return std::abs(halves) / 2; }
  bool is_negative() const { return halves < 0; }
  bool has_root() const { return halves % 2 != 0; }
  bool is_odd() const { return !has_root() && whole() % 2 != 0; }
  int count() const { return has_root() ? whole() : is_odd() ? whole() - 1 : whole() / 2; }
  /// The reciprocal of a subnormal overflows, where that of its root does not.
  bool is_inverse_root() const { return halves == -1; }
  /// Whether plain roundings would exceed the bound of `pow`.
  bool needs_correction() const {
    return halves < -4 || halves > 8 || (has_root() && halves != 3 && whole() > 0);
  }
};

Wide choose(Value mask, Wide a, Wide b) {
  if (const std::optional<bool> known = ir::known_mask(mask)) return *known ? a : b;
  const auto low = [](Wide x) { return x.low.exists() ? x.low : constant(x.high.type(), 0); };
  return {select(mask, a.high, b.high), select(mask, low(a), low(b))};
}

/// `index` is a uint32 below `exponent_count`.
Value small_power(Value x, Value index) {
  const auto holds = [&](const auto& test) {
    std::uint32_t set = 0;
    for (int i = 0; i < exponent_count; ++i)
      set |= std::invoke(test, Recipe{i - index_of_zero}) ? 1U << i : 0;
    return (constant(uint32, set) >> index & 1) != 0;
  };
  const Value has_root = holds(&Recipe::has_root), is_negative = holds(&Recipe::is_negative);
  const Value is_inverse_root = holds(&Recipe::is_inverse_root);

  // Unlike `sqrt`, a fractional power ignores the sign of a zero or an infinity.
  x = select(has_root, select(x == -infinity, infinity, x + 0), x);
  const Value inverse = 1 / x, inverse_error = fma(-x, inverse, 1);
  const Wide base = choose(is_negative, {inverse, inverse * inverse_error}, {x});
  const Value root = sqrt(select(is_inverse_root, x, base.high));

  const auto count_has = [&](int bit) {
    return holds([&](Recipe recipe) { return (recipe.count() >> bit & 1) != 0; });
  };
  Wide power = choose(count_has(2), base, {constant(x.type(), 1)});
  for (int bit = 1; bit >= 0; --bit) {
    const Value has_begun = holds([&](Recipe recipe) { return recipe.count() >> bit > 1; });
    const Wide squared = choose(has_begun, power * power, power);
    power = choose(count_has(bit), choose(has_begun, squared * base, base), squared);
  }

  const Wide last = choose(has_root, {root}, choose(holds(&Recipe::is_odd), base, power));
  const Value plain = select(is_inverse_root, 1 / root, power.high * last.high);
  if (!power.low.exists()) return plain;
  // The root lacks half of the reciprocal's relative error.
  const Value low = select(holds([](Recipe its) { return its.has_root() && its.is_negative(); }),
                           fma(power.high, 0.5 * inverse_error, power.low), power.low);
  const Value correction =
      last.low.exists() ? fma(power.high, last.low, low * last.high) : low * last.high;
  // A correction of zero could change the sign of a zero, and next to an infinity it means nothing.
  const Value is_useful = (abs(correction) > 0) & (abs(correction) < infinity);
  return select(holds(&Recipe::needs_correction),
                select(is_useful, fma(power.high, last.high, correction), plain), plain);
}

Element trace_small_power(std::span<const Element> operands, Attributes attributes) {
  return {attributes.result, small_power(operands[0].value, constant(uint32, attributes.options))};
}

}  // namespace

std::optional<std::uint32_t> small_exponent_index(double exponent) {
  const double halves = 2 * exponent, index = halves + index_of_zero;
  if (halves != std::trunc(halves) || index < 0 || index >= exponent_count) return std::nullopt;
  return static_cast<std::uint32_t>(index);
}

constinit const Definition small_power_definition{"multiply_out", 6, trace_small_power};

Value is_small_exponent(Value y) {
  const Value halves = y + y;
  return (halves == trunc(halves)) & (halves >= -index_of_zero) &
         (halves < exponent_count - index_of_zero);
}

Value small_power_of(Value x, Value y) {
  // The commonest exponents skip the long formula.
  Value power = x, is_settled = constant(bool_, false);
  for (const int exponent : {1, 2, 3}) {
    const Value product = small_power(x, constant(uint32, index_of_zero + 2 * exponent));
    power = select(y == exponent, product, power);
    is_settled = is_settled | (y == exponent);
  }
  for (const int halves : {-4, -2, -1, 1}) {
    const Value is_it = y == halves / 2.0;
    power = rarely(
        is_it, [&] { return small_power(x, constant(uint32, index_of_zero + halves)); }, power,
        ir::Rarity::depends_on_data);
    is_settled = is_settled | is_it;
  }
  const Value index = convert(unsigned_bits(nearest_whole(y, 2, index_of_zero).as_integer), uint32);
  return rarely(
      is_small_exponent(y) & !is_settled,
      [&] { return small_power(x, index & (exponent_count - 1)); }, power,
      ir::Rarity::depends_on_data);
}

}  // namespace fusewise::ops
