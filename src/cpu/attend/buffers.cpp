#include "cpu/attend/buffers.hpp"

#include "cpu/runtime/thread_buffer.hpp"

namespace fusewise::host {

AttentionBuffers::AttentionBuffers(kernel::AttentionLoop parts, const AttentionBlocking& blocking,
                                   std::int64_t tile_rows)
    : keeps_sums(std::min<std::int64_t>(parts.attention.chunk_keys(), parts.keys()) >
                 blocking.span_keys) {
  std::uintptr_t size = 0;
  const auto reserve = [&](std::int64_t rows, std::int64_t pitch) {
    return Rows{std::exchange(size, size + round_up(rows * pitch, line_bytes)), pitch};
  };
  const std::int64_t packed = blocking.has_few_rows ? 0 : blocking.span_keys;
  const std::int64_t features = parts.loop.extents.back(),
                     element = traits(parts.attention.dtype).bits / 8;
  queries = reserve(tile_rows, blocking.left_pitch);
  totals = reserve(tile_rows, blocking.sums_pitch);
  sums = reserve(keeps_sums ? tile_rows : blocking.strip_rows, blocking.sums_pitch);
  packed_keys = reserve(packed, blocking.packed_key_bytes).address;
  packed_values = reserve(packed, blocking.packed_value_bytes).address;
  scores = reserve(blocking.strip_rows, blocking.left_pitch);
  allowed = reserve(blocking.strip_rows, blocking.span_keys);
  stage = reserve(stage_rows, round_up(features * element, line_bytes));
  transposed_stage = reserve(features, stage_rows * element);

  const std::uintptr_t base = ThreadBuffer::of_task(static_cast<std::int64_t>(size));
  for (std::uintptr_t* place :
       {&queries.address, &totals.address, &sums.address, &packed_keys, &packed_values,
        &scores.address, &allowed.address, &stage.address, &transposed_stage.address}) {
    *place += base;
  }
}

}  // namespace fusewise::host
