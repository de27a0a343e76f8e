#include "kernel/attention.hpp"

#include <numeric>

#include "kernel/product.hpp"

namespace fusewise::kernel {

DType Attention::dtype_of(Part part) const {
  if (part == Part::scale || part == Part::kept_share || part == Part::score || is_statistic(part))
    return compute_dtype();
  if (part == Part::length || part == Part::coverage) return int32;
  if (part >= Part::threshold && part <= Part::key_word) return uint32;
  return part == Part::mask ? bool_ : dtype;
}

std::size_t Attention::first_store_of(Part part) const {
  return std::reduce(gradient_stores.begin(), gradient_stores.begin() + gradient_number(part));
}

int Attention::features_of(std::size_t operand) const {
  if (operand < epilogue_operands)
    return operand < first_store_of(Part::value) ? head_size : value_size;
  const auto belongs_to = [&](Part part) {
    return has(part) && operand - source(part).first_operand < source(part).operand_count;
  };
  return belongs_to(Part::value) || belongs_to(Part::cotangent) ? value_size : head_size;
}

void Attention::add_to(Key& key) const {
  key.add(dtype, is_causal, head_size, value_size, epilogue_operands, lse_stores);
  key.add(gradient_stores, slope_term.value_or(0));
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
