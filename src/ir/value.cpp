#include "ir/value.hpp"

#include <bit>
#include <stdexcept>

#include "core/fail.hpp"
#include "ir/builder.hpp"

namespace fusewise::ir {
namespace {

Value record(const Instruction& instruction) {
  return {Builder::current().add(instruction), instruction.type};
}

DType shared_type(Value a, Value b, Value c = {}) {
  return (a.is_traced() ? a : b.is_traced() ? b : c).type();
}

Id id_as(Value x, DType type) { return x.exists() ? x.typed(type).id() : no_id; }

/// A GPU's arithmetic instructions have room for only the upper half of a float64 constant, and
/// each use of any other takes two more.
Id operand_id(Value x, DType type) {
  const Id id = id_as(x, type);
  if (id == no_id || type != float64 || !has_native(Primitive::stored_constant)) return id;
  Instruction source = Builder::current()[id];
  if (source.primitive != Primitive::constant || (source.immediate & UINT32_MAX) == 0) return id;
  source.primitive = Primitive::stored_constant;
  return record(source).id();
}

Value compare(Primitive primitive, Value a, Value b) {
  const DType type = shared_type(a, b);
  return record({primitive, bool_, {operand_id(a, type), operand_id(b, type), no_id}});
}

}  // namespace

DType Value::type() const {
  if (!is_traced()) fail<std::logic_error>("a literal has no type until it meets a traced value");
  return type_;
}

Value Value::typed(DType type) const {
  if (is_traced()) {
    if (type_ == type) return *this;
    fail<std::logic_error>("a traced {} is used as {}", to_string(type_), to_string(type));
  }
  if (type == float64) return constant_bits(type, std::bit_cast<std::uint64_t>(real_));
  if (type == float32) {
    return constant_bits(type, std::bit_cast<std::uint32_t>(static_cast<float>(real_)));
  }
  if (state_ != State::integer_literal) {
    fail<std::logic_error>("the literal {} is used as {}", real_, to_string(type));
  }
  return constant_bits(type, integer_);
}

Value constant_bits(DType type, std::uint64_t bits) {
  const std::uint64_t mask = type == bool_ ? 1 : ~0ULL >> (64 - traits(type).bits);
  return record({.primitive = Primitive::constant, .type = type, .immediate = bits & mask});
}

std::optional<bool> known_mask(Value mask) {
  const Instruction& source = Builder::current()[mask.id()];
  if (source.primitive != Primitive::constant) return std::nullopt;
  return source.immediate != 0;
}

Value emit(Primitive primitive, Value a, Value b, Value c) {
  const DType type = shared_type(a, b, c);
  return record({primitive, type, {operand_id(a, type), operand_id(b, type), operand_id(c, type)}});
}

Value emit_as(DType type, Primitive primitive, Value x) {
  return record({primitive, type, {id_as(x, x.type()), no_id, no_id}});
}

bool has_native(Primitive primitive) { return Builder::current().natives().has(primitive); }

Value operator+(Value a, Value b) { return emit(Primitive::add, a, b); }
Value operator-(Value a, Value b) { return emit(Primitive::subtract, a, b); }
Value operator*(Value a, Value b) { return emit(Primitive::multiply, a, b); }
Value operator/(Value a, Value b) { return emit(Primitive::divide, a, b); }
Value operator%(Value a, Value b) { return emit(Primitive::remainder, a, b); }
Value operator-(Value x) { return emit(Primitive::negate, x); }

Value operator<(Value a, Value b) { return compare(Primitive::less, a, b); }
Value operator<=(Value a, Value b) { return compare(Primitive::less_equal, a, b); }
Value operator>(Value a, Value b) { return b < a; }
Value operator>=(Value a, Value b) { return b <= a; }
Value operator==(Value a, Value b) { return compare(Primitive::equal, a, b); }
Value operator!=(Value a, Value b) { return compare(Primitive::not_equal, a, b); }

Value operator&(Value a, Value b) { return emit(Primitive::bit_and, a, b); }
Value operator|(Value a, Value b) { return emit(Primitive::bit_or, a, b); }
Value operator^(Value a, Value b) { return emit(Primitive::bit_xor, a, b); }
Value operator~(Value x) { return x ^ -1; }
Value operator!(Value mask) { return mask.typed(bool_) ^ true; }
Value operator<<(Value x, Value count) { return emit(Primitive::shift_left, x, count); }
Value operator>>(Value x, Value count) { return emit(Primitive::shift_right, x, count); }

Value select(Value mask, Value if_true, Value if_false) {
  const DType type = shared_type(if_true, if_false);
  return record(
      {Primitive::select, type, {id_as(mask, bool_), id_as(if_true, type), id_as(if_false, type)}});
}

Value convert(Value x, DType type) {
  if (type == bool_) return x.type() == bool_ ? x : x != 0;
  return emit_as(type, Primitive::convert, x);
}

Value reinterpret(Value x, DType type) { return emit_as(type, Primitive::reinterpret, x); }
Value unsigned_bits(Value x) { return reinterpret(x, integer_dtype(x.bit_width(), false)); }
Value signed_bits(Value x) { return reinterpret(x, integer_dtype(x.bit_width(), true)); }

Value lookup(DType type, std::span<const Value> entries, Value index) {
  Builder& builder = Builder::current();
  Table table{.type = type, .entries = {}};
  for (const Value& entry : entries) table.entries.push_back(builder[id_as(entry, type)].immediate);
  const Id position = reinterpret(index, uint32).id();
  return record({Primitive::lookup, type, {position, no_id, no_id}, builder.add_table(table)});
}

Value rarely(Value mask, const std::function<Value()>& rare, Value usual, Rarity rarity) {
  const DType type = usual.type();
  const Value begin = record({Primitive::begin_rare,
                              bool_,
                              {id_as(mask, bool_), no_id, no_id},
                              rarity == Rarity::depends_on_data ? 1U : 0U});
  return record({Primitive::end_rare, type, {begin.id(), id_as(rare(), type), usual.id()}});
}

}  // namespace fusewise::ir
