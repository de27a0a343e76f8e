#include "cuda/contract/print_pairs.hpp"

#include <fmt/core.h>

#include "core/dtype_traits.hpp"
#include "cuda/codegen/print_program.hpp"

namespace fusewise::gpu {
namespace {

using ir::Instruction;
using ir::Primitive;

/// A float32 value of the program, rounded to 16 bits.
struct Pair {
  std::string text;
  bool is_exact;
  /// Bounds its magnitude if it is a whole number, and is otherwise 0.
  int most = 0;
  bool is_negative_possible = true;
};

class PairPrinter {
 public:
  PairPrinter(const ir::Program& program, DType dtype)
      : program_(program), dtype_(dtype), prefix_(fmt::format("Pairs<{}>::", dtype == bfloat16)) {}

  /// Of the uint16 bits of a float.
  std::optional<Pair> of_bits(ir::Id id) const {
    const Instruction& bits = at(id);
    if (bits.primitive == Primitive::load && bits.type == uint16) return Pair{port(bits), true};
    if (bits.primitive != (dtype_ == bfloat16 ? Primitive::to_bfloat16 : Primitive::to_float16))
      return {};
    std::optional<Pair> rounded = of_value(bits.inputs[0]);
    if (rounded && !rounded->is_exact) return Pair{rounded->text, true};
    return rounded;
  }

 private:
  const Instruction& at(ir::Id id) const { return program_.instructions[id]; }
  static std::string port(const Instruction& load) {
    return fmt::format("pairs[{}]", load.immediate);
  }

  /// The bits that a value widens, if it does that.
  std::optional<ir::Id> widened_bits(const Instruction& value) const {
    if (dtype_ == float16 && value.primitive == Primitive::from_float16) return value.inputs[0];
    if (dtype_ != bfloat16 || value.primitive != Primitive::reinterpret) return {};
    return widened_bfloat16(program_, at(value.inputs[0]));
  }

  std::optional<Pair> of_small_integer(const Instruction& value) const {
    const Instruction& load = at(value.inputs[0]);
    if (load.primitive != Primitive::load) return {};
    const DTypeTraits& source = traits(static_cast<DType>(value.immediate));
    return Pair{fmt::format("{}from_small_integer<{}, {}>({})", prefix_, source.bits,
                            source.is_signed, port(load)),
                true, source.is_signed ? 1 << (source.bits - 1) : (1 << source.bits) - 1,
                source.is_signed};
  }

  /// float32 has over twice the precision, so rounding to it first changes no result of one step.
  std::optional<Pair> of_value(ir::Id id) const {
    const Instruction& value = at(id);
    if (value.type != float32) return {};
    if (value.primitive == Primitive::from_small_integer) return of_small_integer(value);
    if (value.primitive == Primitive::from_e4m3 && at(value.inputs[0]).primitive == Primitive::load)
      return Pair{fmt::format("{}from_e4m3({})", prefix_, port(at(value.inputs[0]))), true};
    if (const std::optional<ir::Id> bits = widened_bits(value)) return of_bits(*bits);

    const bool subtracts = value.primitive == Primitive::subtract,
               adds = value.primitive == Primitive::add;
    if (!adds && !subtracts && value.primitive != Primitive::multiply) return {};
    if (++steps_ > max_steps) return {};
    const std::optional<Pair> a = of_value(value.inputs[0]), b = of_value(value.inputs[1]);
    if (!a || !b || !a->is_exact || !b->is_exact) return {};
    Pair result{fmt::format("{}{}({}, {})", prefix_,
                            adds        ? "add"
                            : subtracts ? "subtract"
                                        : "multiply",
                            a->text, b->text),
                false};
    if (a->most != 0 && b->most != 0 && (adds || subtracts)) {
      const bool cancels = subtracts && !a->is_negative_possible && !b->is_negative_possible;
      result.most = cancels ? std::max(a->most, b->most) : a->most + b->most;
      result.is_exact = result.most <= 2 << traits(dtype_).format.fraction_bits;
    }
    return result;
  }

  /// A value that is used twice is printed twice.
  static constexpr int max_steps = 8;

  const ir::Program& program_;
  DType dtype_;
  std::string prefix_;
  mutable int steps_ = 0;
};

}  // namespace

std::string_view pairs_source() {
  return
#include "pairs.cuh.inc"
      ;
}

std::optional<std::string> print_pairs(const ir::Program& prologue, DType dtype) {
  if (bit_width(dtype) != 16) return std::nullopt;
  const std::optional<Pair> result =
      PairPrinter(prologue, dtype).of_bits(prologue.stores.front().value);
  return result ? std::optional(result->text) : std::nullopt;
}

}  // namespace fusewise::gpu
