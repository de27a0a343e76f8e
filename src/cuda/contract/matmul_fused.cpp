// Fits a product and its epilogue to matmul.cuh.

#include <algorithm>

#include "core/dtype_traits.hpp"
#include "cuda/codegen/skeleton.hpp"
#include "cuda/contract/matmul.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Operand;
using kernel::ProductLoop;
using kernel::Role;
using kernel::Side;

constexpr std::string_view source =
#include "cluster.cuh.inc"
#include "hopper.cuh.inc"
// In this order.
#include "epilogue.cuh.inc"
#include "matmul.cuh.inc"
    ;

/// A subtile's buffer holds 1,024 accumulators and two barriers.
constexpr int subtile_accumulators = 1024, subtile_bytes = 4 * subtile_accumulators + 128;
constexpr int pipeline_barrier_bytes = 1024;
/// About half the side of the square that the tiles in flight cover.
constexpr int band_rows = 2048;
/// A B of this size stays in L2 without bands, and whole rows suit the memory better.
constexpr std::int64_t max_cached_b_bytes = 8 << 20;
/// What an epilogue thread's registers hold beside addresses and the program's own values.
constexpr int spare_words = 76;

std::string_view ptx_name(DType dtype) {
  switch (dtype) {
    case float16:
      return "f16";
    case bfloat16:
      return "bf16";
    case float8_e4m3fn:
      return "e4m3";
    case float8_e5m2:
      return "e5m2";
    default:
      return "s8";
  }
}

/// The registers that a round takes: the accumulators, the results, and two rounds' loads.
int words_in_round(ProductLoop parts, int lanes, int steps) {
  int words = lanes * steps;
  for (const Operand& operand : parts.epilogue()) {
    const Access access = choose_access(parts.loop, operand, parts.column_axis(), lanes);
    const int elements = access == Access::broadcast ? 1 : lanes;
    const int bits = std::max(operand.bits, is_vector(access) ? 0 : 32);
    int copies = operand.strides[parts.row_axis()] == 0 ? 2 : 2 * steps;
    if (operand.role != Role::load) copies = 1;
    words += copies * static_cast<int>(ceil_divide(elements * bits, 32));
  }
  return words;
}

/// The widest vectors that divide the rows, and in which the bulk of the epilogue can move.
int choose_lanes(ProductLoop parts) {
  const kernel::Loop& loop = parts.loop;
  const auto suits = [&](int lanes) {
    return parts.columns() % lanes == 0 && words_in_round(parts, lanes, 1) <= spare_words &&
           std::ranges::all_of(parts.epilogue(), [&](const Operand& operand) {
             if (operand.role == Role::index || operand.strides[parts.row_axis()] == 0) return true;
             const Access access = choose_access(loop, operand, parts.column_axis(), lanes);
             return access == Access::broadcast || access == Access::strided ||
                    (is_vector(access) && lanes <= widest_lanes(operand));
           });
  };
  int lanes = std::min(8, max_positions_per_thread(loop));
  while (lanes > 1 && !suits(lanes)) lanes /= 2;
  return lanes;
}

int choose_steps(ProductLoop parts, int lanes) {
  constexpr int max_positions = 32, max_cost = 1024;
  int steps = max_positions / std::max(lanes, 2);
  while (steps > 1 && (words_in_round(parts, lanes, steps) > spare_words ||
                       steps * lanes * parts.loop.cost > max_cost)) {
    steps /= 2;
  }
  return steps;
}

bool is_aligned_index(ProductLoop parts, const Operand& operand, int lanes) {
  return operand.role == Role::index && operand.address % lanes == 0 &&
         operand.strides[parts.column_axis()] == 1 &&
         std::all_of(operand.strides.begin(), operand.strides.begin() + parts.column_axis(),
                     [&](std::int64_t stride) { return stride % lanes == 0; });
}

/// A block loads `share` rows or columns of the operand.
CUtensorMap make_tensor_map(ProductLoop parts, Side side, std::uint64_t address, int share) {
  const Operand& operand = parts.operand(side);
  const kernel::Matrix matrix = parts.matrix_of(side);
  const auto count = [](std::int64_t value) { return static_cast<cuuint64_t>(value); };
  const cuuint64_t bytes = count(operand.bits / 8);
  const cuuint64_t batch_stride = count(operand.strides[parts.batch_axis()]);

  std::array extents{count(parts.k()), count(parts.loop.extents[parts.axis_of(side)]),
                     batch_stride == 0 ? 1 : count(parts.batches())};
  if (!matrix.is_row_major) std::swap(extents[0], extents[1]);
  const cuuint64_t pitch = count(matrix.pitch) * bytes;
  const std::array strides{pitch, batch_stride == 0 ? pitch * extents[1] : batch_stride * bytes};
  const std::array<cuuint32_t, 3> box{
      static_cast<cuuint32_t>(tile_k_bytes / bytes),
      static_cast<cuuint32_t>(matrix.is_row_major ? share : box_lines), 1};
  constexpr std::array<cuuint32_t, 3> steps{1, 1, 1};

  CUtensorMap map;
  check(driver().cuTensorMapEncodeTiled(
            &map, bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, 3,
            reinterpret_cast<void*>(address), extents.data(), strides.data(), box.data(),
            steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe an operand of matmul");
  return map;
}

class FusedMatmul final : public Skeleton {
 public:
  FusedMatmul(kernel::Loop planned, const kernel::Product& product, const Chip& chip,
              const Path& path)
      : Skeleton(std::move(planned), "matmul", source),
        dtypes_(product.format.dtypes),
        tiling_(*path.tiling),
        reason_(path.reason) {
    const ProductLoop parts{loop()};
    const int lanes = choose_lanes(parts);
    const int stage_bytes = (tiling_.rows + tiling_.columns) * tile_k_bytes;
    const int subtile_buffers = tiling_.epilogue_warpgroups == 0
                                    ? 4 * tiling_.mma_warpgroups
                                    : tiling_.rows * tiling_.columns / subtile_accumulators;
    const int other_bytes =
        static_cast<int>(round_up(subtile_buffers * subtile_bytes, 1024)) + pipeline_barrier_bytes;
    const int stages = (chip.shared_bytes - other_bytes) / stage_bytes;
    shared_bytes_ = stages * stage_bytes + other_bytes;
    define("tile_rows", tiling_.rows);
    define("tile_columns", tiling_.columns);
    define("mma_warpgroups", tiling_.mma_warpgroups);
    define("epilogue_warpgroups", tiling_.epilogue_warpgroups);
    define("cluster_blocks", tiling_.cluster_blocks);
    define("stages", stages);
    define("a_is_k_major", parts.matrix_of(Side::left).is_row_major);
    define("b_is_k_major", parts.matrix_of(Side::right).is_row_major);
    define("lanes", lanes);
    define("steps", choose_steps(parts, lanes));
    for (const Operand& operand : parts.epilogue()) {
      add_operand({.access = choose_access(loop(), operand, parts.column_axis(), lanes),
                   .is_step_invariant =
                       operand.role != Role::store && operand.strides[parts.row_axis()] == 0,
                   .is_aligned_index = is_aligned_index(parts, operand, lanes)});
    }
    add_arguments(parts, chip);
  }

  void add_class(Key& key) const override {
    Skeleton::add_class(key);
    key.add(dtypes_.front(), dtypes_.back());
  }

  std::string describe() const override {
    return fmt::format("fused {}; {}", Skeleton::describe(), reason_);
  }

  void launch(const kernel::Code& code, std::span<const std::uint64_t> words,
              Stream stream) const override {
    const ProductLoop parts{loop()};
    for_each_outer_batch(parts, words, [&](std::span<const std::uint64_t> moved) {
      const auto map = [&](Side side, int share) {
        return make_tensor_map(parts, side, moved[parts.position_of(side)], share);
      };
      const std::array maps{map(Side::left, tiling_.rows),
                            map(Side::right, tiling_.columns / tiling_.cluster_blocks)};
      launch_with(code, moved, stream, {tiling_.threads(), shared_bytes_, maps});
    });
  }

 private:
  /// Tiles are those of whole clusters here.
  void add_arguments(ProductLoop parts, const Chip& chip) {
    const std::int64_t tiles = tiling_.tiles(parts), cluster = tiling_.cluster_blocks;
    Arguments& arguments = define_launch(std::min(tiles, chip.multiprocessors / cluster) * cluster,
                                         std::max(parts.rows(), parts.columns()));
    arguments.add("rows", parts.rows());
    arguments.add("columns", parts.columns());
    arguments.add("k_tiles", k_tiles(parts));
    arguments.add("tiles", tiles);

    constexpr auto divisor = Arguments::Type::divisor;
    const std::int64_t rows = tiling_.row_tiles(parts), columns = tiling_.column_tiles(parts);
    const bool is_cached = parts.columns() * k_tiles(parts) * tile_k_bytes <= max_cached_b_bytes;
    const std::int64_t height =
        is_cached ? 1 : std::min(band_rows / (tiling_.rows * cluster), rows);
    arguments.add("whole_bands", rows / height);
    arguments.add("batch_tiles", rows * columns, divisor);
    arguments.add("band_tiles", height * columns, divisor);
    // Of a whole band, and of what is left below those.
    arguments.add_array("band_heights", 2, Dims{height, std::max<std::int64_t>(rows % height, 1)},
                        divisor);

    // 0 for an operand that all batches share.
    const auto batch_step = [&](Side side) {
      return parts.operand(side).strides[parts.batch_axis()] != 0 ? 1 : 0;
    };
    arguments.add("a_batch_step", batch_step(Side::left));
    arguments.add("b_batch_step", batch_step(Side::right));
    const auto axis = [](std::size_t number) { return static_cast<std::int64_t>(number); };
    arguments.add_strides(parts.epilogue(), Axes{axis(parts.batch_axis()), axis(parts.row_axis()),
                                                 axis(parts.column_axis())});
  }

  /// The instruction names each of its registers, which C++ cannot write for any count.
  void print_definitions(CudaText& text) const override {
    const ProductLoop parts{loop()};
    const DType dtype = dtypes_.front();
    const int count = tiling_.columns / 2, bytes = traits(dtype).bits / 8;
    std::string registers, operands;
    for (int i = 0; i < count; ++i) {
      const std::string_view comma = i == 0 ? "" : ", ";
      registers += fmt::format("{}%{}", comma, i);
      operands += fmt::format(R"({}"+{}"(accumulators[{}]))", comma, dtype == int8 ? 'r' : 'f', i);
    }
    std::string signs_and_transposes = dtype == int8 ? "" : ", 1, 1";
    for (const Side side : kernel::sides) {
      if (bytes == 2) signs_and_transposes += parts.matrix_of(side).is_row_major ? ", 0" : ", 1";
    }
    text.add(
        R"(using Accumulator = {};
constexpr int element_bytes = {}, shared_bytes = {};
constexpr bool promotes = {};

FW_INLINE void wgmma(Accumulator* accumulators, u64 a, u64 b, bool accumulates) {{
  asm volatile(
      "{{ .reg .pred scale_d; setp.ne.b32 scale_d, %{}, 0;"
      "wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{} {{{}}}, %{}, %{}, scale_d{}; }}"
      : {}
      : "l"(a), "l"(b), "r"(u32(accumulates)));
}}
)",
        dtype == int8 ? "i32" : "float", bytes, shared_bytes_, needs_promotion(dtype), count + 2,
        tiling_.columns, 32 / bytes, dtype == int8 ? "s32" : "f32", ptx_name(dtype),
        ptx_name(dtypes_.back()), registers, count, count + 1, signs_and_transposes, operands);
  }

  kernel::BySide<DType> dtypes_;
  Tiling tiling_;
  std::string_view reason_;
  int shared_bytes_ = 0;
};

}  // namespace

std::unique_ptr<kernel::Schedule> schedule_fused(kernel::Loop loop, const kernel::Product& product,
                                                 const Chip& chip, const Path& path) {
  return std::make_unique<FusedMatmul>(std::move(loop), product, chip, path);
}

}  // namespace fusewise::gpu
