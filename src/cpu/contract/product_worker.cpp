// The loops that run a product's compiled functions.

#include <atomic>
#include <cstring>

#include "core/arena.hpp"
#include "cpu/contract/amx.hpp"
#include "cpu/contract/packing.hpp"
#include "cpu/contract/product_schedule.hpp"
#include "cpu/runtime/thread_buffer.hpp"
#include "cpu/runtime/threads.hpp"
#include "kernel/batches.hpp"

namespace fusewise::host {
namespace {

using kernel::Side;

/// A smaller matrix is in the cache, or else in one stream that the processor prefetches.
constexpr std::int64_t min_large_elements = 1 << 14;
/// The most lines that are prefetched during one strip.
constexpr std::int64_t queue_length = 2048;
/// Multiply-adds.
constexpr std::int64_t work_between_polls = 1 << 20;

template <class T>
void add_row(std::uintptr_t totals, std::uintptr_t sums, std::int64_t columns) {
  T* __restrict to = pointer_to<T>(totals);
  const T* __restrict from = pointer_to<T>(sums);
  // Blocks are padded to whole tiles, and a loop of a fixed length is vectorised.
  constexpr int unit = 4;
  for (std::int64_t first = 0; first < columns; first += unit) {
    for (int i = 0; i < unit; ++i) to[first + i] += from[first + i];
  }
}

/// Writes the address of each cache line in a run, and perhaps a few more. Returns the end.
std::uintptr_t* list_lines(std::uintptr_t* list, std::uintptr_t start, std::int64_t bytes) {
  if (bytes <= 0) return list;
  using Pair [[gnu::vector_size(16)]] = std::uintptr_t;
  const std::uintptr_t first = start / line_bytes,
                       count = (start + bytes - 1) / line_bytes + 1 - first;
  Pair lines = Pair{first, first + 1} * line_bytes;
  for (std::size_t i = 0; i < count; i += 4, lines += std::uintptr_t{4} * line_bytes) {
    const Pair later = lines + std::uintptr_t{2} * line_bytes;
    std::memcpy(list + i, &lines, sizeof(Pair));
    std::memcpy(list + i + 2, &later, sizeof(Pair));
  }
  return list + count;
}

}  // namespace

/// Runs blocks on one thread.
class ProductSchedule::Worker {
 public:
  Worker(const ProductSchedule& schedule, const MachineCode& code,
         std::span<const std::uint64_t> words)
      : schedule_(schedule), code_(code), words_(words) {
    call_.addresses = addresses_.data();
    call_.line_steps = schedule.line_steps_.data();
    call_.k_steps = schedule.k_steps_.data();
    call_.scalars = words.data() + addresses_.size();
    call_.pitch = tiling_.sums_pitch();
    lay_out_buffers();
  }

  /// Of all the right factors' sums for one chunk of a block.
  static std::int64_t chunk_bytes(const Tiling& tiling) {
    return tiling.sums_bytes() * std::ssize(tiling.rights);
  }

  /// With a flag for each block, it goes on to those that slower threads have not taken yet.
  void run(std::int64_t first_block, std::int64_t end, std::span<std::atomic_flag> taken) {
    move_to(first_block);
    for (std::int64_t block = first_block; block < end; ++block) {
      if (!taken.empty() && taken[block].test_and_set()) break;
      if (block > first_block) move_to_next();
      run_block();
    }
    for (std::int64_t block = std::ssize(taken) - 1; block >= 0; --block) {
      if (taken[block].test() || taken[block].test_and_set()) continue;
      move_to(block);
      run_block();
    }
  }

  /// A task is a chunk of a block, and leaves its sums in a place of its own.
  void sum_chunks(std::int64_t first_task, std::int64_t end, std::uintptr_t shared) {
    const std::int64_t chunks = schedule_.parts().chunks();
    for (std::int64_t task = first_task; task < end; ++task) {
      move_to(task / chunks);
      const std::int64_t first_k = task % chunks * chunk_length_;
      multiply(first_k, std::min(first_k + chunk_length_, tiling_.k),
               shared + task * chunk_bytes(tiling_));
    }
  }

  void add_chunks(std::int64_t first_block, std::int64_t end, std::uintptr_t shared) {
    const DType dtype = micro_.arithmetic.sums();
    const auto add = dtype == float32   ? add_row<float>
                     : dtype == float64 ? add_row<double>
                                        : add_row<std::uint32_t>;
    const std::int64_t chunks = schedule_.parts().chunks(), bytes = chunk_bytes(tiling_);
    for (std::int64_t block = first_block; block < end; ++block) {
      move_to(block);
      const std::uintptr_t totals = shared + block * chunks * bytes;
      for (std::int64_t chunk = 1; chunk < chunks; ++chunk) {
        for (std::size_t right = 0; right < tiling_.rights.size(); ++right) {
          for (std::int64_t row = 0; row < block_.rows; ++row) {
            const std::uintptr_t to = totals + right * sums_bytes_ + row * call_.pitch;
            add(to, to + chunk * bytes, block_.columns);
          }
        }
      }
      for (std::int64_t row = 0; row < block_.rows; row += micro_.rows)
        run_epilogue(strip_at(row), totals + row * call_.pitch);
    }
  }

 private:
  /// A block of K.
  struct Pass {
    std::int64_t first_k;
    std::int64_t k;
    /// Of the first chunk that is added to these totals, and the end of the last.
    std::int64_t start;
    std::int64_t end;
    std::uintptr_t totals;

    bool is_last() const { return first_k + k == end; }
  };

  struct Range {
    std::int64_t first;
    std::int64_t count;
  };

  void run_block() {
    multiply(0, tiling_.k, totals_);
    if (is_small_) run_epilogue(block_, totals_);
  }

  void lay_out_buffers() {
    std::int64_t size = 0;
    const auto reserve = [&](std::int64_t bytes) {
      return static_cast<std::uintptr_t>(std::exchange(size, size + round_up(bytes, line_bytes)));
    };
    const std::int64_t rights = std::ssize(tiling_.rights);
    const std::int64_t longest = std::min<std::int64_t>(tiling_.k, micro_.k_block);
    const bool needs_partials =
        tiling_.k > chunk_length_ && (micro_.k_block < chunk_length_ || tiling_.has_few_rows);
    const std::int64_t scaled_chunks =
        micro_.arithmetic.is_scaled ? ceil_divide(longest, chunk_length_) : 0;
    panel_bytes_ = packed_k_bytes(longest) * micro_.columns;
    right_bytes_ =
        tiling_.has_few_rows ? 0 : panel_bytes_ * (tiling_.block_columns / micro_.columns);

    left_ = reserve(left_pitch_ * (tiling_.keeps_left
                                       ? sums_rows_ * ceil_divide(tiling_.k, micro_.k_block)
                                       : packed_rows_));
    right_ = reserve(rights * right_bytes_);
    totals_ = reserve(rights * sums_bytes_);
    partials_ = reserve(needs_partials ? rights * sums_bytes_ : 0);
    scales_ = {{reserve(scaled_chunks * 4 * sums_rows_),
                reserve(scaled_chunks * 4 * tiling_.block_columns)}};
    runs_ = reserve(schedule_.epilogue_.buffer_bytes());
    queue_ = reserve(8 * (queue_length + 1 + PrefetchQueue::slack));

    const std::uintptr_t base = ThreadBuffer::of_task(size);
    for (std::uintptr_t* place : {&left_, &right_, &totals_, &partials_, &scales_[Side::left],
                                  &scales_[Side::right], &runs_, &queue_}) {
      *place += base;
    }
    if (!needs_partials) partials_ = 0;
  }

  std::int64_t packed_k_bytes(std::int64_t k) const {
    return ((k + k_multiple_ - 1) & -k_multiple_) * element_bytes_;
  }

  void move_to(std::int64_t block) {
    const std::int64_t across = tiling_.column_blocks(), down = tiling_.row_blocks();
    batch_ = block / across / down;
    for (std::size_t i = 0; i < addresses_.size(); ++i)
      addresses_[i] =
          words_[i] + kernel::batch_offset(schedule_.loop(), schedule_.loop().operands[i],
                                           schedule_.parts().row_axis(), batch_);
    place_block(block / across % down * tiling_.block_rows, block % across * tiling_.block_columns);
    has_left_ = false;
  }

  void move_to_next() {
    if (const std::int64_t column = block_.first_column + block_.columns;
        column < tiling_.columns) {
      has_left_ = tiling_.keeps_left;
      return place_block(block_.first_row, column);
    }
    has_left_ = false;
    if (const std::int64_t row = block_.first_row + block_.rows; row < tiling_.rows)
      return place_block(row, 0);
    const kernel::ProductLoop parts = schedule_.parts();
    if (++batch_ % parts.batches() == 0)
      return move_to(batch_ * tiling_.row_blocks() * tiling_.column_blocks());
    advance(addresses_, parts.loop.operands, parts.batch_axis(), 1);
    place_block(0, 0);
  }

  void place_block(std::int64_t row, std::int64_t column) {
    block_ = {row, std::min(tiling_.block_rows, tiling_.rows - row), column,
              std::min(tiling_.block_columns, tiling_.columns - column)};
  }

  Strip strip_at(std::int64_t row) const {
    return {block_.first_row + row, std::min<std::int64_t>(micro_.rows, block_.rows - row),
            block_.first_column, block_.columns};
  }

  void invoke(std::size_t function) { code_.function<CallFunction>(function)(&call_); }

  void select(std::int64_t first_line, std::int64_t lines, std::int64_t first_k, std::int64_t k) {
    call_.first_line = first_line;
    call_.lines = lines;
    call_.first_k = first_k;
    call_.k = k;
  }

  void multiply(std::int64_t start, std::int64_t end, std::uintptr_t totals) {
    // A tiny value leaves its mark on the accumulators, and on the rows that stay packed.
    if (!has_left_) call_.has_tiny_values = 0;
    for (std::int64_t first_k = start; first_k < end; first_k += micro_.k_block) {
      const Pass pass{first_k, std::min<std::int64_t>(micro_.k_block, end - first_k), start, end,
                      totals};
      work_ += block_.rows * block_.columns * pass.k;
      if (work_ >= work_between_polls) {
        work_ = 0;
        poll_interrupts();
      }
      if (micro_.arithmetic.is_scaled) {
        place_scales(pass, Side::left);
        std::tie(call_.right_scales, call_.scales_pitch) = place_scales(pass, Side::right);
      }
      if (!tiling_.has_few_rows) pack_rights(pass);
      for (std::int64_t row = 0; row < block_.rows; row += micro_.rows) multiply_strip(pass, row);
    }
  }

  /// Where the pass's scales lie as a tile reads them, and the bytes from one chunk's to the next.
  std::pair<std::uintptr_t, std::int64_t> place_scales(const Pass& pass, Side side) {
    const bool is_left = side == Side::left;
    const std::size_t i = schedule_.parts().position_of_scales(
        is_left ? tiling_.left_side : opposite(tiling_.left_side));
    const kernel::Operand& operand = schedule_.loop().operands[i];
    const bool repeats = operand.row_repeat * operand.column_repeat > 1;
    const auto [first, count] =
        is_left ? Range{block_.first_row, block_.rows} : Range{block_.first_column, block_.columns};
    const std::int64_t step = call_.line_steps[i], chunk_step = call_.k_steps[i];
    const std::uint64_t start = addresses_[i] + pass.first_k / kernel::scale_block * chunk_step;
    if (!is_left && !repeats && step == sizeof(float) && count % micro_.columns == 0)
      return {start + first * step, chunk_step};

    const std::int64_t padded = is_left ? sums_rows_ : tiling_.block_columns;
    auto* scales = pointer_to<float>(scales_[side]);
    for (std::int64_t chunk = 0; chunk * kernel::scale_block < pass.k; ++chunk) {
      for (std::int64_t line = first; line < first + count; ++line) {
        const std::int64_t index = repeats ? line / kernel::scale_block : line;
        std::memcpy(scales++, pointer_to<void>(start + chunk * chunk_step + index * step),
                    sizeof(float));
      }
      scales = std::fill_n(scales, padded - count, 0.0F);
    }
    return {scales_[side], 4 * padded};
  }

  /// Aims the call at the parts of a right factor's block in turn, and at what follows each.
  void for_each_part(const Reading& right, const Pass& pass, const auto& visit) {
    // Scales and the excess apply to whole chunks.
    const bool is_whole = right.transposes() || !is_large_[Side::right] || micro_.spans_chunks() ||
                          (tiling_.has_few_rows && (micro_.arithmetic.is_scaled ||
                                                    micro_.kind == MicroKernel::Kind::int8_quads));
    const std::int64_t length =
        is_whole ? pass.k : std::max<std::int64_t>(Reading::max_streams, k_multiple_);
    call_.lines_ahead = right.transposes() ? micro_.columns : 0;
    call_.k_ahead = right.transposes() ? 0 : length;
    for (std::int64_t k = 0; k < pass.k; k += length) {
      select(block_.first_column, block_.columns, pass.first_k + k, std::min(length, pass.k - k));
      visit(k);
    }
  }

  void survey(std::uintptr_t first, std::int64_t runs, std::int64_t pitch, std::int64_t bytes) {
    call_.left = first;
    call_.panel_bytes = pitch;
    select(0, runs, 0, bytes);
    invoke(survey_function);
  }

  void pack_rights(const Pass& pass) {
    for (std::size_t i = 0; i < tiling_.rights.size(); ++i) {
      const std::uintptr_t packed = right_ + i * right_bytes_;
      call_.panel_bytes = panel_bytes_;
      for_each_part(tiling_.rights[i], pass, [&](std::int64_t k) {
        call_.right = packed + k * element_bytes_ * micro_.columns;
        invoke(first_right_function + i);
      });
      if (!needs_survey(micro_, Side::right)) continue;
      survey(packed, ceil_divide(block_.columns, micro_.columns), panel_bytes_,
             packed_k_bytes(pass.k) * micro_.columns);
    }
  }

  std::uintptr_t left_at(const Pass& pass, std::int64_t row) const {
    if (tiling_.keeps_left)
      return left_ + (pass.first_k / micro_.k_block * sums_rows_ + row) * left_pitch_;
    return left_ + (packed_rows_ == micro_.rows ? 0 : row % packed_rows_) * left_pitch_;
  }

  void pack_left(const Pass& pass, std::int64_t row, std::uintptr_t packed) {
    const std::int64_t rows = std::min(packed_rows_, block_.rows - row);
    select(block_.first_row + row, rows, pass.first_k, pass.k);
    call_.lines_ahead = 0;
    call_.k_ahead = line_bytes / 2;
    call_.left = packed;
    invoke(left_function);
    // Stale bits could be subnormals, which some processors take a hundred times as long over.
    if (rows < packed_rows_) {
      const std::int64_t bytes = micro_.planes().size() == 1 ? packed_k_bytes(pass.k) : left_pitch_;
      for (std::int64_t spare = rows; spare % micro_.row_unit() != 0; ++spare)
        std::memset(pointer_to<void>(packed + spare * left_pitch_), 0, bytes);
    }
    if (needs_survey(micro_, Side::left)) survey(packed, rows, left_pitch_, packed_k_bytes(pass.k));
  }

  /// Where the call's positions along K start from and end up, for the sums at `offset`.
  void aim_at_sums(const Pass& pass, std::int64_t offset) {
    const std::int64_t end = call_.first_k + call_.k, mask = chunk_length_ - 1;
    const bool ends_chunk = end == pass.end || (end & mask) == 0;
    const std::uintptr_t totals = pass.totals + offset;
    const std::uintptr_t partials = partials_ != 0 ? partials_ + offset : totals;
    call_.resumed = (call_.first_k & mask) != 0 ? partials : 0;
    call_.totals = ends_chunk && call_.first_k >= pass.start + chunk_length_ ? totals : 0;
    call_.results = ends_chunk ? totals : partials;
  }

  void multiply_strip(const Pass& pass, std::int64_t row) {
    const std::uintptr_t left = left_at(pass, row);
    if (!has_left_ && (packed_rows_ == micro_.rows || row % packed_rows_ == 0))
      pack_left(pass, row, left);
    // With one pass, all the strips can use the same sums.
    const std::int64_t offset = tiling_.k <= micro_.k_block && !is_small_ ? 0 : row * call_.pitch;
    call_.left_scales = scales_[Side::left] + 4 * row;

    if (!tiling_.has_few_rows) queue_prefetches(pass, row, left);
    for (std::size_t i = 0; i < tiling_.rights.size(); ++i) {
      const std::int64_t sums = offset + static_cast<std::int64_t>(i) * sums_bytes_;
      if (tiling_.has_few_rows) {
        for_each_part(tiling_.rights[i], pass, [&](std::int64_t k) {
          call_.left = left + k * element_bytes_;
          aim_at_sums(pass, sums);
          invoke(first_right_function + i);
        });
      } else {
        select(block_.first_column, block_.columns, pass.first_k, pass.k);
        call_.right = right_ + i * right_bytes_;
        call_.panel_bytes = panel_bytes_;
        multiply_panels(pass, strip_at(row).rows, left, sums);
      }
    }
    if (pass.is_last() && !tiling_.shares_chunks && !is_small_)
      run_epilogue(strip_at(row), pass.totals + offset);
  }

  void multiply_panels(const Pass& pass, std::int64_t rows, std::uintptr_t left,
                       std::int64_t sums) {
    const bool is_careful = call_.has_tiny_values != 0;
    const int height = is_careful ? micro_.careful().rows : micro_.rows;
    for (std::int64_t row = 0; row < rows; row += height) {
      call_.left = left + row * left_pitch_;
      aim_at_sums(pass, sums + row * call_.pitch);
      if (is_careful) {
        invoke(careful_tile_function);
      } else if (micro_.kind == MicroKernel::Kind::amx) {
        multiply_on_amx(call_, micro_.arithmetic.dtype(), rows, left_pitch_);
      } else {
        invoke(first_tile_function + static_cast<unsigned>(rows - 1) / micro_.row_unit());
      }
      call_.queue.next = call_.queue.end;
    }
  }

  /// While a strip is multiplied, what its epilogue and the next strip need is fetched.
  void queue_prefetches(const Pass& pass, std::int64_t row, std::uintptr_t left) {
    auto* const first = pointer_to<std::uintptr_t>(queue_);
    std::uintptr_t* next = first;
    const auto add = [&](std::uintptr_t start, std::int64_t bytes) {
      next = list_lines(next, start, std::min(bytes, (first + queue_length - next) * line_bytes));
    };
    const std::int64_t next_row = row + micro_.rows;
    if (next_row < block_.rows && is_large_[Side::left]) {
      const std::int64_t strip_bytes = micro_.rows * left_pitch_;
      if (tiling_.keeps_left) add(left + strip_bytes, strip_bytes);
      if (!has_left_ && !tiling_.left.transposes()) {
        const Strip strip = strip_at(next_row);
        for_each_run(tiling_.left, {strip.first_row, strip.rows}, {pass.first_k, pass.k}, add);
      }
      if (tiling_.k > micro_.k_block) {
        const bool is_partial = partials_ != 0 && (pass.first_k + pass.k) % chunk_length_ != 0;
        add((is_partial ? partials_ : pass.totals) + next_row * call_.pitch,
            micro_.rows * call_.pitch);
      }
    }
    if (pass.is_last()) for_each_next_batch_run(row, add);
    if (pass.is_last()) schedule_.epilogue_.for_each_run(addresses_, strip_at(row), add);
    if (tiling_.prefetches_right && is_large_[Side::right]) for_each_next_right_run(pass, row, add);
    // The tiles go on prefetching the entries past the end.
    std::fill_n(next, PrefetchQueue::slack, left);
    call_.queue = {first, next};
    // The least rate that empties the queue, because a burst would hold up the tile's own loads.
    const std::int64_t bytes = block_.columns * pass.k * element_bytes_;
    const std::int64_t needed = (next - first) * Call::words_per_prefetch * vector_bytes_;
    call_.prefetches = 2;
    while (call_.prefetches < Call::max_prefetches && call_.prefetches * bytes < needed)
      call_.prefetches += 2;
  }

  /// A strip's share of the right matrices that the next pass packs.
  void for_each_next_right_run(const Pass& pass, std::int64_t row, const auto& visit) const {
    const std::int64_t column = block_.first_column + (pass.is_last() ? block_.columns : 0);
    const std::int64_t first_k = pass.is_last() ? pass.start : pass.first_k + pass.k;
    for (const Reading& right : tiling_.rights) {
      Range lines{column, std::min(tiling_.block_columns, tiling_.columns - column)};
      Range k{first_k, std::min<std::int64_t>(micro_.k_block, pass.end - first_k)};
      if (lines.count == 0) return;
      Range& shared = right.transposes() ? lines : k;
      const std::int64_t begin = shared.count * row / block_.rows;
      shared = {shared.first + begin,
                shared.count * (row + strip_at(row).rows) / block_.rows - begin};
      for_each_run(right, lines, k, visit);
    }
  }

  /// A strip's share of the next batch's matrices. Each is too short for the processor to follow.
  void for_each_next_batch_run(std::int64_t row, const auto& visit) const {
    const std::int64_t end = std::min(row + micro_.rows, block_.rows);
    for (const Tiling::BatchRun& run : tiling_.batch_runs) {
      visit(addresses_[run.operand] + run.step + row * run.bytes_per_row,
            (end - row) * run.bytes_per_row);
    }
  }

  /// Visits the start and the length of each run of bytes that a part of a factor has in memory.
  void for_each_run(const Reading& reading, Range lines, Range k, const auto& visit) const {
    for (const Reading::Source& source : reading.sources) {
      const bool is_contiguous = source.access == Access::contiguous && !source.is_steady;
      if (!is_contiguous && !source.is_transposed) continue;
      const std::size_t i = source.position;
      const int bits = schedule_.loop().operands[i].bits;
      const bool is_along_k = reading.is_left == is_contiguous;
      const std::int64_t step = is_along_k ? call_.line_steps[i] : call_.k_steps[i];
      std::uint64_t start =
          addresses_[i] + lines.first * call_.line_steps[i] + k.first * call_.k_steps[i];
      for (std::int64_t run = 0; run < (is_along_k ? lines : k).count; ++run, start += step)
        visit(bits == 4 ? start / 2 : start, (is_along_k ? k : lines).count * bits / 8);
    }
  }

  void run_epilogue(const Strip& strip, std::uintptr_t sums) {
    schedule_.epilogue_.run({code_, addresses_, call_.scalars, ports_, runs_}, strip, sums,
                            sums_bytes_);
  }

  const ProductSchedule& schedule_;
  const MachineCode& code_;
  std::span<const std::uint64_t> words_;
  const Tiling& tiling_ = schedule_.tiling_;
  const MicroKernel& micro_ = tiling_.micro;
  std::int64_t chunk_length_ = micro_.arithmetic.chunk_length();
  std::int64_t k_multiple_ = micro_.k_multiple();
  std::int64_t element_bytes_ = micro_.packed_bytes(1);
  std::int64_t vector_bytes_ = micro_.vector_bytes();
  std::int64_t left_pitch_ = micro_.left_pitch();
  bool is_small_ = tiling_.is_small();
  std::int64_t packed_rows_ = tiling_.packed_rows();
  std::int64_t sums_rows_ = tiling_.sums_rows();
  std::int64_t sums_bytes_ = tiling_.sums_bytes();
  kernel::BySide<bool> is_large_{{tiling_.rows * tiling_.k >= min_large_elements,
                                  tiling_.columns* tiling_.k >= min_large_elements}};

  std::int64_t panel_bytes_ = 0;
  std::int64_t right_bytes_ = 0;
  std::uintptr_t left_ = 0;
  std::uintptr_t right_ = 0;
  std::uintptr_t totals_ = 0;
  /// The sums of a chunk that has not ended. With one chunk it is 0, and the totals hold them.
  std::uintptr_t partials_ = 0;
  kernel::BySide<std::uintptr_t> scales_ = {};
  std::uintptr_t runs_ = 0;
  std::uintptr_t queue_ = 0;

  Arena<1024> arena_;
  std::pmr::vector<std::uint64_t> addresses_{schedule_.loop().operands.size(), &arena_};
  std::pmr::vector<std::uint64_t> ports_{schedule_.epilogue_.port_count(), &arena_};
  Call call_;
  std::int64_t batch_ = 0;
  Strip block_ = {};
  /// Whether the block's rows are packed already.
  bool has_left_ = false;
  std::int64_t work_ = 0;
};

void ProductSchedule::launch(const kernel::Code& code, std::span<const std::uint64_t> words,
                             Stream /*stream*/) const {
  const auto share = [&](std::int64_t count, auto task, auto... arguments) {
    const auto work = [&](std::int64_t begin, std::int64_t end) {
      Worker worker(*this, static_cast<const MachineCode&>(code), words);
      (worker.*task)(begin, end, arguments...);
    };
    const auto threads = static_cast<int>(std::min<std::int64_t>(tiling_.threads, count));
    threads == 1 ? work(0, count) : run_in_parallel(count, threads, std::cref(work));
  };
  const std::int64_t blocks = tiling_.block_count();
  if (!tiling_.shares_chunks) {
    std::vector<std::atomic_flag> taken(tiling_.steals_blocks() ? blocks : 0);
    return share(blocks, &Worker::run, std::span(taken));
  }
  const std::int64_t tasks = blocks * parts().chunks();
  const std::uintptr_t shared = ThreadBuffer::of_launch(tasks * Worker::chunk_bytes(tiling_));
  share(tasks, &Worker::sum_chunks, shared);
  share(blocks, &Worker::add_chunks, shared);
}

}  // namespace fusewise::host
