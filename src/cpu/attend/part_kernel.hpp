#pragma once

#include <memory_resource>

#include "cpu/attend/blocking.hpp"
#include "cpu/codegen/access.hpp"
#include "cpu/codegen/jit.hpp"
#include "cpu/codegen/llvm_text.hpp"
#include "kernel/attention.hpp"

namespace fusewise::host {

/// The axes of attention's loop within one key head.
enum class Along : std::uint8_t { group, queries, keys, features };

struct Position : std::array<std::int64_t, 4> {
  std::int64_t& operator[](Along axis) { return data()[static_cast<std::size_t>(axis)]; }
  std::int64_t operator[](Along axis) const { return data()[static_cast<std::size_t>(axis)]; }
};

/// Its columns run along the axis that a `PartKernel` was made for.
struct Plane {
  Position first = {};
  Along row_axis = Along::queries;
  std::int64_t rows = 1;
  std::int64_t columns = 1;
};

/// What a thread runs the kernels of one key head with.
class HeadContext {
 public:
  HeadContext(kernel::AttentionLoop loop, const MachineCode& code,
              std::span<const std::uint64_t> words, std::pmr::memory_resource* memory);

  /// Counted through all the batch.
  void move_to(std::int64_t key_head);
  std::int64_t key_head() const { return key_head_; }

  template <class Call>
  void invoke(std::size_t function, Call& call) const {
    code_.function<void(Call*)>(function)(&call);
  }

 private:
  friend class PartKernel;

  kernel::AttentionLoop parts_;
  const MachineCode& code_;
  std::span<const std::uint64_t> words_;
  std::int64_t key_head_ = 0;
  /// Of the loop's operands, at this key head.
  std::pmr::vector<std::uint64_t> addresses_;
  /// As a `BlockFunction` takes them.
  std::pmr::vector<std::uint64_t> ports_;
  std::pmr::vector<std::int64_t> steps_;
};

/// An ordinary element-wise kernel for one of attention's programs. The ports after the operands'
/// are in a thread's buffer.
class PartKernel {
 public:
  struct OwnPort {
    int bits;
    Access access = Access::contiguous;
  };

  PartKernel() = default;
  /// `own` are among the loop's operands.
  PartKernel(kernel::AttentionLoop parts, std::size_t program, std::span<const kernel::Operand> own,
             Along column_axis, std::vector<OwnPort> own_ports);

  void add_class(Key& key) const;
  void print(LlvmText& text, const kernel::Loop& loop, const ir::Program& program,
             std::size_t scalar_words, int most_lanes) const;

  /// Makes each of its positions stand for all those that its operands repeat over.
  void ignore_repeats();
  bool varies_along(Along axis) const;
  Along column_axis() const { return column_axis_; }

  /// Each of its own ports has a buffer, which starts at the plane's first position.
  void run(HeadContext& context, const Plane& plane, std::initializer_list<Rows> buffers) const;
  /// The plane of its first operand.
  Rows find(const HeadContext& context, const Plane& plane) const;

 private:
  struct Source {
    /// Among the loop's operands.
    std::size_t position;
    Access access;
    Position steps;
    Position repeats;

    std::uint64_t offset_at(const Position& at) const;
    /// Within a part of a plane over which it repeats.
    std::int64_t step_along(Along axis) const { return repeats[axis] > 1 ? 0 : steps[axis]; }
  };

  /// How many of `count` positions from `first` on are within one repeat of every operand.
  std::int64_t steady_count(Along axis, std::int64_t first, std::int64_t count) const;

  std::size_t program_ = 0;
  Along column_axis_ = Along::features;
  std::vector<Source> sources_;
  std::vector<OwnPort> own_ports_;
  /// It divides each repeat above 1, and is 0 if there is none.
  Position periods_ = {};
};

}  // namespace fusewise::host
