#pragma once

#include "cuda/codegen/skeleton.hpp"
#include "cuda/contract/tiling.hpp"

namespace fusewise::gpu {

/// What the two skeletons for products share on the host: all that product.cuh, prologue.cuh and
/// epilogue.cuh need.
class ProductSkeleton : public Skeleton {
 public:
  void add_class(Key& key) const override;
  std::int64_t workspace_bytes() const override;
  void launch(const kernel::Code& code, std::span<const std::uint64_t> words,
              Stream stream) const final;

 protected:
  /// How the threads that run the epilogue together divide their part of a tile.
  struct EpilogueShape {
    int threads;
    int rows;
    int columns;
    /// Of each thread, beside those that hold a tile's sums.
    int registers;
  };

  ProductSkeleton(kernel::Loop loop, kernel::Product product, const Chip& chip,
                  Multiplier multiplier, const Tiling& tiling, std::string_view name,
                  std::string_view source);

  /// Defines the epilogue, the operands and the arguments, to which a skeleton may add.
  Arguments& define_product(const EpilogueShape& shape, std::int64_t blocks);
  void print_definitions(CudaText& text) const override;

  const TilingProblem& problem() const { return problem_; }
  const Tiling& tiling() const { return tiling_; }

 private:
  /// A factor's part of the layout class. A kernel finds it in its table `factors`.
  struct FactorClass {
    Route route;
    /// Unless its route is through shared memory.
    std::uint8_t copied_operand;
    std::uint8_t staged_bits;
    std::uint8_t lanes;
    std::uint8_t interleave;
    /// The pieces that a swizzle moves, or 0 for none.
    std::uint8_t swizzle_bytes;
    bool is_k_major;
  };

  /// `words` holds the address of each operand.
  virtual std::vector<CUtensorMap> tensor_maps(std::span<const std::uint64_t> /*words*/) const {
    return {};
  }

  std::size_t stage_count() const final { return tiling_.is_split ? 2 : 1; }
  void print_programs(CudaText& text, std::span<const ir::Program> programs) const final;
  std::span<const kernel::Slot> slots() const final {
    return std::span(sums_).first(product_.sum_count());
  }

  FactorClass classify(std::size_t number) const;
  void add_operands(int lanes);
  Arguments& add_arguments(std::int64_t blocks);
  std::int64_t workspace_pitch() const;

  kernel::Product product_;
  Chip chip_;
  TilingProblem problem_;
  Tiling tiling_;
  std::array<kernel::Slot, 2> sums_;
  std::vector<FactorClass> factors_;
};

}  // namespace fusewise::gpu
