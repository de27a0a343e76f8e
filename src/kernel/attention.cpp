#include "kernel/attention.hpp"

#include "kernel/product.hpp"

namespace fusewise::kernel {

DType Attention::dtype_of(Part part) const {
  if (part == Part::scale || part == Part::score) return compute_dtype();
  if (part == Part::length || part == Part::coverage) return int32;
  return part == Part::mask ? bool_ : dtype;
}

int Attention::features_of(std::size_t operand) const {
  const bool is_of_values =
      operand - source(Part::value).first_operand < source(Part::value).operand_count;
  return operand < epilogue_operands || is_of_values ? value_size : head_size;
}

void Attention::add_to(Key& key) const {
  key.add(dtype, is_causal, head_size, value_size, epilogue_operands, lse_stores);
  for (const std::optional<Source>& each : sources) {
    key.add(each.has_value());
    if (each) key.add(each->term, each->is_plain, each->operand_count);
  }
}

bool has_aligned_rows(const Layout& layout, BitAddress address, int bits) {
  return has_format(layout, address, bits,
                    {.dtypes = {}, .alignment_bytes = 16, .is_k_major = true});
}

std::span<const Operand> AttentionLoop::operands_of(Part part) const {
  if (!attention.has(part)) return {};
  const Attention::Source& source = attention.source(part);
  return std::span(loop.operands).subspan(source.first_operand, source.operand_count);
}

}  // namespace fusewise::kernel
