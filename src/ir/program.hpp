#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <fusewise/dtype.hpp>
#include <optional>
#include <vector>

namespace fusewise::ir {

/// All that a back end must know. Each is exactly specified by IEEE 754 or by integer arithmetic,
/// which is why every device gives the same bits; only the sign and payload of a NaN may differ.
/// Types are bool, the 8- to 64-bit integers, float32 and float64.
enum class Primitive : std::uint8_t {
  constant,  ///< `immediate` holds the bits.
  argument,  ///< The bits of launch scalar `immediate`.
  load,      ///< The bits of port `immediate` at the loop's position.
  lookup,    ///< Entry `a` of table `immediate`; the index is in range.
  /// The bits at address `a + b`, which the kernel does not change. It gives 0 and reads nothing
  /// where the mask `c` is false, or if it has no mask, where `a` is 0.
  fetch,

  // Floats round to nearest-even and keep subnormals. Integers wrap.
  add,
  subtract,
  multiply,
  divide,     ///< On integers it truncates, and must neither divide by zero nor overflow.
  remainder,  ///< Of that integer division.
  negate,

  // Floats only.
  fma,
  sqrt,
  abs,
  floor,
  ceil,
  trunc,
  round,

  // False with a NaN, except `not_equal`.
  less,
  less_equal,
  equal,
  not_equal,
  select,

  // Integers and, but for the shifts, bool. A shift's count is below the width.
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,  ///< Arithmetic on signed types.

  /// To a float, rounds to nearest-even. From a float to an integer, truncates; out of range, it
  /// gives some value that must not reach a result. Between integers, wraps. Never to bool.
  convert,
  reinterpret,

  /// The instructions up to the matching `end_rare` are needed only where `a` is true. If
  /// `immediate` is 1, some inputs need them often, so skipping them must not cost a second try.
  begin_rare,
  /// `b` where the mask of `begin_rare` `a` is true, else `c`.
  end_rare,

  // Optional: used only where `Natives` offers them, in place of a composite of the above.
  // The conversions work on float32 and uint16 bits, and narrow a NaN to the canonical one.
  from_float16,
  to_float16,
  to_bfloat16,
  to_saturated_e4m3,  ///< Its result is in the low byte.
  from_e4m3,
  /// The float32 of the bits of an integer whose dtype is `immediate`, of 4 or 8 bits.
  from_small_integer,
  minimum,  ///< float32; gives the canonical NaN for any NaN, and orders -0 below +0.
  maximum,
  reciprocal,     ///< float32; correctly rounded if the magnitude is between 2^-125 and 2^125.
  moderate_sqrt,  ///< float32; `sqrt` of +0, of a normal negative, and from 2^-100 to 2^125.
  ldexp,          ///< float32; `a * 2^b` rounded once, for a whole float `b`.
  multiply_low_halves,  ///< uint64; the whole product of the low 32 bits of each.
  stored_constant,      ///< float64; a `constant` that is read from memory, in one instruction.

  // Optional and not reproducible: offered for `Precision::fast` alone, in float32.
  approximate_exp2,
  approximate_log2,
  approximate_reciprocal,
  approximate_rsqrt,
  approximate_tanh,
};

/// The optional primitives that a device has.
class Natives {
 public:
  constexpr Natives() = default;
  constexpr Natives(std::initializer_list<Primitive> primitives) {
    for (const Primitive primitive : primitives) add(primitive);
  }
  constexpr void add(Primitive primitive) { bits_ |= 1ULL << static_cast<int>(primitive); }
  constexpr bool has(Primitive primitive) const {
    return (bits_ >> static_cast<int>(primitive) & 1) != 0;
  }

 private:
  std::uint64_t bits_ = 0;
};

/// The position of an instruction in its program.
using Id = std::int32_t;
inline constexpr Id no_id = -1;

struct Instruction {
  Primitive primitive = Primitive::constant;
  DType type = float32;
  std::array<Id, 3> inputs = {no_id, no_id, no_id};
  std::uint64_t immediate = 0;

  /// Whether a back end may leave out the block that it begins, and run again if that was needed.
  bool begins_side_exit() const { return primitive == Primitive::begin_rare && immediate == 0; }

  friend auto operator<=>(const Instruction&, const Instruction&) = default;
};

struct Table {
  DType type = float32;
  std::vector<std::uint64_t> entries;  ///< As bits.

  friend bool operator==(const Table&, const Table&) = default;
};

struct Store {
  std::size_t port = 0;
  Id value = no_id;
};

/// A write of unsigned bits to `address + offset`. It does nothing where `address` is 0.
struct Scatter {
  enum class Kind : std::uint8_t {
    store,
    /// Atomic, and of uint32.
    maximum,
    bit_xor,
  };

  Kind kind;
  Id address;
  Id offset;
  Id value;
};

/// Where `condition` holds at a position of the loop, writes a `Fault` to `address`.
struct Report {
  Id condition;
  Id address;
  Id index;
  Id extent;
};

/// What happens at one position of a loop, in single-assignment form. Every load comes before
/// every store.
struct Program {
  std::vector<Instruction> instructions;
  std::vector<Table> tables;
  std::vector<Store> stores;
  std::vector<Scatter> scatters;
  std::vector<Report> reports;

  /// Whether it loads any of `count` ports.
  bool loads(std::size_t port, std::size_t count = 1) const {
    return std::ranges::any_of(instructions, [&](const Instruction& instruction) {
      return instruction.primitive == Primitive::load && instruction.immediate - port < count;
    });
  }
  /// The port that a value is, if it is one with its bits unchanged.
  std::optional<std::size_t> port_of(Id value) const {
    const Instruction& instruction = instructions[value];
    if (instruction.primitive == Primitive::reinterpret) return port_of(instruction.inputs[0]);
    if (instruction.primitive != Primitive::load) return std::nullopt;
    return instruction.immediate;
  }
  bool stores_to(std::size_t port) const {
    return std::ranges::find(stores, port, &Store::port) != stores.end();
  }
};

}  // namespace fusewise::ir
