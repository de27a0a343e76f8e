#pragma once

#include "cpu/attend/row_locator.hpp"

namespace fusewise::host {

/// The kernels of all an attention's programs. With a mask, the score has a second port, with a
/// byte for each key that is 0 if the mask hides it. In a backward pass its third is for the
/// slopes.
class PartKernels {
 public:
  explicit PartKernels(kernel::AttentionLoop parts);

  void add_class(Key& key) const;
  void print(LlvmText& text, kernel::AttentionLoop parts, std::span<const ir::Program> programs,
             std::size_t scalar_words) const;

  const PartKernel& operator[](kernel::Part part) const {
    return kernels_[kernel::Attention::program_of(part)];
  }
  const PartKernel& epilogue() const { return kernels_[kernel::Attention::epilogue_program]; }
  const PartKernel& lse() const { return kernels_[kernel::Attention::lse_program]; }
  const PartKernel& gradient(kernel::Part part) const {
    return kernels_[kernel::Attention::gradient_program(part)];
  }
  const RowLocator& locator(kernel::Part part) const {
    return part == kernel::Part::key ? key_locator_ : value_locator_;
  }

  /// The value of a part that stands still within a key head.
  template <class T>
  T evaluate(kernel::Part part, HeadContext& context) const {
    T value{};
    (*this)[part].run(context, {}, {{reinterpret_cast<std::uintptr_t>(&value)}});
    return value;
  }

 private:
  std::array<PartKernel, kernel::Attention::program_count> kernels_;
  RowLocator key_locator_;
  RowLocator value_locator_;
};

}  // namespace fusewise::host
