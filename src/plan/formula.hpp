#pragma once

#include <memory_resource>
#include <string>
#include <vector>

#include "core/key.hpp"
#include "graph/node.hpp"
#include "ir/program.hpp"
#include "kernel/product.hpp"
#include "plan/wiring.hpp"

namespace fusewise::kernel {

/// What one kernel computes, in operations, with no trace of shapes, addresses or scalar values.
struct Formula {
  enum class Kind : std::uint8_t { load, index, scalar, product, compute, store, fold };

  struct Term {
    Kind kind;
    DType dtype;
    std::uint16_t arity = 0;
    /// Its first operand in the loop, or first word among the scalars; a complex term has two.
    std::uint32_t slot = 0;
    /// Positions of earlier terms.
    std::array<std::uint16_t, ops::max_operands> inputs = {};
    const Node::Compute* compute = nullptr;
    ops::Fold fold = {};

    std::span<const std::uint16_t> used_inputs() const { return std::span(inputs).first(arity); }
  };

  std::pmr::vector<Term> terms;

  /// For a formula that has a product.
  Epilogue as_epilogue() const;
  void add_to(Key& key) const;
  /// For a loop that has no reduced axis. The others have a `RowProgram`.
  ir::Program lower(const Wiring& wiring, ir::Natives natives) const;
  std::string to_string() const;
};

constexpr std::uint32_t count_parts(DType dtype) { return is_complex(dtype) ? 2 : 1; }

}  // namespace fusewise::kernel
