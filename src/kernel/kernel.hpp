#pragma once

// What the planner makes of a graph: kernels over buffers.

#include <fusewise/scalar.hpp>

#include "kernel/attention.hpp"
#include "kernel/formula.hpp"
#include "kernel/sort.hpp"

namespace fusewise::kernel {

/// Memory that kernels address relative to one base, which each run supplies.
struct Buffer {
  DType dtype = uint8;
  /// From the base.
  Layout layout = {};
  /// The base while planning, or 0 for memory yet to be allocated, which will be aligned.
  BitAddress address = 0;
};

/// The scratch comes first, then the outputs, then the input tensors.
constexpr std::size_t scratch_buffer = 0;
constexpr std::size_t output_buffer(std::size_t position) { return 1 + position; }

/// Kernels rely on a buffer lying so far after another at every run.
struct FixedDistance {
  std::size_t buffer;
  std::size_t other;
  std::int64_t bits;
};

/// A tensor that a kernel reads or writes at computed positions along one axis. The kernel gets
/// the other axes as an index operand, and the rest as scalars, all counted as its addresses are.
struct IndexedOperand {
  /// Its address, and the extent and the stride of the axis.
  static constexpr int words = 3;

  /// Its `bits` are those of a whole element.
  Operand memory;
  Shape shape;
  std::size_t axis;
  /// Its words are scalar terms, from this one on.
  Formula::TermId first_term = 0;

  Footprint footprint() const { return {memory.address, memory.bits, shape, memory.strides}; }

  /// All its words but the first.
  std::array<std::int64_t, words - 1> measures() const {
    return {shape[axis], memory.strides[axis] * memory.kernel_address_step()};
  }

  /// Where each element lies within a slice across the axis.
  Layout offsets() const {
    Layout layout{shape, memory.strides};
    layout.shape[axis] = 1;
    for (std::int64_t& stride : layout.strides) stride *= memory.kernel_address_step();
    return layout;
  }
};

struct ScalarArgument {
  /// One of a run's scalars, or of those that the host computes from them.
  struct Variable {
    std::size_t position;
    bool is_computed;
  };

  std::variant<Scalar, Variable> value;
  DType dtype;
  std::uint32_t word;
};

/// One kernel before it is scheduled.
struct Kernel {
  /// Higher levels run first.
  int level;
  /// Those of one level and one turn do not wait for each other.
  int turn;
  /// In the shape of its outputs, with one operand for each part of each load and store.
  Loop loop;
  Formula formula = {};
  std::vector<ScalarArgument> scalars = {};
  std::uint32_t scalar_words = 0;
  /// If present, the formula is its epilogue, and the loop is as product.hpp describes.
  std::optional<Product> product = {};
  /// The same, as attention.hpp describes.
  std::optional<Attention> attention = {};
  /// The same, as sort.hpp describes.
  std::optional<Sort> sort = {};
  std::vector<IndexedOperand> indexed = {};
  /// The scalar that holds the address to report faults to, if it checks anything.
  std::optional<Formula::TermId> fault_term = {};

  /// Whether each axis and operand of its loop has a role, so that none may move or merge.
  bool has_fixed_loop() const { return product || attention || sort; }
  bool feeds_sort(const Operand& operand) const {
    return sort && &operand >= loop.operands.data() + sort->epilogue_operands;
  }
  /// Whether it may store at a position before it has loaded the operand there for the last time.
  bool reads_out_of_step(const Operand& operand) const {
    return feeds_sort(operand) || (attention && attention->is_backward());
  }
  Footprint footprint_of(const Operand& operand) const {
    Footprint footprint = loop.footprint_of(operand);
    if (attention) {
      footprint.shape.back() =
          ceil_divide(attention->features_of(&operand - loop.operands.data()), operand.repeat);
    }
    if (sort && !feeds_sort(operand)) footprint.shape.back() = sort->count;
    return footprint;
  }
};

struct Sequence {
  /// In the order they run.
  std::vector<Kernel> kernels;
  /// Kernels run one after another, so all share the scratch after the temporaries.
  std::int64_t workspace_offset = 0;
  std::int64_t scratch_bytes = workspace_offset;
  std::vector<FixedDistance> distances = {};
  /// No higher level writes outputs.
  int output_level = 0;

  void reserve_workspace(std::int64_t bytes) {
    scratch_bytes = std::max(scratch_bytes, workspace_offset + bytes);
  }
};

}  // namespace fusewise::kernel
