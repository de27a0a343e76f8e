#include "cuda/attend/attention_tiling.hpp"

#include <bit>

#include "cuda/codegen/access.hpp"

namespace fusewise::gpu {
namespace {

using kernel::AttentionLoop;
using kernel::Operand;
using kernel::Part;

constexpr int warp_rows = 16, warpgroup_rows = 64, max_stages = 4;

int element_bytes(AttentionLoop parts) { return bit_width(parts.attention.dtype) / 8; }

/// As `SharedMatrix` lays it out.
int matrix_bytes(AttentionLoop parts, int rows, int columns) {
  return rows * static_cast<int>(round_up(columns * element_bytes(parts), 128));
}

/// Heads that share their keys share a tile, if one head's queries would leave much of it empty.
int choose_packed_heads(AttentionLoop parts, int group_rows) {
  constexpr int enough_groups = 16;
  if (parts.queries() >= enough_groups * group_rows) return 1;
  const auto groups = [&](int packed) {
    return parts.group() / packed * ceil_divide(parts.queries(), group_rows / packed);
  };
  int best = 1;
  for (int packed = 2; packed <= group_rows; ++packed) {
    if (parts.group() % packed == 0 && groups(packed) < groups(best)) best = packed;
  }
  return best;
}

RowRoute choose_route(AttentionLoop parts, Part part, const AttentionTiling& tiling) {
  const kernel::Attention::Source& source = parts.attention.source(part);
  const std::span<const Operand> operands = parts.operands_of(part);
  if (source.is_plain) {
    const bool repeats_heads = part == Part::query && tiling.packed_heads > 1 &&
                               operands[0].strides[parts.group_axis()] == 0;
    return tiling.uses_wgmma && !repeats_heads ? RowRoute::tma : RowRoute::copied;
  }
  const int lanes = vector_bytes / element_bytes(parts);
  const auto keeps_rows_whole = [&](const Operand& operand) {
    return operand.strides.back() == 0 ||
           (operand.indexed_bytes != 0 &&
            choose_access(parts.loop, operand, parts.feature_axis(), lanes) == Access::vector);
  };
  return source.is_gather && std::ranges::all_of(operands, keeps_rows_whole) &&
                 std::ranges::any_of(operands, &Operand::indexed_bytes)
             ? RowRoute::gathered
             : RowRoute::computed;
}

void choose_routes(AttentionLoop parts, AttentionTiling& tiling) {
  for (const Part part : {Part::query, Part::key, Part::value})
    tiling.routes[static_cast<std::size_t>(part)] = choose_route(parts, part, tiling);
}

/// Splitting pays where whole tiles would leave much of the chip idle, as a few queries do.
void share_out(AttentionLoop parts, std::int64_t resident_blocks, AttentionTiling& tiling) {
  constexpr std::int64_t max_workspace_bytes = 256 << 20;
  tiling.query_tiles = ceil_divide(parts.queries(), tiling.row_groups * tiling.group_queries());
  tiling.lines = parts.batches() * parts.key_heads() * parts.group() / tiling.packed_heads;
  const std::int64_t whole = tiling.lines * tiling.query_tiles, chunks = parts.chunks();
  const std::int64_t rows = tiling.lines * tiling.packed_heads * parts.queries();

  // In chunks. Storing a tile's sums takes a share of one, and the second launch about half.
  const double chunk_length = static_cast<double>(parts.keys()) / parts.attention.chunk_keys();
  const double storing = 0.25 * static_cast<double>(rows) / static_cast<double>(whole) / 128;
  double unsplit = static_cast<double>(ceil_divide(whole, resident_blocks)) * chunk_length;
  const double split =
      static_cast<double>(ceil_divide(whole * chunks, resident_blocks)) * (1 + storing) + 0.25;
  // The longest of uneven lengths would keep a few blocks busy after the others end.
  if (parts.attention.has(Part::length)) unsplit += std::max(chunk_length / 2 - 1, 0.0);
  const std::int64_t workspace = chunks * rows * tiling.partial_row_bytes();
  tiling.is_split = chunks > 1 && 1.05 * split < unsplit && workspace <= max_workspace_bytes;
  tiling.tiles = tiling.is_split ? whole * chunks : whole;
  if (tiling.is_split) tiling.workspace_bytes = workspace;
}

AttentionRegisters share_registers(const AttentionTiling& tiling) {
  if (tiling.loader_warpgroups == 2) return {128, 40, 216, 128};
  if (tiling.loader_warpgroups == 1 && tiling.row_groups == 1) return {168, 40, 232, 168};
  if (tiling.loader_warpgroups == 1) return {128, 32, 208, 64};
  if (tiling.row_groups == 3) return {128, 32, 160, 0};
  return tiling.row_groups == 2 ? AttentionRegisters{168, 40, 232, 0} : AttentionRegisters{};
}

void fit_wgmma(AttentionLoop parts, const Chip& chip, AttentionTiling& tiling) {
  const kernel::Attention& attention = parts.attention;
  tiling.packed_heads = choose_packed_heads(parts, warpgroup_rows);
  choose_routes(parts, tiling);
  const bool has_loaders = std::ranges::count(tiling.routes, RowRoute::tma) < 3;
  const std::int64_t line_groups = ceil_divide(parts.queries(), tiling.group_queries());
  const std::int64_t groups =
      line_groups * parts.batches() * parts.key_heads() * parts.group() / tiling.packed_heads;
  tiling.row_groups = line_groups > 1 && groups * parts.chunks() > chip.multiprocessors ? 2 : 1;
  // Small heads leave the tensor cores waiting for two consumers' softmax. A third has too few
  // registers for a score function or dropout.
  if (tiling.row_groups == 2 && !has_loaders && tiling.padded_values <= 64 &&
      !attention.has(Part::score) && !attention.has_dropout() &&
      groups > 3 * std::int64_t{chip.multiprocessors} &&
      5 * round_up(line_groups, 3) < 6 * round_up(line_groups, 2)) {
    tiling.row_groups = 3;
  }
  if (has_loaders) tiling.loader_warpgroups = 3 - tiling.row_groups;
  // An instruction must fit in the registers of the launch, and four warpgroups leave only 128.
  if (has_loaders && tiling.padded_values > 192) tiling.row_groups = tiling.loader_warpgroups = 1;
  tiling.threads = 128 * (1 + tiling.row_groups + tiling.loader_warpgroups);
  tiling.registers = share_registers(tiling);
  share_out(parts, chip.multiprocessors, tiling);

  constexpr int barrier_bytes = 1024;
  const int stage_bytes = matrix_bytes(parts, attention.block_keys(), tiling.padded_head) +
                          matrix_bytes(parts, attention.block_keys(), tiling.padded_values);
  int fixed_bytes =
      barrier_bytes + tiling.row_groups * matrix_bytes(parts, warpgroup_rows, tiling.padded_head);
  // A lone consumer is bound by memory, which takes a third stage to keep busy.
  const bool streams = tiling.row_groups == 1 && parts.keys() > 4 * attention.block_keys();
  tiling.has_shared_totals =
      !tiling.is_split &&
      fixed_bytes + (streams ? 3 : 2) * stage_bytes + tiling.totals_bytes() <= chip.shared_bytes;
  if (tiling.has_shared_totals) fixed_bytes += tiling.totals_bytes();
  tiling.stages = std::min((chip.shared_bytes - fixed_bytes) / stage_bytes, max_stages);
  tiling.shared_bytes = fixed_bytes + tiling.stages * stage_bytes;

  tiling.blocks = std::min<std::int64_t>(tiling.tiles, chip.multiprocessors);
  // Turning round at each wave evens out a few waves of causal tiles, but not of unknown ones.
  const bool is_unknown = attention.has(Part::mask) || attention.has(Part::length);
  tiling.claims_tiles = (is_unknown || attention.is_causal) && !tiling.is_split &&
                        tiling.tiles > (is_unknown ? 2 : 4) * tiling.blocks;
}

/// Returns whether shared memory holds it.
bool try_multistage(AttentionLoop parts, const Chip& chip, int row_warps, AttentionTiling& tiling) {
  const kernel::Attention& attention = parts.attention;
  const bool uses_mma = tiling.multiplier == Multiplier::tensor_cores;
  tiling.group_rows = row_warps * warp_rows;
  tiling.packed_heads = choose_packed_heads(parts, tiling.group_rows);
  const int unit = is_half(attention.dtype) ? 16 : 8, least_warps = uses_mma ? 4 : 8;
  const auto units = static_cast<unsigned>(ceil_divide(attention.value_size, unit));
  tiling.column_parts =
      std::clamp(least_warps / row_warps, 1, static_cast<int>(std::bit_floor(units)));
  tiling.padded_values =
      static_cast<int>(round_up(attention.value_size, unit * tiling.column_parts));
  tiling.threads = warp_threads * tiling.warps();

  const bool exchanges = !uses_mma && tiling.column_parts > 1;
  tiling.exchange_bytes =
      exchanges ? tiling.group_rows * attention.block_keys() * tiling.sum_bytes : 0;
  const int keys = matrix_bytes(parts, attention.block_keys(), tiling.padded_head);
  const int values = matrix_bytes(parts, attention.block_keys(), tiling.padded_values);
  tiling.shared_bytes = matrix_bytes(parts, tiling.group_rows, tiling.padded_head) +
                        (tiling.stages > 1 ? keys + values : std::max(keys, values)) +
                        tiling.exchange_bytes;
  return tiling.shared_bytes <= chip.shared_bytes;
}

void fit_multistage(AttentionLoop parts, const Chip& chip, AttentionTiling& tiling) {
  const std::int64_t rows = parts.queries() * parts.group();
  int row_warps = tiling.multiplier == Multiplier::tensor_cores ? 8 : 4;
  const auto fills_chip = [&] {
    return parts.batches() * parts.key_heads() * ceil_divide(rows, row_warps * warp_rows) *
               parts.chunks() >=
           chip.multiprocessors;
  };
  while (row_warps > 1 && (rows <= row_warps * warp_rows / 2 || !fills_chip())) row_warps /= 2;
  while (!try_multistage(parts, chip, row_warps, tiling)) {
    if (row_warps == 1) tiling.stages = 1;
    row_warps = std::max(row_warps / 2, 1);
  }
  choose_routes(parts, tiling);

  constexpr int max_resident_threads = 512;
  const auto count_resident = [&] {
    return std::int64_t{chip.multiprocessors} * std::clamp(chip.shared_bytes / tiling.shared_bytes,
                                                           1,
                                                           max_resident_threads / tiling.threads);
  };
  share_out(parts, count_resident(), tiling);
  tiling.has_shared_totals =
      !tiling.is_split && tiling.shared_bytes + tiling.totals_bytes() <= chip.shared_bytes;
  if (tiling.has_shared_totals) tiling.shared_bytes += tiling.totals_bytes();
  const bool has_workspace_totals = !tiling.is_split && !tiling.has_shared_totals;
  tiling.blocks = has_workspace_totals ? std::min(tiling.tiles, count_resident()) : tiling.tiles;
}

}  // namespace

AttentionTiling::AttentionTiling(AttentionLoop parts, const Chip& chip, Multiplier chosen)
    : multiplier(chosen),
      uses_wgmma(chip.architecture == hopper && chosen == Multiplier::tensor_cores),
      sum_bytes(bit_width(parts.attention.compute_dtype()) / 8) {
  const int unit = is_half(parts.attention.dtype) ? 16 : vector_bytes / element_bytes(parts);
  padded_head = static_cast<int>(round_up(parts.attention.head_size, unit));
  padded_values = static_cast<int>(round_up(parts.attention.value_size, unit));
  (uses_wgmma ? fit_wgmma : fit_multistage)(parts, chip, *this);
  if (is_split || (has_shared_totals && !claims_tiles)) return;
  workspace_bytes = counter_bytes + (has_shared_totals ? 0 : blocks * totals_bytes());
}

}  // namespace fusewise::gpu
