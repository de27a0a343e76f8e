#include "cpu/reduce/batching.hpp"

#include "cpu/codegen/lanes.hpp"
#include "cpu/runtime/streaming.hpp"
#include "cpu/runtime/threads.hpp"

namespace fusewise::host {
namespace {

/// A tile's partial results stay in L1.
constexpr std::int64_t tile_bytes = 16 << 10;
/// Across rows, a batch with this many bytes of accumulators reads runs of memory that are long
/// enough for full speed.
constexpr std::int64_t batch_bytes_across = 4096;
constexpr std::int64_t min_batch_that_keeps = 64, min_shared_batch = 256;
/// A batch has a fixed cost, during which memory is idle too. So one along rows may outgrow L1 to
/// take this many rows, up to the size of this many tiles.
constexpr std::int64_t min_batch_along = 32, max_tiles_of_batch = 8;
/// A reducing kernel fills only part of its buffer.
constexpr std::int64_t tiles_of_reducing_batch = 4;
/// Kept values stay in L2.
constexpr std::int64_t max_kept_bytes = 1 << 20;
/// Its summed rows wait in a buffer, which should stay near L1.
constexpr std::int64_t max_summed_batch = 64;
constexpr std::int64_t min_tasks_per_thread = 8;

}  // namespace

std::int64_t padded_along(std::int64_t length) {
  return length > min_long_row ? round_up(length, wide_radix) : power_at_least(length);
}

Batching::Batching(const kernel::Loop& loop, const kernel::Nest& nest)
    : is_across(loop.is_across()),
      length(loop.row_length()),
      batch_axis(is_across ? loop.inner() : loop.inner() - 1),
      threads(choose_threads(loop, /*slow_operands=*/0)),
      is_large(loop.bytes() >= min_large_bytes) {
  std::int64_t accumulator_bytes = 1;
  for (std::size_t pass = 0; pass < nest.usual_count(); ++pass) {
    accumulator_bytes = std::max(accumulator_bytes, bytes_of(nest.accumulators_of(pass)));
  }
  const std::int64_t tile_size =
      std::max(tile_bytes / power_at_least(accumulator_bytes), max_parts);
  const std::int64_t tasks = min_tasks_per_thread * threads;
  const std::int64_t neighbours = loop.extents[batch_axis];
  const std::int64_t rows_that_keep =
      max_kept_bytes / std::max<std::int64_t>(bytes_of(nest.kept()), 1) / length;
  const bool only_reduces = nest.usual_count() == 1 && !loop.stores_any(/*per_row=*/false);
  const std::int64_t batch_size = tile_size * (only_reduces ? tiles_of_reducing_batch : 1);

  std::int64_t wanted_rows = 0;
  if (is_across) {
    std::int64_t most = tile_size * batch_bytes_across / tile_bytes;
    if (!nest.kept().empty() && rows_that_keep >= min_batch_that_keeps) {
      most = std::min(most, rows_that_keep / max_lanes * max_lanes);
    }
    if (loop.size() == length * neighbours) {
      most = std::min(most, std::max(ceil_divide(neighbours, threads), min_shared_batch));
    }
    width = std::min(round_up(ceil_divide(neighbours, ceil_divide(neighbours, most)), max_lanes),
                     neighbours);
    tile = std::min(
        power_at_least(length),
        std::max<std::int64_t>(tile_size / power_at_least(round_up(width, max_lanes)), wide_radix));
    if (tile >= length) wanted_rows = batch_size / tile;
  } else {
    const std::int64_t padded = padded_along(length);
    const std::int64_t most =
        std::min(max_tiles_of_batch * tile_size / padded, loop.size() / length / tasks);
    tile = most > 0 ? padded : std::min(padded, tile_size);
    wanted_rows =
        std::max(tile_size / tile, std::min(std::max(min_batch_along, batch_size / padded), most));
    width = std::min(wanted_rows, neighbours);
  }
  const std::int64_t run = loop.summed_rows();
  if (run > 1 && width > run) width = std::min(width, max_summed_batch) / run * run;
  stride = round_up(width, run);
  batch_count = loop.size() / length / neighbours * ceil_divide(neighbours, stride);
  if (const auto axis = plane_axis(loop); axis && width == neighbours && run == 1) {
    const std::int64_t extent = loop.extents[*axis];
    const std::int64_t most =
        std::clamp<std::int64_t>(std::min(wanted_rows / width, batch_count / tasks), 1, extent);
    planes = ceil_divide(extent, ceil_divide(extent, most));
    batch_count = batch_count / extent * ceil_divide(extent, planes);
  }
  pitch = round_up(rows() - width + round_up(width, max_lanes), max_lanes);

  if (run == 1 && batch_count % threads != 0 && batch_count < tasks && length >= tasks * tile) {
    part = power_at_least(ceil_divide(length, std::min(2 * tasks, max_parts)));
  } else {
    threads = static_cast<int>(std::min<std::int64_t>(threads, batch_count));
  }
  keeps_values = !nest.kept().empty() && part == 0 && rows() <= rows_that_keep;
  // Across rows, only a batch of all the neighbours goes through memory in order.
  if (is_large && (!is_across || width == neighbours)) read_ahead = ReadAhead(loop);
  const kernel::Operand& leader = loop.leader();
  later_read_ahead = is_across || part != 0 || nest.usual_count() < 2
                         ? read_ahead
                         : read_ahead.beyond(rows() * length * leader.moved_bits() / 8);
}

int Batching::most_lanes() const { return Lanes::most_in(columns()); }

}  // namespace fusewise::host
