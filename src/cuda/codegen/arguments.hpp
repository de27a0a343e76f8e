#pragma once

#include <array>
#include <span>

#include "cuda/codegen/cuda_text.hpp"
#include "kernel/loop.hpp"

namespace fusewise::gpu {

/// The one description of a kernel's `struct Arguments`. A skeleton names each field once, with its
/// value, and both the struct and the words that fill it follow from that.
///
/// Every such struct starts with what changes from launch to launch: `addresses`, `scalars` and
/// `workspace`. The names and sizes of the other fields may depend only on the layout class.
class Arguments {
 public:
  enum class Type : std::uint8_t {
    /// An `i64`.
    integer,
    /// A `Divisor`: a positive number, with the constants that divide by it without a division.
    divisor,
  };

  /// The kernel divides indices of `index_bits`.
  Arguments(const kernel::Loop& loop, bool has_workspace, int index_bits);

  void add(const char* name, std::int64_t value, Type type = Type::integer) {
    declare(name, type);
    append(value, type);
  }
  /// Throws unless there are `count` values.
  void add_array(const char* name, std::size_t count, std::span<const std::int64_t> values,
                 Type type = Type::integer);
  /// `i64 strides[operands][axes]`.
  void add_strides(std::span<const kernel::Operand> operands, std::span<const std::int64_t> axes);

  /// An integer that has its own value in each of the launches that one run takes.
  template <class Stage>
  void add_for_each_stage(const char* name, std::span<const Stage> stages,
                          std::int64_t Stage::* member) {
    for (std::size_t stage = 1; stage < stages.size(); ++stage) {
      stage_values_.push_back({stage, words_.size(), stages[stage].*member});
    }
    add(name, stages[0].*member);
  }

  /// Of the whole struct.
  std::size_t word_count(std::size_t scalar_words) const {
    return address_count_ + scalar_words + 1 + words_.size();
  }
  /// How many of one loop's words for `Schedule::launch` are scalars. Throws if there are too few.
  std::size_t count_scalars(std::span<const std::uint64_t> launch_words) const;

  void print(CudaText& text, std::size_t scalar_words) const;
  /// Fills `out` with the struct, given one loop's words for `Schedule::launch`. Throws unless it
  /// has just that size.
  void pack(std::span<const std::uint64_t> launch_words, std::size_t stage,
            std::span<std::uint64_t> out) const;

 private:
  struct Field {
    const char* name;
    Type type;
    /// Of an array, outermost first. 0 for a dimension that it lacks.
    std::array<std::uint16_t, 2> extents;
  };

  struct StageValue {
    std::size_t stage;
    std::size_t word;
    std::int64_t value;
  };

  void declare(const char* name, Type type, std::size_t outer = 0, std::size_t inner = 0) {
    fields_.at(field_count_++) = {
        name, type, {static_cast<std::uint16_t>(outer), static_cast<std::uint16_t>(inner)}};
  }
  void append(std::int64_t value, Type type) {
    type == Type::divisor ? append_divisor(value) : words_.push_back(value);
  }
  void append_divisor(std::int64_t value);

  std::size_t address_count_;
  bool has_workspace_;
  int index_bits_;
  /// Not a vector, since every eager call makes a schedule.
  std::array<Field, 17> fields_;
  std::size_t field_count_ = 0;
  /// The values of `fields_` in the first stage, and those that later stages replace.
  std::vector<std::uint64_t> words_;
  std::vector<StageValue> stage_values_;
};

}  // namespace fusewise::gpu
