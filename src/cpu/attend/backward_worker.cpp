// The loops that run the compiled functions of attention's backward pass.

#include <atomic>
#include <cstring>

#include "core/arena.hpp"
#include "core/interrupts.hpp"
#include "cpu/attend/backward_buffers.hpp"
#include "cpu/attend/backward_schedule.hpp"
#include "cpu/attend/functions.hpp"
#include "cpu/attend/masking.hpp"
#include "cpu/attend/non_finite_values.hpp"
#include "cpu/attend/print_backward.hpp"
#include "cpu/contract/call.hpp"
#include "cpu/map/copy_box.hpp"
#include "cpu/runtime/runs.hpp"
#include "cpu/runtime/threads.hpp"

namespace fusewise::host {
namespace {

namespace functions = attention_functions;
using kernel::Part;

constexpr std::int64_t span_keys = BackwardBlocking::span_keys;

void clear(Rows rows, std::int64_t count) {
  std::memset(pointer_to<void>(rows.address), 0, count * rows.pitch);
}

/// The gradient of a task's keys or values. Each span has a matrix with a row for each feature.
class SpanSums {
 public:
  SpanSums(const MicroKernel& micro, int size)
      : rows_(round_up(size, micro.row_unit())), pitch_(span_keys * micro.word_bytes()) {}

  void start(Interval keys) {
    first_key_ = keys.first;
    bytes_.assign(ceil_divide(keys.size(), span_keys) * rows_ * pitch_ + line_bytes, {});
  }

  Rows of(Interval span) const {
    const Rows all{static_cast<std::uintptr_t>(
                       round_up(reinterpret_cast<std::intptr_t>(bytes_.data()), line_bytes)),
                   pitch_};
    return all.from((span.first - first_key_) / span_keys * rows_);
  }

 private:
  std::int64_t rows_;
  std::int64_t pitch_;
  std::int64_t first_key_ = 0;
  std::vector<std::byte> bytes_;
};

}  // namespace

/// Runs tasks on one thread.
class BackwardSchedule::Worker {
 public:
  Worker(const BackwardSchedule& schedule, const MachineCode& code,
         std::span<const std::uint64_t> words)
      : schedule_(schedule), head_(schedule.parts(), code, words, &arena_) {
    const auto find_scale = [&]<class Word>(Word) {
      const Word scale = kernels_.evaluate<Word>(Part::scale, head_);
      const kernel::SoftmaxScale softmax(scale);
      std::memcpy(&scale_bits_, &scale, sizeof scale);
      call_.factor = softmax.factor, call_.rate = softmax.rate;
    };
    word_bytes_ == 8 ? find_scale(0.0) : find_scale(0.0F);
    if (attention_.has_dropout())
      call_.dropout.threshold = kernels_.evaluate<std::uint32_t>(Part::threshold, head_);
  }

  void run(const BackwardBlocking::Task& task) {
    head_.move_to(task.key_head);
    sums_queries_ = task.sums_queries;
    for (Side& side : sides_) {
      side.is_summed = task.sums_keys && attention_.has_gradient(side.part);
      if (side.is_summed) side.sums.start(task.keys);
    }
    for (std::int64_t tile = task.tiles.first; tile < task.tiles.end; ++tile)
      run_tile(tile, task.keys);
    for (const Side& side : sides_) {
      if (side.is_summed) for_each_span(task.keys, [&](Interval span) { store(side, span); });
    }
  }

 private:
  /// The keys with the queries, or the values with the cotangents.
  struct Side {
    Part part;
    Part row_part;
    int size;
    const BackwardBuffers::Side& buffers;
    SpanSums sums;
    bool is_summed = false;
  };

  static void for_each_span(Interval keys, const auto& visit) {
    for (std::int64_t key = keys.first; key < keys.end; key += span_keys)
      visit(Interval{key, std::min(key + span_keys, keys.end)});
  }

  void run_tile(std::int64_t number, Interval keys) {
    const std::int64_t first = number % blocking_.tiles_of_head * blocking_.tile_rows;
    tile_ = {{first, std::min(first + blocking_.tile_rows, schedule_.parts().queries())},
             1,
             number / blocking_.tiles_of_head};
    masking_.start(tile_);
    keys.end = std::min(keys.end, masking_.end_of(tile_.size() - 1));
    if (sums_queries_) clear(buffers_.query_sums, round_up(tile_.size(), micro_.rows));
    bool is_packed = false;
    for_each_span(keys, [&](Interval span) {
      poll_interrupts();
      if (!masking_.enter(span)) return;
      if (!std::exchange(is_packed, true)) pack_tile();
      run_span(span);
    });
    if (sums_queries_)
      store(Part::query, {tile_.position(0), Along::queries, tile_.size(), attention_.head_size},
            buffers_.query_sums);
  }

  /// Only the gradient of the values needs no product with them.
  bool multiplies(const Side& side) const {
    return side.part == Part::key || sums_queries_ || sides_[0].is_summed;
  }

  /// Where the rows of a matrix are, until the next call.
  Rows read(Part part, const Plane& plane) const {
    const Rows rows = kernels_[part].find(head_, plane);
    if (part == Part::value || !attention_.may_mask()) return rows;
    return made_finite(rows, attention_.dtype, plane.rows, attention_.size_of(part),
                       buffers_.stage);
  }

  /// `rows` are `count` rows of `size` elements.
  void pack(std::size_t function, Rows rows, std::int64_t count, std::int64_t size,
            Rows packed) const {
    constexpr std::int64_t rows_ahead = 32;
    Call call{.addresses = &rows.address,
              .left = packed.address,
              .right = packed.address,
              .panel_bytes = packed.pitch,
              .queue = {}};
    if (function == functions::read_queries || function == functions::read_keys) {
      call.line_steps = &rows.pitch, call.lines = count, call.lines_ahead = rows_ahead;
      call.k_steps = &element_bytes_, call.k = size;
    } else {
      call.line_steps = &element_bytes_, call.lines = size;
      call.k_steps = &rows.pitch, call.k = count, call.k_ahead = rows_ahead;
    }
    head_.invoke(function, call);
  }

  void pack_tile() const {
    // Stale bits could be subnormals, which some processors take a hundred times as long over.
    const auto clear_rest = [&](Rows packed, std::int64_t rows) {
      clear(packed.from(rows), round_up(rows, micro_.row_unit()) - rows);
    };
    for (const Side& side : sides_) {
      const Rows rows = read(side.row_part, {tile_.position(0), Along::queries, tile_.size()});
      pack(functions::read_queries, rows, tile_.size(), side.size, side.buffers.rows);
      clear_rest(side.buffers.rows, tile_.size());
      if (!side.is_summed) continue;
      pack(functions::read_transposed, rows, tile_.size(), side.size, side.buffers.transposed_rows);
      clear_rest(side.buffers.transposed_rows, side.size);
    }
  }

  void pack_span(Interval span) const {
    for (const Side& side : sides_) {
      const Rows rows = read(side.part, {{{0, 0, span.first, 0}}, Along::keys, span.size()});
      if (multiplies(side))
        pack(functions::read_keys, rows, span.size(), side.size, side.buffers.columns);
      if (sums_queries_ && side.part == Part::key)
        pack(functions::read_values, rows, span.size(), side.size, buffers_.packed_keys);
    }
  }

  struct Extents {
    std::int64_t rows, columns, k;
  };

  /// `left` has at most a micro-kernel's rows.
  void multiply(std::uintptr_t left, Rows right, Extents extents, Rows results, bool adds) {
    product_.lines = extents.columns, product_.k = extents.k;
    product_.left = left, product_.right = right.address, product_.panel_bytes = right.pitch;
    product_.resumed = adds ? results.address : 0;
    product_.results = results.address, product_.pitch = results.pitch;
    head_.invoke(functions::first_tile + static_cast<unsigned>(extents.rows - 1) / row_unit_,
                 product_);
  }

  void run_span(Interval span) {
    pack_span(span);
    const auto strip_at = [&](std::int64_t row) {
      return Interval{row, std::min(row + micro_.rows, tile_.size())};
    };
    // The planes of rounded weights cannot be entered in the middle.
    Interval rows{0, round_up(tile_.size(), micro_.rows)};
    while (!blocking_.rounds() && !rows.is_empty() &&
           masking_.keys_of(strip_at(rows.first)).is_empty())
      rows.first += micro_.rows;
    while (!rows.is_empty() && masking_.keys_of(strip_at(rows.end - micro_.rows)).is_empty())
      rows.end -= micro_.rows;
    rows.end = std::min(rows.end, tile_.size());
    for (std::int64_t row = rows.first; row < rows.end; row += micro_.rows)
      run_strip(strip_at(row), span);
    for (const Side& side : sides_) {
      if (side.is_summed && !rows.is_empty()) add_rows(side, rows, span);
    }
  }

  void run_strip(Interval strip, Interval span) {
    const Interval keys = masking_.keys_of(strip);
    const std::int64_t count = std::max<std::int64_t>(keys.size(), 0);
    call_.keys = round_up(span.size(), std::max(micro_.columns, micro_.k_multiple()));
    const bool is_masked = count > 0 && masking_.evaluate(strip, keys, buffers_.allowed);
    const bool is_partial =
        is_masked || std::min(keys.end, masking_.end_of(strip.first)) < span.first + call_.keys;
    for (const Side& side : sides_) {
      if (count > 0 && multiplies(side))
        multiply(side.buffers.rows[strip.first], side.buffers.columns,
                 {strip.size(), count, side.size}, side.buffers.products, false);
    }
    for (std::int64_t row = 0; row < strip.size() && (is_partial || has_score_); ++row) {
      const std::int64_t own =
          std::clamp<std::int64_t>(masking_.end_of(strip.first + row) - span.first, 0, count);
      auto* const allowed = pointer_to<std::uint8_t>(buffers_.allowed[row]);
      if (!is_masked) std::memset(allowed, 1, own);
      std::memset(allowed + own, 0, call_.keys - own);
      if (!has_score_) continue;
      kernels_[Part::score].run(
          head_, {.first = tile_.position(strip.first + row, span.first), .columns = own},
          {buffers_.keys.products.from(row), buffers_.allowed.from(row),
           buffers_.slopes.from(row)});
    }
    if (attention_.has_dropout()) call_.dropout.move_to(kernels_, head_, tile_, strip, span.first);
    differentiate(strip, is_partial);
    if (!sums_queries_ || count == 0) return;
    store(Part::score,
          {tile_.position(strip.first, span.first), Along::queries, strip.size(), count},
          buffers_.slopes);
    multiply(call_.scores, buffers_.packed_keys, {strip.size(), attention_.head_size, count},
             buffers_.query_sums.from(strip.first), true);
  }

  void differentiate(Interval strip, bool is_partial) {
    for (std::size_t i = 0; i < call_.statistics.size(); ++i)
      call_.statistics[i] =
          kernels_[kernel::statistic_parts[i]].find(head_, {tile_.position(strip.first)});
    const auto place_in = [&](const BackwardBuffers::Side& side) {
      return blocking_.rounds() ? side.rounded_factors[strip.first]
                                : side.factors.address + strip.first * micro_.vector_bytes();
    };
    call_.gradients = place_in(buffers_.keys);
    call_.weights = place_in(buffers_.values);
    call_.rows = strip.size();
    head_.invoke(is_partial ? functions::differentiate_partly : functions::differentiate, call_);
  }

  /// Adds the terms of some of the tile's rows to a span's sums.
  void add_rows(const Side& side, Interval rows, Interval span) {
    const BackwardBuffers::Side& buffers = side.buffers;
    if (blocking_.rounds())
      pack(functions::read_values, buffers.rounded_factors, rows.end,
           round_up(span.size(), micro_.columns), buffers.factors);
    const Rows factors = buffers.factors.from(0, rows.first * micro_.vector_bytes()),
               sums = side.sums.of(span);
    for (std::int64_t feature = 0; feature < side.size; feature += micro_.rows) {
      multiply(buffers.transposed_rows[feature] + rows.first * word_bytes_, factors,
               {std::min<std::int64_t>(micro_.rows, side.size - feature), span.size(), rows.size()},
               sums.from(feature), true);
    }
  }

  void store(Part part, const Plane& plane, Rows sums) {
    if (!attention_.has_gradient(part)) return;
    kernels_.gradient(part).run(head_, plane,
                                {sums, {reinterpret_cast<std::uintptr_t>(&scale_bits_)}});
  }

  void store(const Side& side, Interval span) {
    const int bits = 8 * word_bytes_;
    copy_box({.bits = bits, .strides = {1, span_keys}}, side.sums.of(span).address,
             {.bits = bits, .strides = {buffers_.stage.pitch / word_bytes_, 1}},
             buffers_.stage.address, {span.size(), side.size});
    store(side.part, {{{0, 0, span.first, 0}}, Along::keys, span.size(), side.size},
          buffers_.stage);
  }

  const BackwardSchedule& schedule_;
  const kernel::Attention& attention_ = schedule_.attention_;
  const BackwardBlocking& blocking_ = schedule_.blocking_;
  const PartKernels& kernels_ = schedule_.kernels_;
  const MicroKernel& micro_ = blocking_.micro;
  std::int64_t element_bytes_ = bit_width(attention_.dtype) / 8;
  int word_bytes_ = micro_.word_bytes();
  unsigned row_unit_ = micro_.row_unit();
  bool has_score_ = attention_.has(Part::score);

  Arena<2048> arena_;
  HeadContext head_;
  Masking masking_{schedule_.parts(), kernels_, head_, &arena_};
  BackwardBuffers buffers_{attention_, blocking_};
  std::array<Side, 2> sides_{Side{Part::key,
                                  Part::query,
                                  attention_.head_size,
                                  buffers_.keys,
                                  {micro_, attention_.head_size}},
                             Side{Part::value,
                                  Part::cotangent,
                                  attention_.value_size,
                                  buffers_.values,
                                  {micro_, attention_.value_size}}};
  BackwardCall call_{buffers_.keys.products.address, buffers_.slopes.address,
                     buffers_.values.products.address, buffers_.allowed.address};
  Call product_;
  std::uint64_t scale_bits_ = 0;

  bool sums_queries_ = false;
  TileRows tile_ = {};
};

void BackwardSchedule::launch(const kernel::Code& code, std::span<const std::uint64_t> words,
                              Stream /*stream*/) const {
  std::atomic<std::int64_t> next = 0;
  const auto work = [&](std::int64_t /*begin*/, std::int64_t /*end*/) {
    Worker worker(*this, static_cast<const MachineCode&>(code), words);
    for (std::int64_t task = next++; task < blocking_.task_count(); task = next++)
      worker.run(blocking_.task(task));
  };
  blocking_.threads == 1 ? work(0, 1)
                         : run_in_parallel(blocking_.threads, blocking_.threads, std::cref(work));
}

}  // namespace fusewise::host
