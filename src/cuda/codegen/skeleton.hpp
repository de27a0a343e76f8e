#pragma once

#include <memory_resource>
#include <string_view>
#include <utility>

#include "cuda/codegen/access.hpp"
#include "cuda/runtime/module.hpp"

namespace fusewise::gpu {

/// An operand's part of the layout class, as operand.cuh explains it.
struct OperandClass {
  Access access;
  std::uint8_t group = 0;
  std::uint8_t still = 0;
};

/// What the skeletons share on the host. Each fills in the layout class and the geometry.
class Skeleton : public kernel::Schedule {
 public:
  void add_class(Key& key) const override;
  std::string describe() const override;
  std::string print(std::span<const ir::Program> programs, std::size_t scalar_words) const final;
  void share_with(std::vector<std::unique_ptr<kernel::Schedule>>&& others,
                  std::size_t scalar_words) final;
  void launch(const kernel::Code& code, std::span<const std::uint64_t> words,
              Stream stream) const override {
    launch_with(code, words, stream, {.threads = threads()});
  }

 protected:
  using Words = std::pmr::vector<std::uint64_t>;
  /// The most that `add_stage` appends.
  static constexpr std::size_t stage_words = 6;

  Skeleton(kernel::Loop loop, std::string_view name, std::string_view source);

  /// Defines a constant for the skeleton's source.
  void define(const char* name, std::int64_t value);
  void add_operand(OperandClass operand) { operands_.push_back(operand); }

  /// Must come before the divisors. `positions` bounds what the kernel counts up to.
  void set_grid(std::int64_t blocks, std::int64_t positions);
  /// These append to the kernel's `Arguments`, after the scalars.
  void pass(std::int64_t value) { geometry_.push_back(value); }
  void pass_divisor(std::int64_t value);

  void launch_with(const kernel::Code& code, std::span<const std::uint64_t> words, Stream stream,
                   const LaunchOptions& options) const;

 private:
  virtual int threads() const { return block_threads; }
  /// The launches that one run takes.
  virtual std::size_t stage_count() const { return 1; }
  /// Appends to `Arguments` what lies between the words and the geometry, and returns the blocks.
  virtual std::int64_t add_stage(std::size_t /*stage*/, Words& /*arguments*/) const {
    return blocks_;
  }

  /// Generated code that the skeleton's source needs, beside the program and the constants.
  virtual std::string print_definitions() const { return {}; }
  virtual std::string print_programs(std::span<const ir::Program> programs) const;
  /// The ports that belong to no operand.
  virtual std::span<const kernel::Slot> slots() const { return {}; }

  std::string_view name_;
  std::string_view source_;
  std::vector<std::pair<const char*, int>> constants_;
  std::vector<OperandClass> operands_;
  bool has_wide_indices_ = false;
  std::int64_t blocks_ = 0;
  std::vector<std::int64_t> geometry_;
  std::vector<std::unique_ptr<kernel::Schedule>> others_;
  /// The most loops in a launch, as in launch.cuh.
  std::size_t max_loops_ = 1;
};

}  // namespace fusewise::gpu
