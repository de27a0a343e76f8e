#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <span>

#include "core/dtype_traits.hpp"
#include "ir/program.hpp"

namespace fusewise::ir {

/// A traced number: arithmetic on it records primitives in this thread's `Builder`.
/// A C++ number converts to an untyped literal, which takes the type of the value it meets.
/// Nothing else converts by itself: the two sides of an operator have one type.
class Value {
 public:
  /// No value.
  Value() = default;
  Value(Id id, DType type) : state_(State::traced), type_(type), id_(id) {}
  Value(double literal) : state_(State::real_literal), real_(literal) {}
  template <std::integral T>
  Value(T literal)
      : state_(State::integer_literal),
        real_(static_cast<double>(literal)),
        integer_(static_cast<std::uint64_t>(literal)) {}

  bool exists() const { return state_ != State::absent; }
  bool is_traced() const { return state_ == State::traced; }
  Id id() const { return id_; }
  DType type() const;

  bool is_float() const { return traits(type()).kind == Kind::floating; }
  bool is_signed() const { return traits(type()).is_signed; }
  int bit_width() const { return traits(type()).bits; }
  const FloatFormat& format() const { return traits(type()).format; }

  /// A literal as a constant of `type`. A traced value must have that type already.
  Value typed(DType type) const;

 private:
  enum class State : std::uint8_t { absent, traced, real_literal, integer_literal };

  State state_ = State::absent;
  DType type_ = float32;
  Id id_ = no_id;
  double real_ = 0;
  std::uint64_t integer_ = 0;
};

inline Value constant(DType type, Value literal) { return literal.typed(type); }
Value constant_bits(DType type, std::uint64_t bits);

/// The value of a mask that is a constant.
std::optional<bool> known_mask(Value mask);

/// Records a primitive whose inputs and result share one type.
Value emit(Primitive primitive, Value a, Value b = {}, Value c = {});
/// Records a primitive that changes the type.
Value emit_as(DType type, Primitive primitive, Value x);

/// Whether the device being compiled for offers an optional primitive.
bool has_native(Primitive primitive);

Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value operator%(Value a, Value b);
Value operator-(Value x);

Value operator<(Value a, Value b);
Value operator<=(Value a, Value b);
Value operator>(Value a, Value b);
Value operator>=(Value a, Value b);
Value operator==(Value a, Value b);
Value operator!=(Value a, Value b);

Value operator&(Value a, Value b);
Value operator|(Value a, Value b);
Value operator^(Value a, Value b);
Value operator~(Value x);
Value operator!(Value mask);
Value operator<<(Value x, Value count);
Value operator>>(Value x, Value count);

Value select(Value mask, Value if_true, Value if_false);
Value convert(Value x, DType type);
Value reinterpret(Value x, DType type);

/// A value's bits as an unsigned or a signed integer of its width.
Value unsigned_bits(Value x);
Value signed_bits(Value x);

/// `entries[index]`, with the literals made constants of `type`. The index is an int32 or uint32,
/// and must be in range at every position, inside `rarely` too.
Value lookup(DType type, std::span<const Value> entries, Value index);

/// Whether only extreme values need a rare block, or ordinary data may need it all the time.
enum class Rarity : std::uint8_t { extreme_values, depends_on_data };

/// `select(mask, rare(), usual)`, where `rare` runs only if some lane needs it. It may run for
/// other lanes as well, and no value that it traces may be used afterwards but its result.
Value rarely(Value mask, const std::function<Value()>& rare, Value usual,
             Rarity rarity = Rarity::extreme_values);

}  // namespace fusewise::ir
