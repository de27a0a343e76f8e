#pragma once

#include "cpu/attend/context.hpp"
#include "cpu/attend/tile_rows.hpp"

namespace fusewise::host {

/// Adds one of the `attention_functions` that pack a matrix with contiguous rows.
void print_packing(LlvmText& text, std::size_t number, const MicroKernel& micro, DType dtype);
/// Adds the functions that `Products` call.
void print_products(LlvmText& text, const kernel::Attention& attention,
                    const AttentionBlocking& blocking, const PartKernels& kernels);

/// Some keys of a key head, which is counted through all the batch.
struct HeadKeys {
  std::int64_t head = 0;
  Interval keys;
};

/// A thread's two matrix products.
class Products {
 public:
  explicit Products(const AttentionContext& context) : context_(context) {}
  virtual ~Products() = default;

  void pack_queries(const TileRows& tile) const;
  /// `next` is the span that is likely to follow.
  virtual void enter(Interval span, const HeadKeys& next) = 0;

  // These take some keys of the span. The scores start at the span's first key, and the weights
  // that take their place at their own.
  virtual void sum_scores(Interval strip, Interval keys) = 0;
  /// The rows' sums start at +0, unless they are `resumed`.
  virtual void sum_values(std::int64_t rows, Interval keys, std::uintptr_t sums, bool resumed) = 0;

 protected:
  AttentionContext context_;
};

}  // namespace fusewise::host
