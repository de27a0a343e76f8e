#pragma once

#include "cpu/attend/buffers.hpp"
#include "cpu/attend/non_finite_values.hpp"
#include "cpu/attend/part_kernels.hpp"

namespace fusewise::host {

/// The products read plain rows. So queries, keys or values that are a formula are first computed
/// into this buffer, a few rows at a time, while it stays in L1.
class Stage {
 public:
  Stage(const kernel::Attention& attention, const PartKernels& kernels, HeadContext& context,
        const AttentionBuffers& buffers);

  /// Where a plane of a part is. It has at most `AttentionBuffers::stage_rows` rows.
  Rows read(kernel::Part part, const Plane& plane);
  /// The same for the rows of keys or values.
  Rows read(kernel::Part part, Interval keys);

  /// While it is set, the values go through it.
  std::unique_ptr<NonFiniteValues> non_finite;

 private:
  /// The steps are in bytes.
  void copy(const Plane& plane, std::uintptr_t from, std::int64_t row_step,
            std::int64_t column_step) const;

  const kernel::Attention& attention_;
  const PartKernels& kernels_;
  HeadContext& context_;
  int element_bytes_ = traits(attention_.dtype).bits / 8;
  Rows buffer_;
  Rows transposed_;
};

}  // namespace fusewise::host
