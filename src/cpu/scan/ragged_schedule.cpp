// A ragged reduction takes a batch of rows as far as the longest, in tiles that stay in L1.

#include "cpu/reduce/batching.hpp"
#include "cpu/runtime/thread_buffer.hpp"
#include "cpu/runtime/threads.hpp"
#include "cpu/scan/pass_schedule.hpp"
#include "cpu/scan/schedules.hpp"

namespace fusewise::host {
namespace {

/// The elements of an indexed slice all have one length. Other neighbours wait for each other.
constexpr std::int64_t width_in_slices = 1024, width_otherwise = 64;
constexpr std::int64_t tile_bytes = 16 << 10;

class RaggedSchedule final : public PassSchedule {
 public:
  RaggedSchedule(kernel::Loop planned, const kernel::Nest& nest)
      : PassSchedule(std::move(planned), nest), length_slot_(nest.first_row_value) {
    const bool runs_along_slices =
        std::ranges::any_of(loop().operands, [](const kernel::Operand& operand) {
          return operand.indexed_bytes != 0 && operand.strides.back() == operand.indexed_bytes;
        });
    const std::int64_t width =
        std::min(runs_along_slices ? width_in_slices : width_otherwise, loop().extents.back());
    set_batches(width, round_up(width, max_lanes));
    tile_ = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(
        std::max<std::int64_t>(tile_bytes / pitch() / bytes_of(nest.accumulators()), 1)));
    const std::optional<std::size_t> lengths = nest.regions[0].length_operand;
    shares_length_ = lengths && loop().operands[*lengths].strides.back() == 0;
    threads_ = static_cast<int>(std::min<std::int64_t>(choose_threads(loop(), 0), batch_count()));
  }

  std::string describe() const override {
    return fmt::format("ragged rows, batches of {} on {} thread{};{}", width(), threads_,
                       threads_ == 1 ? "" : "s", describe_accesses());
  }

  void launch(const kernel::Code& code, std::span<const std::uint64_t> words,
              Stream /*stream*/) const override {
    const std::int64_t size =
        pitch() * (tile_ + std::bit_width(static_cast<std::uint64_t>(loop().row_length())));
    const auto work = [&](std::int64_t begin, std::int64_t end) {
      Worker worker(*this, code, words);
      const Values totals{ThreadBuffer::of_task(size * slot_bytes()), size};
      for (std::int64_t batch = begin; batch < end; ++batch) {
        poll_interrupts();
        worker.move_to(batch);
        const std::int64_t length = std::min(longest_row(worker, totals), loop().row_length());
        length > 0 ? reduce(worker, 0, length, totals) : worker.clear(totals);
        worker.run(kernel::last_row_program(1, false), 0, 1, totals);
      }
    };
    threads_ == 1 ? work(0, batch_count())
                  : run_in_parallel(batch_count(), threads_, std::cref(work));
  }

 private:
  std::int64_t longest_row(Worker& worker, Values slots) const {
    shares_length_ ? worker.run_first_row(kernel::row_program(0), slots)
                   : worker.run(kernel::row_program(0), 0, 1, slots);
    const std::uintptr_t address = worker.address_of(length_slot_, slots);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): kernels take addresses as words.
    const std::span lengths(reinterpret_cast<const std::uint32_t*>(address),
                            shares_length_ ? 1 : worker.width());
    return std::ranges::max(lengths);
  }

  /// It also uses the buffer after `totals`.
  void reduce(Worker& worker, std::int64_t first, std::int64_t count, Values totals) const {
    if (count <= tile_) return reduce_tile(worker, first, count, totals);
    const std::int64_t half = power_at_least(count) / 2;
    reduce(worker, first, half, totals);
    reduce(worker, first + half, count - half, totals + pitch());
    worker.combine(totals, totals + pitch(), totals);
  }

  void reduce_tile(Worker& worker, std::int64_t first, std::int64_t count, Values totals) const {
    worker.run(kernel::element_program(0), first, count, totals);
    for (; count > 1; count -= count / 2) {
      worker.sweep(Sweep::up, totals, totals, count / 2);
      if (count % 2 != 0) worker.copy(totals + (count - 1) * pitch(), totals + count / 2 * pitch());
    }
  }

  std::size_t length_slot_;
  /// Whether the rows of a batch all have one length.
  bool shares_length_ = false;
  /// A power of two.
  std::int64_t tile_ = 1;
  int threads_;
};

}  // namespace

std::unique_ptr<kernel::Schedule> schedule_ragged(kernel::Loop loop, const kernel::Nest& nest) {
  if (!loop.is_across()) turn_rows(loop);
  return std::make_unique<RaggedSchedule>(std::move(loop), nest);
}

}  // namespace fusewise::host
