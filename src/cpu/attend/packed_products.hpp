#pragma once

#include "cpu/attend/products.hpp"
#include "cpu/contract/call.hpp"

namespace fusewise::host {

/// Packs each span into panels, and multiplies them with the micro-kernels of `matmul`.
class PackedProducts final : public Products {
 public:
  using Products::Products;

  void enter(Interval span, const HeadKeys& next) override;
  void sum_scores(Interval strip, Interval keys) override;
  void sum_values(std::int64_t rows, Interval keys, std::uintptr_t sums, bool resumed) override;

 private:
  /// Of a key, from the span's first, in the first panel that has it.
  std::uintptr_t packed(kernel::Part part, std::int64_t key) const;
  std::int64_t panel_bytes(kernel::Part part) const;
  void pack(kernel::Part part);
  void multiply(kernel::Part part, std::int64_t rows, Interval keys);

  /// What a position along K adds to a panel.
  std::int64_t step_bytes_ = context_.blocking.micro.packed_bytes(context_.blocking.micro.columns);
  unsigned row_unit_ = context_.blocking.micro.row_unit();
  Interval span_;
  Call call_;
};

}  // namespace fusewise::host
