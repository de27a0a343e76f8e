// Memory is cut into windows of several pages. Each line that is loaded prefetches a line of the
// next window, and neighbouring lines prefetch from different pages.

#include "cpu/codegen/read_ahead.hpp"

#include <bit>

#include "cpu/runtime/runs.hpp"
#include "cpu/runtime/target.hpp"

namespace fusewise::host {
namespace {

constexpr int page_bytes = 4096;
/// The window after the end of a run is fetched in vain.
constexpr std::int64_t min_run_bytes = 8 * pages_in_flight * page_bytes;
/// Smaller operands stay in the cache.
constexpr std::int64_t min_operand_bytes = 2 << 20;
/// More operands keep memory busy by themselves, and their windows would crowd each other out.
constexpr int max_streams = 4;
/// They must stay in L2, beside as many that are in use.
constexpr std::uint64_t max_pages_beyond = 64;

/// The inner axes, as far as the operand's address rises from each to the next.
Axes rising_axes(const kernel::Operand& operand) {
  Axes axes;
  std::int64_t last = 0;
  for (std::size_t axis = operand.strides.size(); axis-- > 0;) {
    if (operand.strides[axis] <= last) break;
    axes.push_back(static_cast<std::int64_t>(axis));
    last = operand.strides[axis];
  }
  return axes;
}

}  // namespace

ReadAhead::ReadAhead(const kernel::Loop& loop) {
  for (std::size_t i = 0; i < std::min(loop.operands.size(), max_operands); ++i) {
    const kernel::Operand& operand = loop.operands[i];
    if (operand.role != kernel::Role::load || loop.bytes_of(operand) < min_operand_bytes) continue;
    const Axes axes = rising_axes(operand);
    if (Runs(operand, axes, loop.extents).bytes() >= min_run_bytes) operands_ |= 1U << i;
  }
  if (std::popcount(operands_) > max_streams) operands_ = 0;
  if (is_empty()) return;
  // Beside any other traffic, a Zen core is quicker with each run in order. A Zen 5 always is.
  const bool is_alone = std::has_single_bit(operands_) && !loop.stores_any(/*per_row=*/false);
  const bool is_in_order = target().likes_one_stream() || (target().is_zen() && !is_alone);
  pages_ = is_in_order ? 1 : pages_in_flight;
}

ReadAhead ReadAhead::beyond(std::int64_t bytes) const {
  // Each distance needs a kernel of its own, so there are few.
  const auto pages = std::bit_ceil(static_cast<std::uint64_t>(ceil_divide(bytes, page_bytes)));
  if (is_empty() || pages * std::popcount(operands_) > max_pages_beyond) return *this;
  ReadAhead result = *this;
  result.pages_ = 1;
  result.distance_ = static_cast<std::int32_t>(pages);
  return result;
}

void ReadAhead::print(LlvmText& text, const Typed& address) const {
  if (pages_ == 1) return text.prefetch(text.binary("add", address, distance_ * page_bytes));
  const int window_bytes = pages_ * page_bytes;
  const auto masked = [&](std::int64_t mask) { return text.binary("and", address, mask); };
  const Typed window = text.binary("add", masked(-window_bytes), window_bytes);
  const Typed page = text.binary("mul", masked((pages_ - 1) * line_bytes), page_bytes / line_bytes);
  const Typed line = text.binary("udiv", masked(window_bytes - 1), pages_);
  text.prefetch(text.binary("add", text.binary("add", window, page), line));
}

}  // namespace fusewise::host
