#include "cpu/map/block_schedule.hpp"

#include <algorithm>
#include <utility>

#include "core/arena.hpp"
#include "core/interrupts.hpp"
#include "cpu/codegen/print_kernel.hpp"
#include "cpu/map/copy_box.hpp"
#include "cpu/map/lookup_table.hpp"
#include "cpu/runtime/streaming.hpp"
#include "cpu/runtime/target.hpp"
#include "cpu/runtime/thread_buffer.hpp"
#include "cpu/runtime/threads.hpp"

namespace fusewise::host {
namespace {

using kernel::Operand;

/// Smaller operands stay in the cache.
constexpr std::int64_t min_prefetched_bytes = 256 << 10;
/// The hardware prefetches longer runs by itself.
constexpr std::int64_t max_prefetched_run_bytes = 4096;

/// Lists the lines of a long run, and a few more, taking one from each of its parts in turn.
std::uintptr_t* spread_over_pages(std::uintptr_t start, std::uintptr_t end, std::uintptr_t* lines) {
  start -= start % line_bytes;
  const std::int64_t part = round_up(ceil_divide(end - start, pages_in_flight), line_bytes);
  for (std::int64_t offset = 0; offset < part; offset += line_bytes) {
    for (int i = 0; i < pages_in_flight; ++i) *lines++ = start + i * part + offset;
  }
  return lines;
}

}  // namespace

/// Runs consecutive blocks on one thread.
class BlockSchedule::Worker {
 public:
  Worker(const BlockSchedule& schedule, BlockFunction* function,
         std::span<const std::uint64_t> words, std::uint64_t streaming)
      : schedule_(schedule),
        blocking_(schedule.blocking_),
        operands_(schedule.loop().operands),
        extents_(schedule.loop().extents),
        function_(function),
        scalars_(words.subspan(operands_.size())),
        streaming_(streaming),
        addresses_(words.begin(), words.begin() + std::ssize(operands_), &arena_) {
    if (blocking_.stages) buffer_ = ThreadBuffer::of_task(schedule.buffer_bytes_);
    if (blocking_.is_large) choose_prefetches();
  }

  void run(std::int64_t first_block, std::int64_t count) {
    for (std::size_t i = blocking_.order.size(); i-- > 0;) {
      const std::size_t axis = blocking_.order[i];
      const std::int64_t blocks = ceil_divide(extents_[axis], blocking_.block[axis]);
      move(axis, first_block % blocks * blocking_.block[axis]);
      first_block /= blocks;
    }
    while (count-- > 0) {
      poll_interrupts();
      std::ranges::copy(addresses_, kernel_addresses_.begin());
      if (blocking_.stages) stage();
      const Shape box = box_;
      move_to_next_block();
      if (!prefetches_.empty() && count > 0) queue_prefetches();
      run_planes(box, 0);
    }
    if (streaming_ != 0) finish_streaming();
  }

 private:
  struct Prefetch {
    std::size_t operand;
    Axes axes;
    /// A store that streams needs only the lines that it writes part of.
    bool only_ends;
  };

  void choose_prefetches() {
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      const Operand& operand = operands_[i];
      if (schedule_.loop().bytes_of(operand) < min_prefetched_bytes || operand.bits == 4) continue;
      const Axes axes = axes_by_stride(operand);
      const bool reads_ahead =
          blocking_.read_ahead.has(i) && blocking_.accesses[i] != Access::staged;
      // Staging leaves memory idle while the kernel runs, however long the runs are.
      if ((blocking_.stages && operand.role == kernel::Role::load && !reads_ahead) ||
          Runs(operand, axes, box_).bytes() <= max_prefetched_run_bytes) {
        prefetches_.push_back({i, axes, i < 64 && (streaming_ >> i & 1) != 0});
      }
    }
  }

  /// The kernel fetches the block at `position_` while it computes the one before.
  void queue_prefetches() {
    thread_local std::vector<std::uintptr_t> lines;
    std::size_t count = 0;
    for (const Prefetch& prefetch : prefetches_) {
      const Runs runs(operands_[prefetch.operand], prefetch.axes, box_);
      const std::size_t most =
          count + runs.count() * (runs.bytes() / line_bytes + 1 + pages_in_flight);
      lines.resize(std::max(lines.size(), most + PrefetchQueue::slack));
      std::uintptr_t* next = &lines[count];
      runs.for_each(addresses_[prefetch.operand], [&](std::uintptr_t start) {
        const std::uintptr_t end = start + runs.bytes();
        if (prefetch.only_ends) {
          if (start % line_bytes != 0) *next++ = start;
          if (end % line_bytes != 0) *next++ = end;
        } else if (runs.bytes() > max_prefetched_run_bytes) {
          next = spread_over_pages(start, end, next);
        } else {
          for (start -= start % line_bytes; start < end; start += line_bytes) *next++ = start;
        }
      });
      count = next - lines.data();
    }
    queue_ = {lines.data(), &lines[count]};
  }

  void move(std::size_t axis, std::int64_t distance) {
    position_[axis] += distance;
    advance(addresses_, operands_, axis, distance);
    const std::int64_t extent = std::min(blocking_.block[axis], extents_[axis] - position_[axis]);
    if (extent != box_[axis]) std::ranges::fill(staged_from_, 0);
    box_[axis] = extent;
  }

  void move_to_next_block() {
    for (std::size_t i = blocking_.order.size(); i-- > 0;) {
      const std::size_t axis = blocking_.order[i];
      if (position_[axis] + box_[axis] < extents_[axis]) return move(axis, box_[axis]);
      move(axis, -position_[axis]);
    }
  }

  void stage() {
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (blocking_.accesses[i] != Access::staged) continue;
      const Operand& staged = schedule_.after_staging_[i];
      kernel_addresses_[i] = buffer_ + static_cast<std::uintptr_t>(staged.address / 8);
      // A broadcast operand is often there already.
      if (std::exchange(staged_from_[i], addresses_[i]) == addresses_[i]) continue;
      copy_box(operands_[i], addresses_[i], staged, kernel_addresses_[i], box_);
    }
  }

  /// Calls the kernel at each position of the block's axes from `axis` up to the columns.
  void run_planes(const Shape& box, std::size_t axis) {
    while (axis < blocking_.column_axis && (box[axis] == 1 || axis == schedule_.row_axis_)) ++axis;
    if (axis == blocking_.column_axis) {
      function_(kernel_addresses_.data(), scalars_.data(), schedule_.steps_.data(),
                schedule_.rows_of(box), blocking_.columns_of(box), streaming_, &queue_);
      return;
    }
    for (std::int64_t i = 0; i < box[axis]; ++i) {
      run_planes(box, axis + 1);
      advance(kernel_addresses_, schedule_.kernel_operands(), axis, 1);
    }
    advance(kernel_addresses_, schedule_.kernel_operands(), axis, -box[axis]);
  }

  const BlockSchedule& schedule_;
  const Blocking& blocking_;
  std::span<const Operand> operands_;
  const Shape& extents_;
  BlockFunction* function_;
  std::span<const std::uint64_t> scalars_;
  std::uint64_t streaming_;
  std::uintptr_t buffer_ = 0;

  Arena<2048> arena_;
  Dims position_ = Dims::filled(extents_.size(), 0);
  /// The block at `position_`, cut to fit the loop.
  Shape box_ = blocking_.block;
  std::pmr::vector<std::uint64_t> addresses_;
  std::pmr::vector<std::uint64_t> kernel_addresses_{addresses_, &arena_};
  /// The address that each operand's part of the buffer is a copy of.
  std::pmr::vector<std::uint64_t> staged_from_{operands_.size(), &arena_};
  std::pmr::vector<Prefetch> prefetches_{&arena_};
  PrefetchQueue queue_;
};

BlockSchedule::BlockSchedule(kernel::Loop planned)
    : Schedule(std::move(planned)),
      blocking_(loop()),
      uses_table_(LookupTable::pays_for(loop(), blocking_)) {
  choose_row_axis();
  if (blocking_.stages) lay_out_buffer();

  const std::vector<Operand>& operands = kernel_operands();
  steps_.resize(2 * operands.size());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Operand& operand = operands[i];
    if (row_axis_) steps_[i] = operand.strides[*row_axis_] * operand.kernel_address_step();
    steps_[operands.size() + i] = operand.strides.back() * operand.kernel_address_step();
  }
}

/// The innermost axis outside the columns that a block extends along.
void BlockSchedule::choose_row_axis() {
  for (std::size_t axis = 0; axis < blocking_.column_axis; ++axis) {
    if (blocking_.block[axis] > 1) row_axis_ = axis;
  }
}

void BlockSchedule::lay_out_buffer() {
  after_staging_ = loop().operands;
  for (std::size_t i = 0; i < after_staging_.size(); ++i) {
    if (blocking_.accesses[i] != Access::staged) continue;
    Operand& operand = after_staging_[i];
    const std::int64_t line = 8 * line_bytes / operand.bits;
    std::int64_t size = operand.fields;
    for (std::size_t axis = loop().rank(); axis-- > 0;) {
      if (axis < blocking_.column_axis && operand.strides[axis] == 0) continue;
      operand.strides[axis] = size;
      size *= blocking_.block[axis];
      // An odd number of lines, so that the rows fall in different cache sets.
      if (axis <= blocking_.column_axis) size = round_up(size, line) | line;
    }
    operand.address = buffer_bytes_ * 8;
    buffer_bytes_ += size * operand.bits / 8;
  }
}

void BlockSchedule::add_class(Key& key) const {
  for (const Access access : blocking_.accesses) key.add(access);
  key.add(blocking_.read_ahead, blocking_.most_lanes);
}

std::string BlockSchedule::describe() const {
  return fmt::format("blocks of {} in rows of {} on {} thread{}, {}-bit vectors{}{};{}",
                     to_string(blocking_.block), blocking_.columns_of(blocking_.block),
                     blocking_.threads, blocking_.threads == 1 ? "" : "s", target().vector_bits,
                     blocking_.read_ahead.is_empty() || uses_table_ ? "" : ", reading ahead",
                     uses_table_          ? ", through a table"
                     : blocking_.is_large ? ", may stream"
                                          : "",
                     describe_accesses(loop().operands, blocking_.accesses));
}

std::string BlockSchedule::print(std::span<const ir::Program> programs,
                                 std::size_t scalar_words) const {
  LlvmText text;
  print_kernel(text, 0, programs[0], loop().operands, blocking_.accesses, blocking_.read_ahead,
               scalar_words, blocking_.most_lanes);
  return text.finish();
}

void BlockSchedule::launch(const kernel::Code& code, std::span<const std::uint64_t> words,
                           Stream /*stream*/) const {
  BlockFunction* function = static_cast<const MachineCode&>(code).function(0);
  if (!uses_table_) return run(function, words);
  const LookupTable table(loop(), function, words);
  run(table.function(), table.words());
}

void BlockSchedule::run(BlockFunction* function, std::span<const std::uint64_t> words) const {
  const bool is_one_plane = blocking_.block_count == 1 && blocking_.column_axis <= 1;
  if (is_one_plane && !blocking_.stages) {
    PrefetchQueue empty;
    function(words.data(), words.data() + loop().operands.size(), steps_.data(),
             rows_of(blocking_.block), blocking_.columns_of(blocking_.block), 0, &empty);
    return;
  }
  const std::uint64_t streaming =
      blocking_.is_large ? streaming_stores(loop(), words, blocking_.columns_of(blocking_.block))
                         : 0;
  const auto work = [&](std::int64_t begin, std::int64_t end) {
    Worker(*this, function, words, streaming).run(begin, end - begin);
  };
  if (blocking_.threads == 1) {
    work(0, blocking_.block_count);
  } else {
    run_in_parallel(blocking_.block_count, blocking_.threads, std::cref(work));
  }
}

}  // namespace fusewise::host
