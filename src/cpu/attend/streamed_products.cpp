#include "cpu/attend/streamed_products.hpp"

#include <cstring>

#include "cpu/attend/functions.hpp"
#include "cpu/contract/call.hpp"

namespace fusewise::host {
namespace {

namespace functions = attention_functions;
using kernel::Part;

constexpr std::int64_t bytes_ahead = 8 << 10;

}  // namespace

StreamedProducts::StreamedProducts(const AttentionContext& context)
    : Products(context),
      keys_ahead_(std::clamp<std::int64_t>(
          bytes_ahead / std::max(context.kernels.locator(Part::key).row_bytes(), 1), unit / 2,
          max_keys_ahead)) {
  static_assert(unit == AttentionBuffers::stage_rows);
  for (int row = 0; row < unit; ++row) stage_rows_[row] = context.buffers.stage[row];
}

StreamedProducts::Listed StreamedProducts::list(Part part, Interval keys,
                                                std::uintptr_t* first) const {
  return {first, context_.kernels.locator(part).locate(context_.head, keys.first,
                                                       std::span(first, keys.size()))};
}

void StreamedProducts::enter(Interval span, const HeadKeys& next) {
  span_ = span;
  keys_ = list(Part::key, span, rows_.data());
  std::uintptr_t* const padded = keys_.rows + round_up(span.size(), unit);
  std::fill(keys_.rows + span.size(), padded, keys_.rows[0]);
  values_ = list(Part::value, span, padded);
  values_.can_be_read = values_.can_be_read && !context_.stage.non_finite;

  const std::int64_t own_head = context_.head.key_head();
  context_.head.move_to(next.head);
  list(Part::key, {next.keys.first, std::min(next.keys.end, next.keys.first + keys_ahead_)},
       values_.rows + span.size());
  context_.head.move_to(own_head);
}

void StreamedProducts::multiply(Part part, Interval keys, Listed listed, StreamingCall call) {
  const bool is_staged = !listed.can_be_read;
  const std::int64_t length = is_staged ? unit : keys.size();
  for (std::int64_t key = keys.first; key < keys.end; key += length) {
    call.keys = std::min(length, keys.end - key);
    if (is_staged) context_.stage.read(part, Interval{key, key + call.keys});
    const std::uintptr_t* const own = listed.rows + (key - span_.first);
    call.rows = is_staged ? stage_rows_.data() : own;
    call.ahead = own + (is_staged ? std::max<std::int64_t>(keys_ahead_, unit) : keys_ahead_);
    context_.head.invoke(part == Part::key ? functions::read_keys : functions::read_values, call);
    (part == Part::key ? call.results : call.left) += length * context_.blocking.word_bytes();
  }
}

void StreamedProducts::sum_scores(Interval /*strip*/, Interval keys) {
  const std::int64_t skipped = (keys.first - span_.first) * context_.blocking.word_bytes();
  multiply(Part::key, keys, keys_,
           {.left = context_.buffers.queries.address,
            .results = context_.buffers.scores.address + skipped});
}

void StreamedProducts::sum_values(std::int64_t rows, Interval keys, std::uintptr_t sums,
                                  bool resumed) {
  const AttentionBlocking& blocking = context_.blocking;
  for (std::int64_t row = 0; row < rows && !resumed; ++row) {
    std::memset(pointer_to<void>(sums + row * blocking.sums_pitch), 0,
                blocking.value_columns * blocking.word_bytes());
  }
  multiply(Part::value, keys, values_, {.left = context_.buffers.scores.address, .results = sums});
}

}  // namespace fusewise::host
