#include "cpu/blocks.hpp"

#include <algorithm>
#include <atomic>

#include "core/arena.hpp"
#include "cpu/print_kernel.hpp"
#include "cpu/target.hpp"
#include "cpu/threads.hpp"
#include "cpu/transpose.hpp"

namespace fusewise::host {
namespace {

using plan::Operand;
using plan::Role;

static long knob(const char* name, long value) {
  const char* v = getenv(name);
  return v ? atol(v) : value;
}
/// Below this, streaming stores would push out of the cache what the next kernel wants.
constexpr std::int64_t min_streaming_bytes = 24 << 20;
constexpr std::int64_t min_streaming_run_bytes = 256;
/// Work, counted as bytes moved, that pays for waking a thread.
const std::int64_t work_per_thread = knob("FW_WORK", 192 << 10);
constexpr std::int64_t positions_per_block = 1 << 16;
/// The runs that a transposing block reads and writes.
const std::int64_t read_run_bytes = knob("FW_READ", 512);
const std::int64_t write_run_bytes = knob("FW_WRITE", 1024);
const std::int64_t max_staged_bytes = knob("FW_STAGED", 256 << 10);

/// One line more than a row needs, so that the rows fall in different cache sets.
std::int64_t staged_pitch(const Operand& operand, std::int64_t columns) {
  return round_up(columns * operand.bits / 8, line_bytes) | line_bytes;
}

bool starts_rows_on_bytes(const Operand& operand) {
  return operand.address % 8 == 0 &&
         std::all_of(operand.strides.begin(), operand.strides.end() - 1,
                     [](std::int64_t stride) { return stride % 2 == 0; });
}

/// Streaming stores are not ordered with the release that ends a task.
void finish_streaming() {
#ifdef __x86_64__
  __builtin_ia32_sfence();
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

}  // namespace

BlockSchedule::BlockSchedule(plan::Loop planned) : Schedule(std::move(planned)) {
  const bool transposes = choose_row_axis();
  const std::vector<Operand>& operands = loop().operands;
  accesses_.reserve(operands.size());
  for (const Operand& operand : operands) accesses_.push_back(choose_access(operand));
  stages_ = std::ranges::find(accesses_, Access::staged) != accesses_.end();
  choose_threads();
  choose_blocks(transposes);
  choose_order(transposes);

  steps_.resize(2 * operands.size());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Operand& operand = operands[i];
    const std::int64_t row_stride = row_axis_ ? operand.strides[*row_axis_] : 0;
    steps_[i] = accesses_[i] == Access::staged ? staged_pitch(operand, block_columns_)
                                               : row_stride * operand.kernel_address_step();
    steps_[operands.size() + i] = operand.strides.back() * operand.kernel_address_step();
  }
}

/// Returns whether it is the axis of a transposed operand.
bool BlockSchedule::choose_row_axis() {
  if (loop().rank() == 1) return false;
  row_axis_ = loop().inner() - 1;
  std::int64_t most_bytes = 0;
  for (const Operand& operand : loop().operands) {
    const std::optional<std::size_t> axis = crossing_axis(loop(), operand, 4 * line_bytes);
    if (!axis || loop().bytes_of(operand) <= most_bytes) continue;
    most_bytes = loop().bytes_of(operand);
    row_axis_ = axis;
  }
  return most_bytes > 0;
}

Access BlockSchedule::choose_access(const Operand& operand) const {
  const std::int64_t stride = operand.strides.back();
  if (operand.role == Role::index) return Access::strided;
  if (stride == 0) return Access::broadcast;
  if (operand.bits == 4) {
    return stride == 1 && starts_rows_on_bytes(operand) ? Access::contiguous : Access::strided;
  }
  if (stride == operand.fields) return Access::contiguous;
  if (stride == -1) return Access::reversed;
  if (operand.role == Role::store) return Access::strided;
  const std::int64_t square_side = 128 / operand.bits;
  if (row_axis_ && std::abs(operand.strides[*row_axis_]) == 1 &&
      std::min(rows(), columns()) >= square_side) {
    return Access::staged;
  }
  if (target().has_masks && stride >= 2 && stride <= 4) {
    return std::array{Access::every_second, Access::every_third, Access::every_fourth}[stride - 2];
  }
  return Access::strided;
}

void BlockSchedule::choose_threads() {
  const std::int64_t bytes = loop().bytes();
  outgrows_cache_ = bytes >= min_streaming_bytes;
  const auto slow = std::ranges::count_if(accesses_, [](Access a) { return a >= Access::strided; });
  const std::int64_t work =
      bytes + std::min(loop().size(), max_size >> 12) * (loop().cost + 8 * slow);
  threads_ = static_cast<int>(std::clamp<std::int64_t>(work / work_per_thread, 1, thread_count()));
}

void BlockSchedule::choose_blocks(bool transposes) {
  block_rows_ = rows();
  block_columns_ = columns();
  // Equal blocks, and whole lines where there are several.
  const auto cut = [](std::int64_t extent, std::int64_t most, std::int64_t multiple) {
    if (extent <= most) return extent;
    return round_up(ceil_divide(extent, ceil_divide(extent, most)), multiple);
  };
  if (transposes) {
    std::int64_t staged_bits = 0, narrowest = 64;
    for (const Operand& operand : loop().operands) {
      if (!crossing_axis(loop(), operand, 4 * line_bytes)) continue;
      staged_bits += operand.bits;
      narrowest = std::min<std::int64_t>(narrowest, operand.bits);
    }
    const Operand& leader = loop().leader();
    const std::int64_t area = max_staged_bytes * 8 / staged_bits;
    block_columns_ =
        cut(columns(),
            std::max<std::int64_t>(write_run_bytes * 8 / (leader.bits * leader.fields), 64), 64);
    block_rows_ = cut(rows(),
                      std::clamp<std::int64_t>(read_run_bytes * 8 / narrowest, 16,
                                               std::max<std::int64_t>(area / block_columns_, 16)),
                      16);
  } else if (threads_ > 1) {
    const std::int64_t most =
        std::min(positions_per_block, ceil_divide(loop().size(), 8 * threads_));
    block_columns_ = cut(columns(), most, 64);
    block_rows_ = cut(rows(), std::max<std::int64_t>(most / block_columns_, 1), 1);
  }
}

std::int64_t BlockSchedule::extent_in_block(std::size_t axis) const {
  return axis == loop().inner() ? block_columns_ : axis == row_axis_ ? block_rows_ : 1;
}

void BlockSchedule::choose_order(bool transposes) {
  for (std::size_t axis = 0; axis < loop().rank(); ++axis) {
    if (extent_in_block(axis) >= loop().extents[axis]) continue;
    order_.push_back(static_cast<std::int64_t>(axis));
    block_count_ *= ceil_divide(loop().extents[axis], extent_in_block(axis));
  }
  if (!transposes) return;
  // The next block should share lines and pages with this one, whichever operand's they are.
  std::ranges::stable_sort(order_, std::greater(), [&](std::size_t axis) {
    std::int64_t nearest = max_size;
    for (const Operand& operand : loop().operands) {
      if (operand.strides[axis] == 0 || 8 * loop().bytes_of(operand) < loop().size()) continue;
      nearest =
          std::min(nearest, std::abs(operand.strides[axis]) * operand.bits * extent_in_block(axis));
    }
    return nearest;
  });
}

void BlockSchedule::add_class(plan::Key& key) const {
  for (const Access access : accesses_) key.add(access);
}

std::string BlockSchedule::describe() const {
  constexpr std::array<std::string_view, 8> names{"contiguous",   "broadcast",   "reversed",
                                                  "every second", "every third", "every fourth",
                                                  "strided",      "transposed"};
  std::string text = fmt::format("blocks of {} x {} on {} thread{}, {}-bit vectors{};", block_rows_,
                                 block_columns_, threads_, threads_ == 1 ? "" : "s",
                                 target().vector_bits, outgrows_cache_ ? ", streaming stores" : "");
  for (std::size_t i = 0; i < accesses_.size(); ++i) {
    text += (i == 0 ? " " : ", ") +
            plan::describe(loop().operands[i], names[static_cast<std::size_t>(accesses_[i])]);
  }
  return text;
}

std::string BlockSchedule::print(const ir::Program& program, std::size_t scalar_words) const {
  return print_kernel(program, loop().operands, accesses_, scalar_words);
}

std::uint64_t BlockSchedule::streaming_stores(std::span<const std::uint64_t> words) const {
  const std::vector<Operand>& operands = loop().operands;
  std::uint64_t streaming = 0;
  for (std::size_t i = 0; i < std::min<std::size_t>(operands.size(), 64); ++i) {
    const Operand& operand = operands[i];
    // An update in place has just brought its line into the cache.
    const bool is_in_place =
        std::count(words.begin(), words.begin() + std::ssize(operands), words[i]) > 1;
    const std::int64_t run_bytes = block_columns_ * operand.fields * operand.bits / 8;
    if (operand.role == Role::store && !is_in_place && run_bytes >= min_streaming_run_bytes) {
      streaming |= 1ULL << i;
    }
  }
  return streaming;
}

void BlockSchedule::launch(const plan::Code& code, std::span<const std::uint64_t> words,
                           Stream /*stream*/) const {
  BlockFunction* function = static_cast<const MachineCode&>(code).function();
  if (block_count_ == 1 && !stages_ && !outgrows_cache_) {
    function(words.data(), words.data() + accesses_.size(), steps_.data(), rows(), columns(), 0);
    return;
  }
  const std::uint64_t streaming = outgrows_cache_ ? streaming_stores(words) : 0;
  const auto work = [&](std::int64_t begin, std::int64_t end) {
    run_blocks(function, words, streaming, begin, end);
    if (streaming != 0) finish_streaming();
  };
  const auto threads = static_cast<int>(std::min<std::int64_t>(threads_, block_count_));
  if (threads == 1) {
    work(0, block_count_);
  } else {
    run_in_parallel(block_count_, threads, std::cref(work));
  }
}

void BlockSchedule::run_blocks(BlockFunction* function, std::span<const std::uint64_t> words,
                               std::uint64_t streaming, std::int64_t begin,
                               std::int64_t end) const {
  const std::vector<Operand>& operands = loop().operands;
  const Shape& extents = loop().extents;
  Arena<1024> arena;
  std::pmr::vector<std::uint64_t> addresses(words.begin(), words.begin() + std::ssize(operands),
                                            &arena);
  std::pmr::vector<std::uint64_t> staged(operands.size(), &arena);

  Dims position = Dims::filled(loop().rank(), 0);
  const auto move = [&](std::size_t axis, std::int64_t distance) {
    position[axis] += distance;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      addresses[i] += distance * operands[i].strides[axis] * operands[i].kernel_address_step();
    }
  };
  std::int64_t rest = begin;
  for (std::size_t i = order_.size(); i-- > 0;) {
    const std::int64_t blocks = ceil_divide(extents[order_[i]], extent_in_block(order_[i]));
    move(order_[i], rest % blocks * extent_in_block(order_[i]));
    rest /= blocks;
  }

  for (std::int64_t block = begin; block < end; ++block) {
    const std::int64_t block_rows =
        row_axis_ ? std::min(block_rows_, rows() - position[*row_axis_]) : 1;
    const std::int64_t block_columns = std::min(block_columns_, columns() - position.back());
    if (stages_) {
      std::ranges::copy(addresses, staged.begin());
      stage(staged, block_rows, block_columns);
    }
    function((stages_ ? staged : addresses).data(), words.data() + operands.size(), steps_.data(),
             block_rows, block_columns, streaming);

    for (std::size_t i = order_.size(); i-- > 0;) {
      const std::size_t axis = order_[i];
      const bool wraps = position[axis] + extent_in_block(axis) >= extents[axis];
      move(axis, wraps ? -position[axis] : extent_in_block(axis));
      if (!wraps) break;
    }
  }
}

/// Transposes the staged operands of one block into this thread's buffer, and points at it instead.
void BlockSchedule::stage(std::span<std::uint64_t> addresses, std::int64_t block_rows,
                          std::int64_t block_columns) const {
  struct alignas(line_bytes) Line {
    std::array<std::byte, line_bytes> bytes;
  };
  thread_local std::vector<Line> buffer;
  std::int64_t total = 0;
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    if (accesses_[i] == Access::staged) total += block_rows * steps_[i];
  }
  if (std::ssize(buffer) < total / line_bytes) buffer.resize(total / line_bytes);

  auto* room = reinterpret_cast<std::byte*>(buffer.data());
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    if (accesses_[i] != Access::staged) continue;
    const int bytes = loop().operands[i].bits / 8;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    Runs<const std::byte> from{reinterpret_cast<const std::byte*>(addresses[i]),
                               steps_[addresses.size() + i]};
    Runs<std::byte> to{room, steps_[i]};
    if (loop().operands[i].strides[row_axis_.value()] < 0) {
      from.first -= (block_rows - 1) * bytes;
      to = {room + (block_rows - 1) * steps_[i], -steps_[i]};
    }
    transpose(bytes, from, to, block_columns, block_rows);
    addresses[i] = reinterpret_cast<std::uintptr_t>(room);
    room += block_rows * steps_[i];
  }
}

}  // namespace fusewise::host
