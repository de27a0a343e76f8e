#include "cuda/codegen/arguments.hpp"

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "core/fail.hpp"

namespace fusewise::gpu {
namespace {

/// Granlund and Montgomery's division by an invariant: n / d = (high(n * multiplier) + n) >> shift.
struct Divisor {
  Divisor(std::uint64_t divisor, int index_bits)
      : value(divisor), shift(std::bit_width(divisor - 1)) {
    const __uint128_t excess = (std::uint64_t{1} << shift) - divisor;
    multiplier = static_cast<std::uint64_t>((excess << index_bits) / divisor + 1);
  }

  std::uint64_t value;
  std::uint64_t shift;
  std::uint64_t multiplier;
};

struct DivisorField {
  std::string_view declaration;
  std::uint64_t Divisor::* member;
};

constexpr std::array<DivisorField, 3> divisor_fields{{{"i64 value", &Divisor::value},
                                                      {"u64 multiplier", &Divisor::multiplier},
                                                      {"i64 shift", &Divisor::shift}}};

}  // namespace

Arguments::Arguments(const kernel::Loop& loop, bool has_workspace, int index_bits)
    : address_count_(loop.operands.size()), has_workspace_(has_workspace), index_bits_(index_bits) {
  words_.reserve(24 + loop.rank() * (divisor_fields.size() + address_count_));
}

void Arguments::append_divisor(std::int64_t value) {
  const Divisor divisor(value, index_bits_);
#pragma GCC unroll 3
  for (const DivisorField& field : divisor_fields) words_.push_back(divisor.*field.member);
}

void Arguments::add_array(const char* name, std::size_t count, std::span<const std::int64_t> values,
                          Type type) {
  if (values.size() != count) {
    fail<std::logic_error>("the argument {}[{}] was given {} values", name, count, values.size());
  }
  declare(name, type, count);
  for (const std::int64_t value : values) append(value, type);
}

void Arguments::add_strides(std::span<const kernel::Operand> operands,
                            std::span<const std::int64_t> axes) {
  declare("strides", Type::integer, operands.size(), axes.size());
  for (const kernel::Operand& operand : operands) {
    for (const std::size_t axis : axes) words_.push_back(operand.strides[axis]);
  }
}

std::size_t Arguments::count_scalars(std::span<const std::uint64_t> launch_words) const {
  const std::size_t addresses = address_count_ + (has_workspace_ ? 1 : 0);
  if (launch_words.size() < addresses) {
    fail<std::logic_error>("a launch has {} words for {} addresses", launch_words.size(),
                           addresses);
  }
  return launch_words.size() - addresses;
}

void Arguments::print(CudaText& text, std::size_t scalar_words) const {
  text.add("\nstruct Divisor {{\n");
  for (const DivisorField& field : divisor_fields) text.add("  {};\n", field.declaration);
  text.add("}};\n\nstruct Arguments {{\n  char* addresses[{}];\n", address_count_);
  if (scalar_words > 0) {
    text.add("  u64 scalars[{}];\n", scalar_words);
  } else {  // C++ has no empty arrays.
    text.add("  static constexpr const u64* scalars = nullptr;\n");
  }
  text.add("  u64 workspace;\n");
  for (const Field& field : std::span(fields_).first(field_count_)) {
    text.add("  {} {}", field.type == Type::divisor ? "Divisor" : "i64", field.name);
    for (const int extent : field.extents) {
      if (extent != 0) text.add("[{}]", extent);
    }
    text.add(";\n");
  }
  text.add("}};\nstatic_assert(sizeof(Arguments) == 8 * {});\n", word_count(scalar_words));
}

void Arguments::pack(std::span<const std::uint64_t> launch_words, std::size_t stage,
                     std::span<std::uint64_t> out) const {
  const std::size_t count = word_count(count_scalars(launch_words));
  if (out.size() != count) {
    fail<std::logic_error>("arguments of {} words were packed into {}", count, out.size());
  }
  auto fields = std::ranges::copy(launch_words, out.begin()).out;
  if (!has_workspace_) *fields++ = 0;
  std::ranges::copy(words_, fields);
  for (const StageValue& later : stage_values_) {
    if (later.stage == stage) fields[later.word] = later.value;
  }
}

}  // namespace fusewise::gpu
