#include "cpu/attend/stage.hpp"

#include "cpu/map/copy_box.hpp"

namespace fusewise::host {

using kernel::Part;

Stage::Stage(const kernel::Attention& attention, const PartKernels& kernels, HeadContext& context,
             const AttentionBuffers& buffers)
    : attention_(attention),
      kernels_(kernels),
      context_(context),
      buffer_(buffers.stage),
      transposed_(buffers.transposed_stage) {}

void Stage::copy(const Plane& plane, std::uintptr_t from, std::int64_t row_step,
                 std::int64_t column_step) const {
  copy_box({.bits = 8 * element_bytes_,
            .strides = {row_step / element_bytes_, column_step / element_bytes_}},
           from, {.bits = 8 * element_bytes_, .strides = {buffer_.pitch / element_bytes_, 1}},
           buffer_.address, {plane.rows, plane.columns});
}

Rows Stage::read(Part part, const Plane& plane) {
  const PartKernel& kernel = kernels_[part];
  NonFiniteValues* const filter = part == Part::value ? non_finite.get() : nullptr;
  if (attention_.source(part).is_plain) {
    const Rows plain = kernel.find(context_, plane);
    if (filter == nullptr) return plain;
    copy(plane, plain.address, plain.pitch, element_bytes_);
  } else if (kernel.column_axis() == Along::keys) {
    kernel.run(context_, {plane.first, Along::features, plane.columns, plane.rows}, {transposed_});
    copy(plane, transposed_.address, element_bytes_, transposed_.pitch);
  } else {
    kernel.run(context_, plane, {buffer_});
  }
  if (filter != nullptr) {
    const std::int64_t first = plane.first[Along::keys];
    filter->take_from(buffer_, attention_.dtype, {first, first + plane.rows});
  }
  return buffer_;
}

Rows Stage::read(Part part, Interval keys) {
  return read(part, {{{0, 0, keys.first, 0}}, Along::keys, keys.size(), attention_.size_of(part)});
}

}  // namespace fusewise::host
