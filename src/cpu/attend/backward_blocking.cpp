#include "cpu/attend/backward_blocking.hpp"

#include "cpu/runtime/threads.hpp"
#include "kernel/batches.hpp"

namespace fusewise::host {
namespace {

using kernel::Part;

/// It is a multiple of every micro-kernel's rows, and of a tensor core's step.
constexpr std::int64_t row_unit = 48;
/// In multiply-adds.
constexpr double thread_cost = 1 << 19;

/// A taller tile packs the keys less often, but all that a span touches should stay in L2.
std::int64_t choose_tile_rows(kernel::AttentionLoop parts, const MicroKernel& micro) {
  const bool is_narrow =
      micro.packed_bytes(parts.attention.head_size + parts.attention.value_size) <= 1024;
  const std::int64_t tiles =
      ceil_divide(parts.queries(), BackwardBlocking::max_tile_rows / (is_narrow ? 1 : 2));
  return round_up(ceil_divide(parts.queries(), tiles), row_unit);
}

}  // namespace

BackwardBlocking::BackwardBlocking(kernel::AttentionLoop parts)
    : micro(choose_micro(parts.attention)),
      keys(parts.keys()),
      heads(kernel::count_batches(parts.loop, parts.group_axis())),
      tile_rows(choose_tile_rows(parts, micro)),
      tiles_of_head(ceil_divide(parts.queries(), tile_rows)),
      tiles_of_group(parts.group() * tiles_of_head),
      has_key_tasks(parts.attention.has_gradient(Part::key) ||
                    parts.attention.has_gradient(Part::value)),
      task_keys(keys),
      key_tasks_sum_queries(parts.attention.sums_queries()) {
  const double work = static_cast<double>(heads * parts.group() * parts.queries()) *
                      static_cast<double>(keys) *
                      (3 * parts.attention.head_size + 2 * parts.attention.value_size);
  threads = static_cast<int>(std::clamp<double>(work / thread_cost, 1, thread_count()));

  // Whole heads take five products, and separate tasks seven.
  const std::int64_t apart = key_tasks_sum_queries ? 7 : 5;
  if (!has_key_tasks || 5 * round_up(heads, threads) > apart * heads) {
    const std::int64_t wanted = ceil_divide(4 * std::int64_t{threads}, heads);
    task_keys = round_up(ceil_divide(keys, wanted), span_keys);
    if (std::exchange(key_tasks_sum_queries, false)) query_tasks = tiles_of_group;
  }
  threads = static_cast<int>(std::min<std::int64_t>(threads, task_count()));
}

// Long tasks come first. In causal attention those have the first keys, or the last queries.
BackwardBlocking::Task BackwardBlocking::task(std::int64_t number) const {
  if (number < key_task_count()) {
    const std::int64_t first = number / heads * task_keys;
    return {number % heads,
            {0, tiles_of_group},
            {first, std::min(first + task_keys, keys)},
            key_tasks_sum_queries,
            true};
  }
  number -= key_task_count();
  const std::int64_t tile = query_tasks - 1 - number % query_tasks;
  return {number / query_tasks, {tile, tile + 1}, {0, keys}, true, false};
}

}  // namespace fusewise::host
