#pragma once

#include "cuda/codegen/skeleton.hpp"
#include "cuda/reduce/row_shape.hpp"

namespace fusewise::gpu {

/// Gives a skeleton what tree.cuh and row_tile.cuh need.
class RowSkeleton : public Skeleton {
 protected:
  RowSkeleton(kernel::Loop loop, kernel::Nest nest, std::string_view name, std::string_view source)
      : Skeleton(std::move(loop), name, source), nest_(std::move(nest)) {}

  const kernel::Nest& nest() const { return nest_; }

  void define_tiling(const RowTiling& tiling);
  void add_row_arguments(Arguments& arguments, const RowTiling& tiling) const;
  void print_passes(CudaText& text, const RowTiling& tiling) const;

 private:
  std::span<const kernel::Slot> slots() const final { return nest_.slots; }
  void print_programs(CudaText& text, std::span<const ir::Program> programs) const final;
  std::vector<std::size_t> operands_of(const ir::Program& program) const;

  kernel::Nest nest_;
};

}  // namespace fusewise::gpu
