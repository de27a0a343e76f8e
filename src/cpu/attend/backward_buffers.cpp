#include "cpu/attend/backward_buffers.hpp"

#include "cpu/runtime/thread_buffer.hpp"

namespace fusewise::host {

BackwardBuffers::BackwardBuffers(const kernel::Attention& attention,
                                 const BackwardBlocking& blocking) {
  constexpr std::int64_t span = BackwardBlocking::span_keys;
  const MicroKernel& micro = blocking.micro;
  const auto sums_pitch = [&](std::int64_t size) {
    return round_up(size, micro.columns) * micro.word_bytes();
  };
  const auto lay_out = [&](std::uintptr_t next) {
    const auto reserve = [&](std::int64_t rows, std::int64_t pitch) {
      return Rows{std::exchange(next, next + round_up(rows * pitch, line_bytes)), pitch};
    };
    const auto reserve_side = [&](std::int64_t size) {
      return Side{reserve(blocking.tile_rows, micro.left_pitch()),
                  reserve(round_up(size, micro.rows), micro.left_pitch()),
                  reserve(span / micro.columns, blocking.panel_bytes(size)),
                  reserve(micro.rows, micro.left_pitch()),
                  reserve(span / micro.columns, blocking.weights_panel_bytes()),
                  reserve(blocking.rounds() ? blocking.tile_rows : 0, 2 * span)};
    };
    keys = reserve_side(attention.head_size);
    values = reserve_side(attention.value_size);
    packed_keys =
        reserve(ceil_divide(attention.head_size, micro.columns), blocking.panel_bytes(span));
    query_sums = reserve(blocking.tile_rows, sums_pitch(attention.head_size));
    slopes = reserve(micro.rows, micro.left_pitch());
    allowed = reserve(micro.rows, span);
    stage = reserve(std::max(span, blocking.tile_rows),
                    sums_pitch(std::max(attention.head_size, attention.value_size)));
    return static_cast<std::int64_t>(next);
  };
  lay_out(ThreadBuffer::of_task(lay_out(0)));
}

}  // namespace fusewise::host
