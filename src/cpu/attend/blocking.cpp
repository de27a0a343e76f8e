#include "cpu/attend/blocking.hpp"

#include <bit>

#include "cpu/runtime/runs.hpp"
#include "cpu/runtime/target.hpp"
#include "cpu/runtime/threads.hpp"
#include "kernel/batches.hpp"

namespace fusewise::host {
namespace {

using kernel::Attention;

constexpr int max_span_keys = AttentionBlocking::max_span_keys, max_span_bytes = 256 << 10;
/// Taller tiles pack the keys less often, and shorter ones are easier to share evenly.
constexpr std::int64_t max_tile_rows = 768, min_shared_tile_rows = 192, tiles_for_each_thread = 4;
constexpr std::int64_t max_rows_to_share_chunks = 64, max_shared_bytes = 64 << 20;

// Costs are counted in multiply-adds. Reading an element costs as much as so many rows do.
constexpr double reading_cost = 8, thread_cost = 1 << 19;

int choose_span(const Attention& attention, const MicroKernel& micro) {
  const auto bytes = micro.packed_bytes(attention.head_size + attention.value_size);
  const int fitting = static_cast<int>(std::bit_floor<std::uint64_t>(max_span_bytes / bytes));
  return std::clamp(fitting, attention.block_keys(), max_span_keys);
}

}  // namespace

MicroKernel choose_micro(const Attention& attention) {
  const DType dtype =
      attention.precision == Precision::portable ? attention.dtype : attention.compute_dtype();
  MicroKernel micro({.dtypes = {{dtype, dtype}}, .precision = attention.precision});
  micro.k_block = max_span_keys;
  micro.has_totals = micro.has_queue = false;
  return micro;
}

AttentionBlocking::AttentionBlocking(kernel::AttentionLoop parts)
    : rows(parts.queries() * parts.group()),
      micro(choose_micro(parts.attention)),
      has_few_rows(micro.kind == MicroKernel::Kind::fma && rows <= max_streamed_sums()),
      strip_rows(has_few_rows ? static_cast<int>(rows) : micro.rows),
      // Four registers hide the latency of a weight's polynomial.
      lanes(std::min(4 * register_lanes(), parts.attention.block_keys())),
      span_keys(has_few_rows ? max_span_keys : choose_span(parts.attention, micro)),
      value_columns(round_up(parts.attention.value_size, register_lanes())),
      packed_key_bytes(micro.packed_bytes(round_up(parts.attention.head_size, micro.k_multiple()))),
      packed_value_bytes(micro.packed_bytes(round_up(value_columns, micro.columns))),
      left_pitch(micro.left_pitch()),
      sums_pitch(round_up((RowSums::values + round_up(value_columns, micro.columns)) * word_bytes(),
                          line_bytes)) {}

int AttentionBlocking::max_streamed_sums() { return target().vector_bits == 512 ? 16 : 8; }

AttentionTasks::AttentionTasks(kernel::AttentionLoop parts, const AttentionBlocking& blocking,
                               std::int64_t keys_in_use, std::int64_t longest)
    : heads(kernel::count_batches(parts.loop, parts.group_axis())) {
  const Attention& attention = parts.attention;
  const double work = (static_cast<double>(blocking.rows) + reading_cost) *
                      static_cast<double>(keys_in_use * parts.key_heads()) *
                      (attention.head_size + attention.value_size);
  threads = static_cast<int>(std::clamp<double>(work / thread_cost, 1, thread_count()));

  const auto cut = [&](std::int64_t tiles) {
    tile_rows = round_up(ceil_divide(blocking.rows, tiles), blocking.strip_rows);
    tiles_of_head = ceil_divide(blocking.rows, tile_rows);
  };
  cut(ceil_divide(blocking.rows, max_tile_rows));
  const std::int64_t wanted = tiles_for_each_thread * threads;
  // One long cache in a batch of short ones could leave most threads idle.
  if (threads == 1 || keys_in_use * parts.key_heads() * tiles_of_head >= wanted * longest) return;

  const std::int64_t chunks = ceil_divide(longest, attention.chunk_keys());
  if (blocking.rows <= max_rows_to_share_chunks && chunks > 1 &&
      heads * chunks * tile_rows * blocking.sums_pitch <= max_shared_bytes) {
    shared_chunks = chunks;
  } else {
    cut(std::max({tiles_of_head, ceil_divide(threads, heads),
                  std::min(ceil_divide(wanted, heads), blocking.rows / min_shared_tile_rows)}));
  }
  threads = static_cast<int>(
      std::min<std::int64_t>(threads, tile_count() * std::max<std::int64_t>(shared_chunks, 1)));
}

}  // namespace fusewise::host
