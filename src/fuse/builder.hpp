#pragma once

#include <unordered_map>
#include <unordered_set>

#include "fuse/scratch.hpp"

namespace fusewise::fuse {

using Term = Formula::Term;
using TermId = Formula::TermId;

/// Writes out a kernel for each group of a partition. Each node's `Rules` add its terms.
class Builder {
 public:
  explicit Builder(const Partition& planned);

  TermId add_term(Handle group, const Term& term);
  TermId add_compute(Handle group, const ops::Application& compute, DType dtype,
                     std::span<const TermId> inputs);
  /// A scalar that the launch fills in.
  TermId add_word(Handle group, DType dtype);
  /// The first term of an operand's words. Gathers from one tensor share them, and so can share
  /// work.
  TermId find_words(Handle group, IndexedOperand operand);
  /// An int64 scalar. The uses of a vertex share those that have one purpose and one value.
  TermId find_constant(Handle group, Handle vertex, std::size_t purpose, std::int64_t value);
  /// An index term that the group has already, or else a new one.
  TermId find_index(Handle group, const Operand& index);
  TermId add_index(Handle group, const Layout& layout, int block = 1);
  /// An index that starts over at each page is the sum of one that does not, and one that repeats.
  struct PagedIndex {
    TermId even;
    std::optional<TermId> jumps = {};
  };
  /// The index that `layout` gives a vertex, as a group sees it through `map`. `even` is added
  /// last.
  PagedIndex add_paged_index(Handle group, Handle map, const Layout& layout);
  TermId add_load(const Use& use, const Place& place, Handle origin = none);
  /// The term of a product's or an attention's result, for its epilogue.
  TermId add_sums(const Use& use, Handle vertex, DType dtype, std::uint32_t position);
  /// Appends the terms, operands and scalars of another group's kernel. Returns its first term.
  TermId absorb(Handle group, Handle other);

  /// The term of a use of `vertex`. A scalar argument has no use, and is passed as `dtype`.
  TermId term_of(Handle group, Handle use, Handle vertex, DType dtype);
  TermId input_of(const Use& use, Handle vertex, std::size_t i, DType dtype) {
    return term_of(use.group, use.inputs[i], partition.dag.input(vertex, i), dtype);
  }

  /// With whole elements as its fields.
  Operand operand_of(Role role, const Place& place, Handle origin = none) const;
  /// Adds one for each part of the elements, and returns the position of the first.
  std::uint32_t add_operands(Handle group, const Operand& whole, DType dtype);
  void must_store(Handle vertex) { obstacles.push_back({vertex, {.must_store = true}}); }
  /// A vertex's layout as the loop of a group sees it through `map`.
  Layout locate(Handle group, Handle map, Layout layout);

  /// Whether strides have followed every reshape to the group's operands, and to `layout`. If not,
  /// the next attempt has other kernels.
  bool is_located(Handle group, const Layout& layout) const;

  const Partition& partition;
  /// Its kernels are in the order of the groups until they are all built.
  Sequence sequence;
  std::pmr::vector<Expr> computed;
  /// If there are any, the kernels are of no use.
  std::vector<std::pair<Handle, Obstacle>> obstacles;
  /// For each product, how its epilogue reads the sums.
  std::unordered_map<Handle, std::pair<TermId, Layout>> sums;
  /// The prologues in which strides could not follow a reshape.
  std::unordered_set<Handle> failed_prologues;

 private:
  TermId add_temporary_loads(const Use& use, Handle vertex);
  /// Whether the group can read a layout that strides cannot follow as an operand that repeats.
  /// `operand` starts with the address of `layout`.
  bool locate_repeating(Handle group, Handle map, Layout layout, Operand& operand) const;
  void add_stores();
  TermId add_scalar(Handle group, Handle vertex, DType dtype);
  void cannot_locate(Handle group, Handle reshaped);
  void finish_loops();

  const ScratchLayout scratch_;
  std::vector<TermId> term_of_use_;
  /// For each group, the scalar arguments that it has and their terms.
  std::vector<std::vector<std::pair<Handle, TermId>>> scalars_;
  std::unordered_map<Handle, std::size_t> computed_positions_;
  std::map<std::tuple<Handle, Handle, std::size_t, std::int64_t>, TermId> constants_;
};

/// Adds to the builder's obstacles what would make its finished loops slow.
void find_slow_loops(Builder& builder);

}  // namespace fusewise::fuse
