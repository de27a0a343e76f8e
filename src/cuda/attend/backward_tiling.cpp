#include "cuda/attend/backward_tiling.hpp"

#include <numeric>

#include "cuda/attend/common_source.hpp"

namespace fusewise::gpu {
namespace {

using kernel::AttentionLoop;
using kernel::Part;
using Pass = BackwardTiling::Pass;

constexpr int warp_rows = 16, warpgroup_rows = 64;

class Fitter {
 public:
  Fitter(AttentionLoop parts, const Chip& chip, BackwardTiling& tiling)
      : parts_(parts), chip_(chip), tiling_(tiling) {}

  void list_passes() const {
    constexpr int max_sum_registers = 128;
    const bool of_keys = attention_.has_gradient(Part::key),
               of_values = attention_.has_gradient(Part::value);
    if (const Pass both{true, of_keys, of_values};
        of_keys && of_values && sum_registers(both) > max_sum_registers) {
      tiling_.passes = {{true, true, false}, {true, false, true}};
    } else if (of_keys || of_values) {
      tiling_.passes = {both};
    }
    if (attention_.sums_queries()) tiling_.passes.push_back({false, true, false});
  }

  void fit_wgmma() const {
    constexpr int max_stages = 4, barrier_bytes = 1024;
    constexpr int row_groups = 2;
    tiling_.tile_rows = row_groups * warpgroup_rows;
    tiling_.threads = 128 * (1 + row_groups);
    const int tile_bytes = tiling_.tile_rows * row_bytes();
    for (Pass& pass : tiling_.passes) {
      const auto stage_bytes = [&] { return pass.block_columns * column_bytes(pass); };
      const auto room = [&] {
        return chip_.shared_bytes - barrier_bytes - pass.row_stages * tile_bytes;
      };
      pass.block_columns = choose_block_columns(pass, room());
      pass.is_light = sum_registers(pass) <= 64;
      if (room() - tile_bytes >= 3 * stage_bytes()) pass.row_stages = 2;
      pass.stages = std::min(room() / stage_bytes(), max_stages);
      pass.blocks = std::min<std::int64_t>(count_tiles(pass), chip_.multiprocessors);
      tiling_.shared_bytes =
          std::max(tiling_.shared_bytes,
                   static_cast<int>(
                       round_up(chip_.shared_bytes - room() + pass.stages * stage_bytes(), 1024)));
    }
  }

  void fit_multistage() const {
    const bool uses_mma = tiling_.multiplier == Multiplier::tensor_cores;
    const int least_columns = is_half(attention_.dtype) ? 16 : 8;
    int rows = 4 * warp_rows, stages = 2;
    int columns = (uses_mma ? 64 : 32) / word_registers();
    if (std::ranges::any_of(tiling_.passes,
                            [&](const Pass& pass) { return sum_registers(pass) > 64; }))
      columns /= 2;
    const auto bytes = [&] { return (rows + stages * columns) * row_bytes(); };
    while (bytes() > chip_.shared_bytes) {
      if (stages > 1) {
        stages = 1;
      } else {
        (columns > least_columns ? columns : rows) /= 2;
      }
    }
    tiling_.tile_rows = rows;
    tiling_.threads = warp_threads * static_cast<int>(ceil_divide(rows, warp_rows));
    tiling_.shared_bytes = bytes();
    for (Pass& pass : tiling_.passes) {
      pass.block_columns = columns;
      pass.stages = stages;
      pass.blocks = count_tiles(pass);
    }
  }

 private:
  /// A wider block reads the rows from shared memory less often for each product.
  int choose_block_columns(const Pass& pass, int room) const {
    // A column takes a register for its score and its product, and a quarter for each packed
    // result.
    const bool is_heavy = has_heavy_score();
    const int registers = (is_heavy ? 200 : 224) - sum_registers(pass);
    const int most =
        std::min({pass.has_head_sums && pass.has_value_sums ? registers * 2 / 3 : registers * 4 / 5,
                  is_heavy ? 64 : 128, room / 2 / column_bytes(pass)});

    // In columns, what a block costs beside its own.
    constexpr int overhead = 24;
    const std::int64_t columns = pass.owns_keys ? parts_.queries() : parts_.keys();
    const auto cost = [&](int width) { return ceil_divide(columns, width) * (width + overhead); };
    int best = 32;
    for (const int width : {48, 64, 80, 96, 128}) {
      if (width <= most && cost(width) < cost(best)) best = width;
    }
    return best;
  }

  /// Whether it needs many registers, and would not stay in the instruction cache for a wide block.
  bool has_heavy_score() const {
    const auto loads_for_each_score = [&](const kernel::Operand& operand) {
      return operand.role == kernel::Role::load &&
             (operand.strides[parts_.query_axis()] != 0 || operand.strides[parts_.key_axis()] != 0);
    };
    return has_costly_score(attention_) || attention_.has_gradient(Part::score) ||
           std::ranges::any_of(parts_.operands_of(Part::score), loads_for_each_score);
  }

  /// With its statistics and its word.
  int column_bytes(const Pass& pass) const {
    return row_bytes() + (pass.owns_keys ? 12 : 0) + (attention_.has_dropout() ? 4 : 0);
  }

  int word_registers() const { return bit_width(attention_.compute_dtype()) / 32; }

  int sum_registers(const Pass& pass) const {
    return ((pass.has_head_sums ? tiling_.padded_head : 0) +
            (pass.has_value_sums ? tiling_.padded_values : 0)) /
           2 * word_registers();
  }

  /// Of both matrices, as `SharedMatrix` lays them out.
  int row_bytes() const {
    const int bytes = bit_width(attention_.dtype) / 8;
    return static_cast<int>(round_up(tiling_.padded_head * bytes, 128) +
                            round_up(tiling_.padded_values * bytes, 128));
  }

  std::int64_t count_tiles(const Pass& pass) const {
    return parts_.batches() * parts_.key_heads() *
           (pass.owns_keys ? ceil_divide(parts_.keys(), tiling_.tile_rows)
                           : parts_.group() * ceil_divide(parts_.queries(), tiling_.tile_rows));
  }

  AttentionLoop parts_;
  const kernel::Attention& attention_ = parts_.attention;
  const Chip& chip_;
  BackwardTiling& tiling_;
};

}  // namespace

BackwardTiling::BackwardTiling(AttentionLoop parts, const Chip& chip, Multiplier chosen)
    : multiplier(chosen),
      uses_wgmma(chip.architecture == hopper && chosen == Multiplier::tensor_cores),
      padded_head(static_cast<int>(round_up(parts.attention.head_size, 16))),
      padded_values(static_cast<int>(round_up(parts.attention.value_size, 16))) {
  const Fitter fitter(parts, chip, *this);
  fitter.list_passes();
  uses_wgmma ? fitter.fit_wgmma() : fitter.fit_multistage();
}

int BackwardTiling::box_rows() const {
  int rows = warpgroup_rows;
  for (const Pass& pass : passes) rows = std::gcd(rows, pass.block_columns);
  return rows;
}

}  // namespace fusewise::gpu
