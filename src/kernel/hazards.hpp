#pragma once

#include "kernel/kernel.hpp"

namespace fusewise::kernel {

/// The accesses of the kernels that write outputs. Inputs must act as if read before any output is
/// written, and this says whether they do with the buffers at given `bases`.
class Hazards {
 public:
  Hazards(const Sequence& sequence, std::span<const Buffer> buffers);

  /// The origins of the reads that could see what one of the first `given` outputs has written.
  std::vector<std::int32_t> find_overwritten(std::span<const BitAddress> bases,
                                             std::size_t given) const;
  /// Whether the kernels are right as they are, with no two outputs overlapping.
  bool are_absent(std::span<const BitAddress> bases) const;

 private:
  struct Access {
    std::size_t buffer;
    /// From the buffer's base, as the hull is.
    BitAddress first_element;
    int bits;
    Shape shape;
    Strides strides;
    Hull hull;
    /// Whether it is a scatter, or is read by a kernel that scatters.
    bool scatters;
    std::int32_t origin;
    int level;
    /// Of a read, the writes that may have its address: the update is then in place.
    std::vector<std::size_t> in_step = {};
  };

  void for_each_conflict(
      std::span<const BitAddress> bases,
      const std::function<void(const Access& write, const Access& other)>& visit) const;

  /// The writes, and then the reads.
  std::vector<Access> accesses_;
  std::size_t writes_ = 0;
  std::vector<FixedDistance> distances_;
};

}  // namespace fusewise::kernel
