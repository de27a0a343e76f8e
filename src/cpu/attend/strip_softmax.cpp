#include "cpu/attend/strip_softmax.hpp"

#include <cstring>

#include "cpu/attend/functions.hpp"
#include "cpu/contract/call.hpp"

namespace fusewise::host {

namespace functions = attention_functions;
using kernel::Part;

StripSoftmax::StripSoftmax(const AttentionContext& context, const Masking& masking,
                           Products& products)
    : context_(context), masking_(masking), products_(products) {
  context.blocking.with_word([&]<class Word>(Word) {
    const kernel::SoftmaxScale scale(context.kernels.evaluate<Word>(Part::scale, context.head));
    call_.unit = scale.unit, call_.rate = scale.rate, factor_ = scale.factor;
    if (!context.attention.has_dropout()) return;
    kept_share_ = context.kernels.evaluate<Word>(Part::kept_share, context.head);
    call_.dropout.threshold =
        context.kernels.evaluate<std::uint32_t>(Part::threshold, context.head);
  });
}

void StripSoftmax::clear(Rows sums, std::int64_t rows) const {
  std::memset(pointer_to<void>(sums.address), 0, rows * sums.pitch);
  context_.blocking.with_word([&]<class Word>(Word) {
    for (std::int64_t row = 0; row < rows; ++row)
      pointer_to<Word>(sums[row])[RowSums::reference] = std::numeric_limits<Word>::lowest();
  });
}

Interval StripSoftmax::in_vectors(Interval keys) const {
  const std::int64_t origin = masking_.span().first, lanes = context_.blocking.lanes;
  return {keys.first - origin, (keys.end - origin + lanes - 1) & -lanes};
}

void StripSoftmax::invoke(std::size_t function, Interval vectors) {
  call_.first_key = vectors.first;
  call_.end_key = vectors.end;
  context_.head.invoke(function, call_);
}

void StripSoftmax::find_scores(Interval strip, Interval keys) {
  const Interval vectors = in_vectors(keys);
  const Rows scores =
      context_.buffers.scores.from(0, vectors.first * context_.blocking.word_bytes());
  const Rows allowed = context_.buffers.allowed.from(0, vectors.first);
  const bool needs_hiding = masking_.evaluate(strip, keys, allowed);
  products_.sum_scores(strip, keys);
  context_.blocking.with_word([&]<class Word>(Word) {
    for (std::int64_t row = 0; row < strip.size(); ++row) {
      const std::span all(pointer_to<Word>(scores[row]), vectors.size());
      const std::int64_t count =
          std::clamp(masking_.end_of(strip.first + row), keys.first, keys.end) - keys.first;
      if (factor_ != 1) {
        for (Word& score : all.first(count)) score *= static_cast<Word>(factor_);
      }
      if (context_.attention.has(Part::score)) {
        const Plane plane{.first = masking_.tile().position(strip.first + row, keys.first),
                          .columns = count};
        context_.kernels[Part::score].run(context_.head, plane,
                                          {scores.from(row), allowed.from(row)});
      }
      std::ranges::fill(all.subspan(count), -std::numeric_limits<Word>::infinity());
    }
  });
  if (needs_hiding) invoke(functions::hide, vectors);
}

void StripSoftmax::add(Interval strip, Interval keys, Rows sums, bool has_sums) {
  call_.rows = strip.size();
  call_.sums = sums.address;
  if (context_.attention.has_dropout())
    call_.dropout.move_to(context_.kernels, context_.head, masking_.tile(), strip,
                          masking_.span().first);
  find_scores(strip, keys);
  const std::int64_t block = context_.attention.block_keys();
  const std::uintptr_t values =
      sums.address + std::int64_t{RowSums::values} * context_.blocking.word_bytes();
  // One product takes all the blocks up to the next that moves a reference.
  for (Interval rest = keys; !rest.is_empty(); has_sums = true) {
    const Interval vectors = in_vectors(rest);
    call_.has_sums = has_sums ? 1 : 0;
    invoke(functions::raise,
           {vectors.first, std::min((vectors.first & -block) + block, vectors.end)});
    invoke(functions::weigh, vectors);
    const std::int64_t end = std::min(masking_.span().first + call_.end_key, keys.end);
    products_.sum_values(strip.size(), {rest.first, end}, values, has_sums);
    rest.first = end;
  }
  if (context_.stage.non_finite) restore_non_finite(strip, keys, sums);
}

void StripSoftmax::restore_non_finite(Interval strip, Interval keys, Rows sums) const {
  const NonFiniteValues& values = *context_.stage.non_finite;
  for (std::int64_t row = 0; row < strip.size(); ++row) {
    const auto* const allowed = pointer_to<const std::uint8_t>(context_.buffers.allowed[row]);
    const std::int64_t end = std::min(keys.end, masking_.end_of(strip.first + row));
    NonFiniteValues::Columns columns;
    for (std::int64_t key = keys.first; key < end; ++key) {
      if (!context_.attention.has(Part::mask) || allowed[key - masking_.span().first] != 0)
        columns |= values.of_key(key);
    }
    values.spoil(sums[row], columns);
  }
}

void StripSoftmax::merge(Interval rows, Rows sums) {
  call_.rows = rows.size();
  call_.sums = sums.address;
  call_.totals = context_.buffers.totals[rows.first];
  context_.head.invoke(functions::merge, call_);
}

void StripSoftmax::discount_dropped(std::int64_t rows) const {
  context_.blocking.with_word([&]<class Word>(Word) {
    for (std::int64_t row = 0; row < rows; ++row)
      pointer_to<Word>(context_.buffers.totals[row])[RowSums::weights] *=
          static_cast<Word>(kept_share_);
  });
}

}  // namespace fusewise::host
