#include "cpu/runtime/streaming.hpp"

#include <algorithm>
#include <atomic>

#include "cpu/runtime/runs.hpp"
#include "cpu/runtime/target.hpp"

namespace fusewise::host {

using kernel::Operand;
using kernel::Role;

std::uint64_t streaming_stores(const kernel::Loop& loop, std::span<const std::uint64_t> words,
                               std::int64_t columns) {
  // Shorter rows stream only if they are whole lines. Their ends are stored in the ordinary way,
  // which among streaming stores is dear on a Zen core.
  const std::int64_t min_streaming_row_bytes = target().is_zen() ? 1024 : 256;
  const std::vector<Operand>& operands = loop.operands;
  std::uint64_t streaming = 0;
  for (std::size_t i = 0; i < std::min<std::size_t>(operands.size(), 64); ++i) {
    const Operand& operand = operands[i];
    // An update in place has just brought its line into the cache.
    const bool is_in_place =
        std::count(words.begin(), words.begin() + std::ssize(operands), words[i]) > 1;
    const std::int64_t row_bytes = columns * operand.fields * operand.bits / 8;
    const bool fills_lines = row_bytes >= min_streaming_row_bytes ||
                             (row_bytes % line_bytes == 0 && words[i] % line_bytes == 0);
    if (operand.role == Role::store && !is_in_place && fills_lines) streaming |= 1ULL << i;
  }
  return streaming;
}

void finish_streaming() {
#ifdef __x86_64__
  __builtin_ia32_sfence();
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

}  // namespace fusewise::host
