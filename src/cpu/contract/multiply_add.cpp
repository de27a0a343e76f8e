#include "cpu/contract/multiply_add.hpp"

#include <fmt/ranges.h>

#include <utility>

#include "cpu/runtime/target.hpp"

namespace fusewise::host {
namespace {

using Kind = MicroKernel::Kind;

int register_lanes(const MicroKernel& micro) {
  return target().vector_bits / 8 / micro.word_bytes();
}

Typed register_of(LlvmText& text, const MicroKernel& micro, const Typed& words, int first_lane) {
  return text.shuffle(words, words, micro.word(), register_lanes(micro),
                      [&](int i) { return first_lane + i; });
}

struct Argument {
  const Typed& words;
  /// How the instruction sees a register of them.
  std::string_view element;
  int parts_per_word;
};

/// Calls an x86 intrinsic that gives words, a register at a time.
Typed call_by_register(LlvmText& text, const MicroKernel& micro, std::string_view name,
                       std::initializer_list<Argument> arguments) {
  const int lanes = register_lanes(micro);
  const std::string type = vector_type(lanes, micro.word());
  std::vector<Typed> results;
  for (int first = 0; first < micro.columns; first += lanes) {
    std::vector<Typed> operands;
    std::vector<std::string> types;
    for (const auto& [words, element, parts_per_word] : arguments) {
      const Typed part = register_of(text, micro, words, first);
      types.push_back(vector_type(lanes * parts_per_word, element));
      operands.push_back(text.cast("bitcast", part, types.back()));
    }
    text.declare(fmt::format("declare {} @llvm.x86.{}({})", type, name, fmt::join(types, ", ")));
    results.push_back(
        text.let(type, "call {} @llvm.x86.{}({})", type, name, fmt::join(operands, ", ")));
  }
  return text.concatenate(results, micro.word(), lanes);
}

std::string_view pmaddwd() {
  if (target().vector_bits == 512) return "avx512.pmaddw.d.512";
  return target().vector_bits == 256 ? "avx2.pmadd.wd" : "sse2.pmadd.wd";
}

Typed bfloat16_half(LlvmText& text, const MicroKernel& micro, const Typed& pairs, bool is_high) {
  const Typed bits = text.cast("bitcast", pairs, vector_type(micro.columns, "i32"));
  const Typed operand = uniform_vector(micro.columns, "i32", is_high ? 0xffff0000 : 16);
  return text.cast("bitcast", text.binary(is_high ? "and" : "shl", bits, operand), pairs.type);
}

}  // namespace

Typed print_multiply_add(LlvmText& text, const MicroKernel& micro, const Typed& left,
                         const Typed& right, const Typed& sums) {
  const auto add_halves = [&](bool is_high, const Typed& addend) {
    return text.call(sums.type, "fma",
                     {bfloat16_half(text, micro, left, is_high),
                      bfloat16_half(text, micro, right, is_high), addend});
  };
  switch (micro.kind) {
    case Kind::int16_pairs:
      return text.binary(
          "add", sums,
          call_by_register(text, micro, pmaddwd(), {{left, "i16", 2}, {right, "i16", 2}}));
    case Kind::int8_quads:
      return call_by_register(text, micro, "avx512.vpdpbusd.512",
                              {{sums, "i32", 1}, {right, "i32", 1}, {left, "i32", 1}});
    case Kind::bfloat16_pairs:
      return call_by_register(text, micro, "avx512bf16.dpbf16ps.512",
                              {{sums, "float", 1}, {right, "bfloat", 2}, {left, "bfloat", 2}});
    case Kind::careful_bfloat16_pairs:
      return add_halves(false, add_halves(true, sums));
    default:
      return text.call(sums.type, "fma", {left, right, sums});
  }
}

void print_multiply_add(LlvmText& text, const MicroKernel& micro, const Typed& left,
                        const Typed& right, Typed& due, Typed& other) {
  const auto add = [&](const Typed& a, const Typed& b) {
    due = std::exchange(other, text.call(due.type, "fma", {a, b, due}));
  };
  if (micro.kind == Kind::fma) return add(left, right);
  for (const bool is_high : {false, true}) {
    const Typed a = bfloat16_half(text, micro, left, is_high);
    add(a, bfloat16_half(text, micro, right, is_high));
  }
}

Typed pin_in_registers(LlvmText& text, const MicroKernel& micro, const Typed& sums) {
  const int lanes = register_lanes(micro);
  std::vector<Typed> parts;
  for (int first = 0; first < micro.columns; first += lanes) {
    const Typed part = register_of(text, micro, sums, first);
    parts.push_back(
        text.let(part.type, R"(call {} asm sideeffect "", "=v,0"({}))", part.type, part));
  }
  return text.concatenate(parts, micro.word(), lanes);
}

}  // namespace fusewise::host
