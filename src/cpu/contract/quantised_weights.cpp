#include "cpu/contract/quantised_weights.hpp"

#include <cmath>

#include "cpu/runtime/target.hpp"
#include "ir/builder.hpp"
#include "ops/definitions.hpp"
#include "ops/encoding.hpp"
#include "ops/floats.hpp"

namespace fusewise::host {
namespace {

using ir::Id;
using ir::Primitive;
using ir::Value;

constexpr FloatFormat single = traits(float32).format;
constexpr int small_integer_bits = 8;
/// A moderate number is zero, or within so many binades of 1.
constexpr int moderate_exponent = 32;

/// A value is below 2^`greatest`, and a multiple of 2^`quantum`.
struct Bounds {
  int greatest;
  int quantum;
};

struct Rounded {
  Value value;
  /// Where `value` may be wrong.
  Value is_unsafe;
};

/// A cast may add a nibble to the bits of a float, and subtract that float. This gives the plain
/// conversion instead, which a CPU does sooner. Any other value comes back as it is.
Value as_conversion(Value x, std::span<const Value> earlier) {
  constexpr int nibble_shift = 28;
  const ir::Builder& builder = ir::Builder::current();
  if (x.type() != float32 || builder[x.id()].primitive != Primitive::subtract) return x;
  const Value origin = ir::constant(float32, 0x1.8p23);
  for (const Value nibble : earlier) {
    const ir::Instruction shift = builder[nibble.id()];
    if (shift.primitive != Primitive::shift_right || traits(shift.type).bits != 32 ||
        shift.inputs[1] != ir::constant(shift.type, nibble_shift).id())
      continue;
    if ((reinterpret(signed_bits(nibble) + signed_bits(origin), float32) - origin).id() == x.id())
      return convert(convert(nibble, int8), float32);
  }
  return x;
}

bool is_e4m3(Value x) { return ir::Builder::current()[x.id()].primitive == Primitive::from_e4m3; }

/// Every dtype holds an e4m3 value, so rounding one gives it back.
Value without_idle_rounding(Value x, std::span<const Value> earlier, DType dtype) {
  if (!is_half(dtype)) return x;
  for (const Value narrow : earlier) {
    if (!is_e4m3(narrow)) continue;
    const Value bits = ops::encode({.dtype = dtype, .value = narrow}).bits;
    const Value rounded = ops::decode(dtype, bits).value;
    if (rounded.id() == x.id()) return narrow;
    if (unsigned_bits(rounded).id() == x.id()) return unsigned_bits(narrow);
  }
  return x;
}

/// Adds the instructions and the reports of a prologue for `dtype` to the current builder.
std::vector<Value> replay(const ir::Program& program, DType dtype) {
  ir::Builder& builder = ir::Builder::current();
  std::vector<Value> values;
  for (ir::Instruction instruction : program.instructions) {
    for (Id& input : instruction.inputs) {
      if (input != ir::no_id) input = values[input].id();
    }
    const Value x = as_conversion({builder.add(instruction), instruction.type}, values);
    values.push_back(without_idle_rounding(x, values, dtype));
  }
  for (const auto [condition, address, index, extent] : program.reports) {
    builder.report(
        {values[condition].id(), values[address].id(), values[index].id(), values[extent].id()});
  }
  return values;
}

/// A builder records equal instructions once. So a value is some formula of another if tracing that
/// formula gives the value back.
class Matcher {
 public:
  Matcher(const ir::Program& prologue, DType dtype)
      : dtype_(dtype),
        values_(replay(prologue, dtype)),
        port_(prologue.stores.front().port),
        bits_(values_[prologue.stores.front().value]) {}

  ShortPrologue shorten(DType stored) {
    const auto found = std::ranges::find_if(values_, [&](Value x) {
      return x.type() == traits(dtype_).compute && encode(x).id() == bits_.id();
    });
    const auto storing_value = [&](Value x) {
      if (stored == float16) return storing(encode(x));
      const Value bits = unsigned_bits(x);
      return storing(stored == bfloat16 ? convert(bits >> 16, uint16) : bits);
    };
    if (found != values_.end() &&
        (found->type() == dtype_ || is_small_integer(*found) || is_e4m3(*found)))
      return {storing_value(*found)};

    ShortPrologue result{stored == dtype_ ? storing(bits_)
                                          : storing_value(ops::decode(dtype_, bits_).value)};
    if (found == values_.end()) return result;
    if (const auto [value, is_unsafe] = round(*found); value.exists())
      result.shortcut = {storing_value(value), storing(is_unsafe)};
    return result;
  }

 private:
  static ir::Natives natives() {
    if (!target().has_float16) return {};
    return {Primitive::from_float16, Primitive::to_float16, Primitive::from_e4m3};
  }

  Value encode(Value x) const { return ops::encode({.dtype = dtype_, .value = x}).bits; }

  /// The builder keeps all that any store so far needs, so a second one drops the rest.
  ir::Program storing(Value x) {
    builder_.store(port_, x.id());
    ir::Program all = builder_.finish();
    all.stores = {all.stores.back()};
    ir::Builder pruner(natives());
    pruner.store(port_, replay(all, dtype_)[all.stores.front().value].id());
    return pruner.finish();
  }

  /// Veltkamp's splitting: adding a number to 2^n times itself rounds its last n bits away, and
  /// breaks a tie toward even.
  Rounded round(Value x) {
    const FloatFormat format = traits(dtype_).format;
    const int dropped = single.fraction_bits - format.fraction_bits;
    const double shift = std::ldexp(1.0, dropped);
    const int limit = std::min(format.bias(), single.bias() - dropped - 1);

    if (const ir::Instruction last = builder_[x.id()]; last.primitive == Primitive::multiply) {
      Value integer(last.inputs[0], float32), scale(last.inputs[1], float32);
      if (is_small_integer(scale)) std::swap(integer, scale);
      // This product is exact and short, so its scale can take both multiplications.
      if (is_small_integer(integer) && is_decoded(scale)) {
        return {ops::fma(integer, scale * -shift, integer * (scale * (shift + 1))),
                !(ops::abs(scale) < std::ldexp(1.0, limit - small_integer_bits))};
      }
    }
    Value is_extreme = ir::constant(bool_, Value(false));
    const Bounds bounds = bound(x, is_extreme);
    if (bounds.greatest > limit || bounds.quantum < 1 - format.bias()) return {};
    const Value sum = x * (shift + 1);
    return {sum + (x - sum), is_extreme};
  }

  /// For a polynomial in small integers, whose coefficients are moderate unless `is_extreme`.
  Bounds bound(Value x, Value& is_extreme, int depth = 0) {
    constexpr int max_depth = 4;
    if (is_small_integer(x)) return {small_integer_bits, 0};
    const ir::Instruction instruction = builder_[x.id()];
    const bool is_product = instruction.primitive == Primitive::multiply;
    if (depth < max_depth && (is_product || instruction.primitive == Primitive::add ||
                              instruction.primitive == Primitive::subtract)) {
      const Bounds a = bound({instruction.inputs[0], float32}, is_extreme, depth + 1);
      const Bounds b = bound({instruction.inputs[1], float32}, is_extreme, depth + 1);
      if (is_product) return {a.greatest + b.greatest, a.quantum + b.quantum};
      return {std::max(a.greatest, b.greatest) + 1, std::min(a.quantum, b.quantum)};
    }
    const double most = std::ldexp(1.0, moderate_exponent);
    is_extreme = is_extreme | !(ops::abs(x) < most) | ((ops::abs(x) < 1 / most) & (x != 0));
    return {moderate_exponent, -moderate_exponent - single.fraction_bits};
  }

  bool is_small_integer(Value x) const {
    const ir::Instruction& instruction = builder_[x.id()];
    return instruction.primitive == Primitive::convert &&
           traits(builder_[instruction.inputs[0]].type).bits == small_integer_bits;
  }

  /// Whether it is a value of the dtype.
  bool is_decoded(Value x) const {
    return std::ranges::any_of(values_, [&](Value bits) {
      return bits.type() == uint16 && ops::decode(dtype_, bits).value.id() == x.id();
    });
  }

  DType dtype_;
  ir::Builder builder_{natives()};
  std::vector<Value> values_;
  std::size_t port_;
  Value bits_;
};

}  // namespace

std::optional<ShortPrologue> shorten_dequantising(const ir::Program& prologue, DType dtype,
                                                  DType stored) {
  const auto is_rare = [](const ir::Instruction& x) {
    return x.primitive == Primitive::begin_rare;
  };
  if (!prologue.tables.empty() || std::ranges::any_of(prologue.instructions, is_rare)) return {};
  return Matcher(prologue, dtype).shorten(stored);
}

}  // namespace fusewise::host
