#pragma once

#include "core/key.hpp"
#include "kernel/product.hpp"
#include "ops/reducers.hpp"

namespace fusewise::kernel {

/// What one kernel computes, in operations, with no trace of shapes, addresses or scalar values.
struct Formula {
  using TermId = std::uint16_t;
  enum class Kind : std::uint8_t { load, index, scalar, product, compute, store, reduce };

  struct Term {
    Kind kind;
    DType dtype;
    std::uint16_t arity = 0;
    /// Its first operand in the loop, or first word among the scalars; a complex term has two. A
    /// reduction of tuples is a term for each result, in a row, and this says which. For a product,
    /// it says which of the kernel's sums, or which `Attention::Result`.
    std::uint32_t position = 0;
    /// Earlier terms.
    std::array<TermId, ops::max_operands> inputs = {};
    ops::Application compute = {};
    ops::Reducer reducer = {};

    std::span<const TermId> used_inputs() const { return std::span(inputs).first(arity); }
    bool is_total() const { return kind == Kind::reduce; }
    bool has_operand() const {
      return kind == Kind::load || kind == Kind::index || kind == Kind::store;
    }
    /// In the units of `ops::Definition::cost`.
    int cost() const {
      return kind == Kind::compute ? compute.definition->cost : is_total() ? 1 : 0;
    }
  };

  std::vector<Term> terms;

  /// For a formula that has a product, and not yet its factors.
  Epilogue as_epilogue() const;
  void add_to(Key& key) const;
  /// Adds what a term does, but not what it does that to.
  static void add_operation(Key& key, const Term& term);
  std::string to_string(std::size_t term) const;
};

constexpr std::uint32_t count_parts(DType dtype) { return is_complex(dtype) ? 2 : 1; }

}  // namespace fusewise::kernel
