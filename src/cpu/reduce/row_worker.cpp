// Runs the kernels that a `RowSchedule` has printed.

#include <cstring>

#include "core/arena.hpp"
#include "core/interrupts.hpp"
#include "cpu/reduce/partials.hpp"
#include "cpu/reduce/row_schedule.hpp"
#include "cpu/runtime/streaming.hpp"
#include "cpu/runtime/thread_buffer.hpp"
#include "cpu/runtime/threads.hpp"

namespace fusewise::host {

using kernel::Operand;

/// Takes batches, or parts of one, through their passes on one thread.
class RowSchedule::Worker {
 public:
  Worker(const RowSchedule& schedule, const MachineCode& code, std::span<const std::uint64_t> words,
         std::uintptr_t batch_buffer)
      : schedule_(schedule),
        loop_(schedule.loop()),
        batching_(schedule.batching_),
        nest_(schedule.nest_),
        sums_(schedule.sums_),
        code_(code),
        words_(words),
        batch_buffer_(batch_buffer) {
    if (batching_.is_large)
      streaming_ = streaming_stores(loop_, words, batching_.columns()) & ~sums_.operand_bits();
  }

  ~Worker() {
    if (streaming_ != 0) finish_streaming();
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  void use_partials_at(std::uintptr_t address) { partials_ = address; }

  /// Zeroes the lanes past the last row, which could hold subnormals and so be slow.
  void clear_padding() const {
    for (std::size_t slot = 0; slot < nest_.first_row_value; ++slot) {
      std::memset(reinterpret_cast<void*>(batch_buffer_ + schedule_.slot_offsets_[slot]), 0,
                  schedule_.min_rows_ * nest_.slots[slot].bits / 8);
    }
  }

  void run(std::int64_t batch) {
    poll_interrupts();
    move_to(batch);
    sums_.run() > 1 ? run_summed(batch) : run_passes(batch);
  }

 private:
  /// Takes whole runs of rows in batches, and stores their sums.
  void run_summed(std::int64_t batch) {
    const std::uintptr_t buffer = partials_ + schedule_.partials_bytes_;
    const std::int64_t rows = width_;
    targets_ = starts_;
    sums_.point_at(buffer, starts_);
    for (std::int64_t done = 0; done < rows; done += width_) {
      width_ = std::min(batching_.width, rows - done);
      run_passes(batch);
      advance(starts_, sums_.operands(), batching_.batch_axis, width_);
    }
    sums_.store(code_, schedule_.first_sum(), buffer, rows, targets_);
  }

  void run_passes(std::int64_t batch) {
    bool falls_back = false;
    for (pass_ = 0;; ++pass_) {
      if (!falls_back && nest_.fallback && pass_ == nest_.fallback->deciding_pass && decide()) {
        falls_back = true;
        pass_ = nest_.usual_count();
      }
      if (pass_ == (falls_back ? nest_.regions.size() : nest_.usual_count())) break;
      run_row_program(kernel::row_program(pass_));
      reducer_ = reducer_of_pass();
      if (batching_.part != 0) {
        run_pass_in_parallel(batch);
      } else if (reducer_.slots.empty()) {
        run_elements(0, batching_.length);
      } else {
        take_totals(reduce(0, batching_.length));
      }
    }
    run_row_program(kernel::last_row_program(nest_.regions.size(), falls_back));
  }

  Reducer reducer_of_pass() const {
    return {nest_.accumulators_of(pass_), code_.function(kernel::combining_program(pass_)),
            code_.function(number_of(by_many, nest_, pass_)),
            code_.function(number_of(by_parts, nest_, pass_))};
  }

  /// Whether any row of the batch needs the fallback.
  bool decide() {
    run_row_program(kernel::deciding_program(nest_.regions.size()));
    const std::uintptr_t bools = batch_buffer_ + schedule_.slot_offsets_[nest_.fallback->slot];
    return std::memchr(reinterpret_cast<const void*>(bools), 1, rows()) != nullptr;
  }

  void move_to(std::int64_t batch) {
    std::copy_n(words_.begin(), starts_.size(), starts_.begin());
    for (std::size_t axis = batching_.batch_axis + 1; axis-- > 0;) {
      if (axis == loop_.reduced) continue;
      const auto take = [&](std::int64_t size) {
        const std::int64_t count = ceil_divide(loop_.extents[axis], size);
        const std::int64_t position = batch % count * size;
        batch /= count;
        for (std::size_t i = 0; i < starts_.size(); ++i) {
          const Operand& operand = loop_.operands[i];
          const bool is_summed = operand.summed_rows > 1 && axis == batching_.batch_axis;
          starts_[i] += (is_summed ? position / sums_.run() : position) * operand.strides[axis] *
                        operand.kernel_address_step();
        }
        return std::min(size, loop_.extents[axis] - position);
      };
      if (axis == batching_.batch_axis) {
        width_ = take(batching_.stride);
      } else if (axis == plane_axis(loop_)) {
        planes_ = take(batching_.planes);
      } else {
        take(1);
      }
    }
  }

  /// Points the kernels at the batch's elements from `first` on.
  void point_at(std::int64_t first) {
    for (std::size_t i = 0; i < starts_.size(); ++i) {
      const Operand& operand = sums_.operands()[i];
      const std::int64_t strides = operand.repeat > 1 ? first / operand.repeat : first;
      addresses_[i] =
          starts_[i] + strides * operand.strides[loop_.row_axis()] * operand.kernel_address_step();
    }
    point_at_slots(0, nest_.first_kept);
    point_at_slots(nest_.first_kept, nest_.slots.size(),
                   first * (batching_.is_across ? batching_.pitch : 1));
  }

  void point_at_slots(std::size_t begin, std::size_t end, std::int64_t skipped = 0) {
    for (std::size_t slot = begin; slot < end; ++slot) {
      addresses_[starts_.size() + slot] =
          batch_buffer_ + schedule_.slot_offsets_[slot] + skipped * (nest_.slots[slot].bits / 8);
    }
  }

  const std::uint64_t* scalars() const { return words_.data() + starts_.size(); }

  void run_row_program(std::size_t number) {
    BlockFunction* function = code_.function(number);
    if (function == nullptr) return;
    point_at(0);
    const bool is_one_run = schedule_.min_rows_ != 0;
    function(addresses_.data(), scalars(), schedule_.by_row_.steps.data(), is_one_run ? 1 : planes_,
             is_one_run ? std::max(rows(), schedule_.min_rows_) : width_, 0, &queue_);
  }

  std::int64_t rows() const { return planes_ * width_; }

  void move_planes(std::int64_t count) {
    for (std::size_t i = 0; i < addresses_.size(); ++i) addresses_[i] += count * plane_steps_[i];
  }

  /// Runs a kernel on `count` elements of each row.
  void run_planes(BlockFunction* function, std::int64_t count) {
    for (std::int64_t plane = 0; plane < planes_; ++plane) {
      if (plane > 0) move_planes(1);
      function(addresses_.data(), scalars(), element_steps_.data(),
               batching_.is_across ? count : width_, batching_.is_across ? width_ : count,
               streaming_, &queue_);
    }
  }

  /// Makes the kernels store the pass's values in `partials`, from `position` on.
  void point_accumulators_at(const Partials& partials, std::int64_t position) {
    for (std::size_t i = 0; i < reducer_.slots.size(); ++i) {
      const std::size_t operand = starts_.size() + nest_.regions[pass_].first_accumulator + i;
      addresses_[operand] = partials.address_of(i, position);
      element_steps_[operand] = partials.row_bytes(i);
      if (!batching_.is_across) plane_steps_[operand] = width_ * element_steps_[operand];
    }
  }

  /// The kernel sees an operand that repeats as a broadcast, so a call ends where its value
  /// changes.
  void run_elements(std::int64_t first, std::int64_t count, const Partials* partials = nullptr) {
    const std::int64_t period = schedule_.period_;
    const std::int64_t longest_run = batching_.is_across ? 1 << 10 : 1 << 20;
    for (std::int64_t done = 0; done < count;) {
      if (done > 0) poll_interrupts();
      const std::int64_t run =
          std::min(count - done, period == 0 ? longest_run : period - (first + done) % period);
      point_at(first + done);
      if (partials != nullptr) point_accumulators_at(*partials, done);
      run_planes(code_.function(kernel::element_program(pass_)), run);
      done += run;
    }
  }

  Partials partials_at(const Level& level) const {
    return {batching_, reducer_, level.capacity, partials_ + level.offset};
  }

  /// Fills the lowest level from `count` elements. Returns false if no reducing kernel can take
  /// them.
  bool run_reducing_kernel(std::int64_t first, std::int64_t count, Partials& partials) {
    BlockFunction* function = code_.function(number_of(reducing_kernel, nest_, pass_));
    if (function == nullptr || count > Unrolling::max_radix * batching_.tile) return false;
    const Unrolling& unrolling = schedule_.unrolling_;
    const auto stays_within = [&] {
      return unrolling.stays_within(reducer_.slots, words_, addresses_, element_steps_,
                                    batching_.is_across ? count : width_,
                                    batching_.is_across ? width_ : count);
    };
    point_at(first);
    if (!stays_within()) return false;
    if (planes_ > 1) {
      move_planes(planes_ - 1);
      if (!stays_within()) return false;
      point_at(first);
    }
    partials.prepare(rows(), unrolling.count_partials(reducer_.slots, count));
    point_accumulators_at(partials, 0);
    run_planes(function, count);
    return true;
  }

  /// Runs the pass on `count` elements from `first`, where a subtree starts, and returns the
  /// totals.
  Partials reduce(std::int64_t first, std::int64_t count) {
    if (Partials partials = partials_at(schedule_.levels_[0]);
        run_reducing_kernel(first, count, partials)) {
      partials.combine();
      return partials;
    }
    const auto level = std::ranges::lower_bound(schedule_.levels_, count, {}, &Level::span);
    Partials partials = partials_at(*level);
    if (level == schedule_.levels_.begin()) {
      partials.prepare(rows(), count);
      run_elements(first, count, &partials);
    } else {
      poll_interrupts();
      const std::int64_t span = level[-1].span;
      partials.prepare(rows(), ceil_divide(count, span));
      for (std::int64_t done = 0; done < count; done += span) {
        partials.put(done / span, reduce(first + done, std::min(span, count - done)));
      }
    }
    partials.combine();
    return partials;
  }

  void run_pass_in_parallel(std::int64_t batch) {
    const std::int64_t part = batching_.part, parts = ceil_divide(batching_.length, part);
    Partials shared(batching_, reducer_, max_parts, batch_buffer_ + schedule_.batch_bytes_);
    shared.prepare(rows(), parts);
    const auto work = [&](std::int64_t begin, std::int64_t end) {
      Worker helper(schedule_, code_, words_, batch_buffer_);
      helper.use_partials_at(ThreadBuffer::of_task(schedule_.partials_bytes_));
      helper.move_to(batch);
      helper.pass_ = pass_;
      helper.reducer_ = reducer_;
      for (std::int64_t i = begin; i < end; ++i) {
        const std::int64_t count = std::min(part, batching_.length - i * part);
        if (reducer_.slots.empty()) {
          helper.run_elements(i * part, count);
        } else {
          shared.put(i, helper.reduce(i * part, count));
        }
      }
    };
    run_in_parallel(parts, batching_.threads, std::cref(work));
    if (reducer_.slots.empty()) return;
    shared.combine();
    take_totals(shared);
  }

  void take_totals(const Partials& partials) {
    const std::size_t first = nest_.regions[pass_].first_accumulator;
    for (std::size_t i = 0; i < reducer_.slots.size(); ++i) {
      const std::int64_t offset = schedule_.slot_offsets_[first + i];
      // NOLINTBEGIN(performance-no-int-to-ptr): kernels take addresses as words.
      std::memcpy(reinterpret_cast<void*>(batch_buffer_ + offset),
                  reinterpret_cast<const void*>(partials.plane(i)),
                  rows() * reducer_.slots[i].bits / 8);
      // NOLINTEND(performance-no-int-to-ptr)
    }
  }

  const RowSchedule& schedule_;
  const kernel::Loop& loop_;
  const Batching& batching_;
  const kernel::Nest& nest_;
  const SummedStores& sums_;
  const MachineCode& code_;
  std::span<const std::uint64_t> words_;
  std::uintptr_t batch_buffer_;
  std::uintptr_t partials_ = 0;
  std::uint64_t streaming_ = 0;
  Arena<2048> arena_;
  /// Each operand's address at the start of the batch.
  std::pmr::vector<std::uint64_t> starts_{loop_.operands.size(), &arena_};
  /// The same, while the summed stores point at their buffer.
  std::pmr::vector<std::uint64_t> targets_{&arena_};
  std::pmr::vector<std::uint64_t> addresses_{starts_.size() + nest_.slots.size(), &arena_};
  std::pmr::vector<std::int64_t> element_steps_{schedule_.by_element_.steps.begin(),
                                                schedule_.by_element_.steps.end(), &arena_};
  std::pmr::vector<std::int64_t> plane_steps_{schedule_.plane_steps_.begin(),
                                              schedule_.plane_steps_.end(), &arena_};
  /// Those of `Batching`, cut to fit the loop.
  std::int64_t width_ = 0, planes_ = 1;
  std::size_t pass_ = 0;
  Reducer reducer_{};
  PrefetchQueue queue_;
};

void RowSchedule::launch(const kernel::Code& code, std::span<const std::uint64_t> words,
                         Stream /*stream*/) const {
  const auto& machine_code = static_cast<const MachineCode&>(code);
  if (batching_.part != 0) {
    const std::int64_t shared =
        Partials::size_for(batching_, max_parts) * bytes_of(nest_.accumulators());
    Worker leader(*this, machine_code, words, ThreadBuffer::of_launch(batch_bytes_ + shared));
    for (std::int64_t batch = 0; batch < batching_.batch_count; ++batch) leader.run(batch);
    return;
  }
  const auto work = [&](std::int64_t begin, std::int64_t end) {
    const std::uintptr_t buffer =
        ThreadBuffer::of_task(batch_bytes_ + partials_bytes_ + sums_.buffer_bytes());
    Worker worker(*this, machine_code, words, buffer);
    worker.clear_padding();
    worker.use_partials_at(buffer + batch_bytes_);
    for (std::int64_t batch = begin; batch < end; ++batch) worker.run(batch);
  };
  if (batching_.threads == 1) {
    work(0, batching_.batch_count);
  } else {
    run_in_parallel(batching_.batch_count, batching_.threads, std::cref(work));
  }
}

}  // namespace fusewise::host
