#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "cuda/codegen/access.hpp"
#include "cuda/codegen/arguments.hpp"
#include "cuda/runtime/module.hpp"

namespace fusewise::gpu {

/// An operand's part of the layout class. A kernel finds it in its table `operands`.
struct OperandClass {
  Access access;
  /// For a sweep or an epilogue: whether it is the same at each of a thread's steps.
  bool is_step_invariant = false;
  /// For tiles: the mode in which it is contiguous, and a bit for each mode that it is broadcast
  /// along. A product's modes are its batches, rows, columns and K.
  std::uint8_t mode = 0;
  std::uint8_t broadcast_modes = 0;
  /// For rows and prologues: whether it is worth prefetching into L2.
  bool is_prefetched = false;
  /// Across rows, for an operand that the lanes share: whether 16 bytes hold several steps of it.
  bool packs_steps = false;
  /// For an epilogue: whether it is an index whose vectors start at multiples of the lanes.
  bool is_aligned_index = false;
  /// For an offset into indexed rows: the bytes that a thread moves as one vector, or 0.
  std::uint8_t indexed_vector_bytes = 0;
};

/// What the skeletons share on the host. Each defines its layout class, and then its launch.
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
  Skeleton(kernel::Loop loop, std::string_view name, std::string_view source);

  /// Defines a constant for the skeleton's source.
  void define(const char* name, std::int64_t value);
  /// Given the `lanes` of a thread, it also moves indexed rows in vectors.
  void add_operand(OperandClass layout, int lanes = 1);
  /// Returns the arguments, for the skeleton to add its fields to. `positions` bounds what the
  /// kernel counts up to.
  Arguments& define_launch(std::int64_t blocks, std::int64_t positions);

  void launch_with(const kernel::Code& code, std::span<const std::uint64_t> words, Stream stream,
                   const LaunchOptions& options) const;

 private:
  virtual int threads() const { return block_threads; }
  /// The launches that one run takes.
  virtual std::size_t stage_count() const { return 1; }
  /// A stage launches this many times the blocks of `define_launch`.
  virtual std::int64_t parts_in_stage(std::size_t /*stage*/) const { return 1; }
  virtual LaunchOptions options_in_stage(std::size_t /*stage*/,
                                         const LaunchOptions& options) const {
    return options;
  }
  /// Counted beside each loop's arguments, so that a grouped launch holds fewer loops than fit.
  virtual std::size_t slack_words() const { return 0; }

  /// Generated code that the skeleton's source needs, beside the programs and the constants.
  virtual void print_definitions(CudaText& /*text*/) const {}
  virtual void print_programs(CudaText& text, std::span<const ir::Program> programs) const;
  /// The ports that belong to no operand.
  virtual std::span<const kernel::Slot> slots() const { return {}; }

  void print_operands(CudaText& text) const;

  std::string_view name_;
  std::string_view source_;
  std::vector<std::pair<const char*, int>> constants_;
  std::vector<OperandClass> operands_;
  int index_bits_ = 0;
  std::int64_t blocks_ = 0;
  std::optional<Arguments> arguments_;
  /// The other loops of a grouped launch, and the most that the kernel is compiled for.
  std::vector<std::unique_ptr<kernel::Schedule>> others_;
  std::size_t max_loops_ = 1;
};

}  // namespace fusewise::gpu
