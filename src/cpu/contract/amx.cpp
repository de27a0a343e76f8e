#include "cpu/contract/amx.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <bit>

#include "cpu/runtime/target.hpp"

namespace fusewise::host {
namespace {

constexpr int panel_columns = 32, panel_row_bytes = 2 * amx_row_bytes;

/// The operand of `ldtilecfg`, for eight whole registers.
struct alignas(64) TileConfiguration {
  std::uint8_t palette = 1;
  std::array<std::uint8_t, 15> reserved = {};
  std::array<std::uint16_t, 16> row_bytes = {64, 64, 64, 64, 64, 64, 64, 64};
  std::array<std::uint8_t, 16> rows = {16, 16, 16, 16, 16, 16, 16, 16};
};

/// GCC's tile intrinsics do not tell the optimiser that they touch memory.
void order_memory() { std::atomic_signal_fence(std::memory_order_seq_cst); }

template <class Sum>
[[gnu::target("avx512f")]] void add_totals(const Call& call, std::int64_t offset,
                                           const std::byte* sums, int rows) {
  using Vector [[gnu::vector_size(amx_row_bytes), gnu::may_alias]] = Sum;
  for (int row = 0; row < rows; ++row, offset += call.pitch, sums += panel_row_bytes) {
    for (int half = 0; half < 2; ++half) {
      pointer_to<Vector>(call.results + offset)[half] =
          reinterpret_cast<const Vector*>(sums)[half] +
          pointer_to<Vector>(call.totals + offset)[half];
    }
  }
}

// Registers 0 and 1 hold the upper sums, 2 and 3 the lower, 4 and 5 the left words, and 6 and 7
// the right ones. The intrinsics take these numbers only as literals.

template <bool is_tall>
[[gnu::target("amx-tile"), gnu::always_inline]] inline void start_sums(const Call& call,
                                                                       std::int64_t offset) {
  if (call.resumed == 0) {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    return;
  }
  const auto* sums = pointer_to<std::byte>(call.resumed + offset);
  _tile_loadd(0, sums, call.pitch);
  _tile_loadd(1, sums + amx_row_bytes, call.pitch);
  if constexpr (is_tall) {
    _tile_loadd(2, sums + amx_rows * call.pitch, call.pitch);
    _tile_loadd(3, sums + amx_rows * call.pitch + amx_row_bytes, call.pitch);
  }
}

template <bool is_tall>
[[gnu::target("amx-tile"), gnu::always_inline]] inline void store_sums(std::byte* sums,
                                                                       std::int64_t pitch) {
  _tile_stored(0, sums, pitch);
  _tile_stored(1, sums + amx_row_bytes, pitch);
  if constexpr (is_tall) {
    _tile_stored(2, sums + amx_rows * pitch, pitch);
    _tile_stored(3, sums + amx_rows * pitch + amx_row_bytes, pitch);
  }
  order_memory();
}

/// A panel is read once for each strip, so it is streamed, to leave the strip in L1.
template <bool is_int8, bool is_tall>
[[gnu::target("amx-tile,amx-int8,amx-bf16"), gnu::always_inline]] inline void add_step(
    const std::byte* left, std::int64_t left_pitch, const std::byte* right) {
  _tile_loadd(4, left, left_pitch);
  _tile_stream_loadd(6, right, panel_row_bytes);
  _tile_stream_loadd(7, right + amx_row_bytes, panel_row_bytes);
  if constexpr (is_int8) {
    _tile_dpbssd(0, 4, 6);
    _tile_dpbssd(1, 4, 7);
  } else {
    _tile_dpbf16ps(0, 4, 6);
    _tile_dpbf16ps(1, 4, 7);
  }
  if constexpr (!is_tall) return;
  _tile_loadd(5, left + amx_rows * left_pitch, left_pitch);
  if constexpr (is_int8) {
    _tile_dpbssd(2, 5, 6);
    _tile_dpbssd(3, 5, 7);
  } else {
    _tile_dpbf16ps(2, 5, 6);
    _tile_dpbf16ps(3, 5, 7);
  }
}

template <bool is_int8, bool is_tall>
[[gnu::target("amx-tile,amx-int8,amx-bf16")]] void multiply(const Call& call,
                                                            std::int64_t left_pitch) {
  static constexpr TileConfiguration configuration;
  constexpr int rows = is_tall ? 2 * amx_rows : amx_rows, prefetches_per_step = 6;
  const std::int64_t k_bytes = call.k * (is_int8 ? 1 : 2);
  const auto* const left = pointer_to<std::byte>(call.left);
  const std::uintptr_t* next = call.queue.next;
  order_memory();
  _tile_loadconfig(&configuration);
  for (std::int64_t panel = 0; panel * panel_columns < call.lines; ++panel) {
    const std::int64_t offset = panel * panel_row_bytes;
    const auto* const right = pointer_to<std::byte>(call.right + panel * call.panel_bytes);
    start_sums<is_tall>(call, offset);
    for (std::int64_t byte = 0; byte < k_bytes; byte += amx_row_bytes) {
      add_step<is_int8, is_tall>(left + byte, left_pitch, right + byte * panel_columns);
      for (int i = 0; i < prefetches_per_step && next < call.queue.end; ++i)
        __builtin_prefetch(pointer_to<void>(*next++), 0, 2);
    }
    if (call.totals == 0) {
      store_sums<is_tall>(pointer_to<std::byte>(call.results + offset), call.pitch);
    } else {
      alignas(amx_row_bytes) std::array<std::byte, std::size_t{rows} * panel_row_bytes> sums;
      store_sums<is_tall>(sums.data(), panel_row_bytes);
      add_totals<std::conditional_t<is_int8, std::uint32_t, float>>(call, offset, sums.data(),
                                                                    rows);
    }
  }
  _tile_release();
}

bool request_permission() {
  constexpr int request_component = 0x1023, tile_data = 18;  // ARCH_REQ_XCOMP_PERM, XTILEDATA
  return syscall(SYS_arch_prctl, request_component, tile_data) == 0;
}

/// Batch invariance rests on the order, so it is tried on two steps of scattered values.
bool sums_in_the_documented_order() {
  constexpr std::size_t step = amx_row_bytes / 2, k = 2 * step;
  std::vector<std::uint16_t> left(amx_rows * k), right(k * panel_columns);
  std::uint32_t state = 1;
  for (auto* matrix : {&left, &right}) {
    for (std::uint16_t& bits : *matrix) {
      state = state * 1664525 + 1013904223;
      bits = 0x3c00 | (state >> 16 & 0x83ff);
    }
  }
  std::vector<float> sums(std::size_t{amx_rows} * panel_columns);
  Call call;
  call.lines = panel_columns;
  call.k = k;
  call.left = reinterpret_cast<std::uintptr_t>(left.data());
  call.right = reinterpret_cast<std::uintptr_t>(right.data());
  call.results = reinterpret_cast<std::uintptr_t>(sums.data());
  call.pitch = panel_row_bytes;
  multiply<false, false>(call, 2 * k);

  const auto widen = [](std::uint32_t bits) { return std::bit_cast<float>(bits << 16); };
  for (std::size_t i = 0; i < sums.size(); ++i) {
    const std::size_t row = i / panel_columns, column = i % panel_columns;
    float expected = 0;
    for (std::size_t first = 0; first < k; first += step) {
      std::array<float, 2> chains = {};
      for (std::size_t j = first; j < first + step; ++j) {
        chains[j % 2] +=
            widen(left[row * k + j]) * widen(right[(j / 2 * panel_columns + column) * 2 + j % 2]);
      }
      expected += chains[0] + chains[1];
    }
    if (sums[i] != expected) return false;
  }
  return true;
}

}  // namespace

bool can_use_amx(DType dtype) {
  if (!target().has_amx || (dtype != int8 && dtype != bfloat16)) return false;
  static const bool is_permitted = request_permission();
  if (!is_permitted || dtype == int8) return is_permitted;
  static const bool has_the_order = sums_in_the_documented_order();
  return has_the_order;
}

void multiply_on_amx(const Call& call, DType dtype, std::int64_t rows, std::int64_t left_pitch) {
  if (dtype == int8) {
    (rows > amx_rows ? multiply<true, true> : multiply<true, false>)(call, left_pitch);
  } else {
    (rows > amx_rows ? multiply<false, true> : multiply<false, false>)(call, left_pitch);
  }
}

}  // namespace fusewise::host
#else
namespace fusewise::host {

bool can_use_amx(DType) { return false; }
void multiply_on_amx(const Call&, DType, std::int64_t, std::int64_t) {}

}  // namespace fusewise::host
#endif
