#include "cpu/attend/packed_products.hpp"

#include "cpu/attend/functions.hpp"

namespace fusewise::host {

namespace functions = attention_functions;
using kernel::Part;

std::uintptr_t PackedProducts::packed(Part part, std::int64_t key) const {
  const AttentionBlocking& blocking = context_.blocking;
  if (part == Part::key) return context_.buffers.packed_keys + key * blocking.packed_key_bytes;
  return context_.buffers.packed_values + key * step_bytes_;
}

std::int64_t PackedProducts::panel_bytes(Part part) const {
  const AttentionBlocking& blocking = context_.blocking;
  return part == Part::key ? blocking.packed_key_bytes * blocking.micro.columns
                           : blocking.span_keys * step_bytes_;
}

void PackedProducts::enter(Interval span, const HeadKeys& /*next*/) {
  span_ = span;
  pack(Part::key);
  pack(Part::value);
}

void PackedProducts::pack(Part part) {
  const kernel::Attention& attention = context_.attention;
  const std::int64_t element = traits(attention.dtype).bits / 8;
  constexpr std::int64_t length = AttentionBuffers::stage_rows;
  for (std::int64_t key = span_.first; key < span_.end; key += length) {
    const Interval keys{key, std::min(key + length, span_.end)};
    const Rows rows = context_.stage.read(part, keys);
    Call call{.addresses = &rows.address, .queue = {}};
    if (part == Part::key) {
      call.line_steps = &rows.pitch, call.lines = keys.size(), call.lines_ahead = length;
      call.k_steps = &element, call.k = attention.head_size;
    } else {
      call.line_steps = &element, call.lines = attention.value_size;
      call.k_steps = &rows.pitch, call.k = keys.size(), call.k_ahead = length;
    }
    call.right = packed(part, key - span_.first);
    call.panel_bytes = panel_bytes(part);
    context_.head.invoke(part == Part::key ? functions::read_keys : functions::read_values, call);
  }
}

void PackedProducts::multiply(Part part, std::int64_t rows, Interval keys) {
  call_.right = packed(part, keys.first - span_.first);
  call_.panel_bytes = panel_bytes(part);
  context_.head.invoke(functions::first_tile + static_cast<unsigned>(rows - 1) / row_unit_, call_);
}

void PackedProducts::sum_scores(Interval strip, Interval keys) {
  const Rows& scores = context_.buffers.scores;
  call_.lines = keys.size();
  call_.k = context_.attention.head_size;
  call_.left = context_.buffers.queries[strip.first];
  call_.results = scores.address + (keys.first - span_.first) * context_.blocking.word_bytes();
  call_.resumed = 0;
  call_.pitch = scores.pitch;
  multiply(Part::key, strip.size(), keys);
}

void PackedProducts::sum_values(std::int64_t rows, Interval keys, std::uintptr_t sums,
                                bool resumed) {
  call_.lines = context_.attention.value_size;
  call_.k = keys.size();
  call_.left = context_.buffers.scores.address;
  call_.results = sums;
  call_.resumed = resumed ? sums : 0;
  call_.pitch = context_.blocking.sums_pitch;
  multiply(Part::value, rows, keys);
}

}  // namespace fusewise::host
