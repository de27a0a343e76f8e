#pragma once

#include <span>

#include "cpu/codegen/access.hpp"
#include "ir/program.hpp"

namespace fusewise::host {

/// Finds what a program computes alike in every column, so that a kernel can do that once for each
/// row. Where an address is among those values, a gather or a scatter becomes a plain load or
/// store.
struct UniformValues {
  UniformValues(ir::Program whole, std::span<const kernel::Operand> operands,
                std::span<const Access> accesses);

  /// A row of memory that an index chooses.
  struct IndexedRow {
    /// What the program now has in place of the gather or scatter. Its port follows the others.
    kernel::Operand operand;
    /// Their sum is the address of its first column.
    ir::Id slice;
    std::size_t offset_operand;
    /// If so, the load in the program has the mask as its input, and the slice is not tested.
    bool is_masked;
  };

  ir::Program program;
  /// For each instruction.
  std::vector<bool> is_uniform;
  std::vector<IndexedRow> indexed_rows;

  /// The bits of the widest value that differs among columns.
  int widest() const;
};

}  // namespace fusewise::host
