#include "cuda/contract/product_skeleton.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "cuda/codegen/print_program.hpp"
#include "cuda/contract/print_pairs.hpp"
#include "kernel/batches.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Factor;
using kernel::Operand;
using kernel::ProductLoop;
using kernel::Role;

/// About half the side of the square that the tiles in flight cover.
constexpr int band_rows = 2048;
/// A B of this size stays in L2 without bands, and whole rows suit the memory better.
constexpr std::int64_t max_cached_b_bytes = 8 << 20;
/// What addresses and the program's own values take of an epilogue's registers.
constexpr int reserved_words = 20;

Access access_in_epilogue(ProductLoop parts, const Operand& operand, int lanes) {
  return operand.column_repeat > 1 ? Access::broadcast
                                   : choose_access(parts.loop, operand, parts.column_axis(), lanes);
}

/// The registers that a round takes: the sums, the results, and two rounds' loads.
int words_in_round(const TilingProblem& problem, int lanes, int steps) {
  int words = lanes * steps * problem.sum_count() * problem.sum_bytes() / 4;
  for (const Operand& operand : problem.epilogue()) {
    const Access access = access_in_epilogue(problem, operand, lanes);
    const int elements = access == Access::broadcast || operand.role == Role::index ? 1 : lanes;
    const int bits = std::max(operand.bits, is_vector(access) ? 0 : 32);
    int copies = operand.strides[problem.row_axis()] == 0 ? 2 : 2 * steps;
    if (operand.role != Role::load) copies = 1;
    words += copies * static_cast<int>(ceil_divide(elements * bits, 32));
  }
  return words;
}

/// Stores want the widest vectors that divide the rows, and in which the bulk of the operands can
/// move. Runs want as many lanes as fit, since each further thread of a run costs a shuffle.
int choose_lanes(const TilingProblem& problem, int columns, int words) {
  const bool has_runs = !problem.product.run_stores.empty();
  const auto moves_well = [&](int lanes, const Operand& operand) {
    if (operand.role == Role::index || operand.strides[problem.row_axis()] == 0) return true;
    const Access access = access_in_epilogue(problem, operand, lanes);
    return access == Access::broadcast || access == Access::strided ||
           (is_vector(access) && (has_runs || lanes <= widest_lanes(operand)));
  };
  const auto suits = [&](int lanes) {
    return (has_runs || problem.columns() % lanes == 0) &&
           words_in_round(problem, lanes, 1) <= words &&
           lanes * problem.loop.cost <= max_cost_per_thread &&
           std::ranges::all_of(problem.epilogue(), std::bind_front(moves_well, lanes));
  };
  const int least = has_runs ? kernel::run_length / warp_threads : 1;
  int lanes = std::min(has_runs ? 32 : 8, columns);
  while (lanes > least && !suits(lanes)) lanes /= 2;
  return lanes;
}

int choose_steps(const TilingProblem& problem, int lanes, int most, int words) {
  constexpr int max_positions = 32, max_cost = 1024;
  int steps = std::clamp(max_positions / (std::max(lanes, 2) * problem.sum_count()), 1, most);
  while (steps > 1 && (words_in_round(problem, lanes, steps) > words ||
                       steps * lanes * problem.loop.cost > max_cost))
    steps /= 2;
  return steps;
}

bool is_aligned_index(ProductLoop parts, const Operand& operand, int lanes) {
  return operand.role == Role::index && operand.address % lanes == 0 &&
         operand.strides[parts.column_axis()] == 1 &&
         std::all_of(operand.strides.begin(), operand.strides.begin() + parts.column_axis(),
                     [&](std::int64_t stride) { return stride % lanes == 0; });
}

}  // namespace

ProductSkeleton::ProductSkeleton(kernel::Loop loop, kernel::Product product, const Chip& chip,
                                 Multiplier multiplier, const Tiling& tiling, std::string_view name,
                                 std::string_view source)
    : Skeleton(std::move(loop), name, source),
      product_(std::move(product)),
      chip_(chip),
      problem_({this->loop(), product_}, chip_, multiplier),
      tiling_(tiling),
      sums_{{{8 * problem_.sum_bytes()}, {8 * problem_.sum_bytes()}}} {
  define("tile_rows", tiling.rows);
  define("tile_columns", tiling.columns);
  define("tile_k", tiling.k);
  define("slices", tiling.slices);
  define("is_split", tiling.is_split);
  define("cluster_blocks", tiling.cluster_blocks);
  define("threads", tiling.threads);
  define("stages", tiling.stages);
  define("adds_chunks", problem_.adds_chunks(tiling));
}

Arguments& ProductSkeleton::define_product(const EpilogueShape& shape, std::int64_t blocks) {
  const int words = shape.registers - reserved_words;
  // A split is finished by all the threads of the launch, so narrow vectors keep more of them busy.
  const int lanes =
      choose_lanes(problem_, tiling_.is_split ? std::min(shape.columns, 4) : shape.columns, words);
  const int step_rows = std::max(shape.threads * lanes / shape.columns, 1);
  define("lanes", lanes);
  define("steps", tiling_.is_split
                      ? 1
                      : choose_steps(problem_, lanes, std::max(shape.rows / step_rows, 1), words));
  define("step_rows", step_rows);
  define("is_ragged", problem_.columns() % lanes != 0);
  factors_.reserve(product_.factors.size());
  for (std::size_t i = 0; i < product_.factors.size(); ++i) factors_.push_back(classify(i));
  add_operands(lanes);
  return add_arguments(blocks);
}

ProductSkeleton::FactorClass ProductSkeleton::classify(std::size_t number) const {
  const Factor& factor = product_.factors[number];
  const FactorTraffic& traffic = problem_.traffic[number];
  const Route route = problem_.route_of(tiling_, number);
  const int bits = problem_.staged_bits(tiling_, number);
  const bool is_in_registers = route == Route::through_registers;
  const int lanes = is_in_registers ? 8 * vector_bytes / bits
                                    : traffic.lanes(problem_.extents_of(tiling_, number));
  // Neighbouring threads then store to different banks, or read neighbours in a transposed source.
  int interleave = lanes * bits > 8 * vector_bytes && tiling_.k * bits > 1024 ? 8 : 1;
  for (const Operand& operand : problem_.operands_of(factor)) {
    if (is_dense(problem_, factor, operand) && traffic.is_k_major && problem_.k() > 1 &&
        std::abs(operand.strides[problem_.axis_of(factor.side)]) == 1) {
      interleave = warp_threads;
    }
  }
  // Threads that multiply on their own read across the rows of a side that is not K-major.
  int swizzle_bytes = traffic.is_k_major ? vector_bytes : 0;
  if (problem_.uses_tensor_cores()) swizzle_bytes = bits == 64 ? 32 : vector_bytes;
  return {route,
          static_cast<std::uint8_t>(is_in_registers ? traffic.dense_operand.value()
                                                    : factor.first_operand),
          static_cast<std::uint8_t>(bits),
          static_cast<std::uint8_t>(lanes),
          static_cast<std::uint8_t>(interleave),
          static_cast<std::uint8_t>(swizzle_bytes),
          traffic.is_k_major};
}

void ProductSkeleton::add_operands(int lanes) {
  const std::vector<Operand>& operands = loop().operands;
  std::vector<OperandClass> classes(operands.size(), {.access = Access::strided});
  for (std::size_t i = 0; const Operand& operand : problem_.epilogue()) {
    classes[i++] = {.access = access_in_epilogue(problem_, operand, lanes),
                    .is_step_invariant =
                        operand.role != Role::store && operand.strides[problem_.row_axis()] == 0,
                    .is_aligned_index = is_aligned_index(problem_, operand, lanes)};
  }
  for (std::size_t number = 0; const Factor& factor : product_.factors) {
    for (std::size_t i = factor.first_operand;
         const Operand& operand : problem_.operands_of(factor)) {
      const Access access = choose_access(problem_, factor, operand, factors_[number].lanes);
      classes[i++] = {
          .access = access,
          .is_prefetched = is_dense(problem_, factor, operand) && access != Access::strided};
    }
    ++number;
  }
  for (std::size_t i = 0; i < operands.size(); ++i) {
    for (std::size_t axis = 0; problem_.batch_axis() + axis < loop().rank(); ++axis) {
      if (operands[i].strides[problem_.batch_axis() + axis] == 0)
        classes[i].broadcast_modes |= 1U << axis;
    }
    add_operand(classes[i]);
  }
}

/// Tiles are those of whole clusters here.
Arguments& ProductSkeleton::add_arguments(std::int64_t blocks) {
  const std::int64_t tiles = problem_.tiles(tiling_);
  Arguments& arguments =
      define_launch(blocks, std::max({problem_.rows(), problem_.columns(), tiles}));
  arguments.add("batches", problem_.batches());
  arguments.add("rows", problem_.rows());
  arguments.add("columns", problem_.columns());
  arguments.add("k", problem_.k());
  arguments.add("tiles", tiles);

  constexpr auto divisor = Arguments::Type::divisor;
  const std::int64_t rows = problem_.row_tiles(tiling_), columns = problem_.column_tiles(tiling_);
  const bool is_cached =
      problem_.columns() * problem_.sum_count() * problem_.k() * problem_.traffic[1].bytes <=
      max_cached_b_bytes;
  const std::int64_t height =
      is_cached ? 1
                : std::min<std::int64_t>(band_rows / (tiling_.rows * tiling_.cluster_blocks), rows);
  arguments.add("whole_bands", rows / height);
  arguments.add("chunk_tiles", problem_.batches() * rows * columns, divisor);
  arguments.add("batch_tiles", rows * columns, divisor);
  arguments.add("band_tiles", height * columns, divisor);
  // Of a whole band, and of what is left below those.
  arguments.add_array("band_heights", 2, Dims{height, std::max<std::int64_t>(rows % height, 1)},
                      divisor);

  struct Stage {
    std::int64_t number;
  };
  arguments.add_for_each_stage<Stage>("stage", std::array<Stage, 2>{{{0}, {1}}}, &Stage::number);
  arguments.add("workspace_pitch", workspace_pitch());
  const auto first = static_cast<std::int64_t>(problem_.batch_axis());
  arguments.add_strides(loop().operands, Axes{first, first + 1, first + 2, first + 3});
  return arguments;
}

std::int64_t ProductSkeleton::workspace_pitch() const { return round_up(problem_.columns(), 4); }

std::int64_t ProductSkeleton::workspace_bytes() const {
  if (!tiling_.is_split) return 0;
  return problem_.chunk_count() * problem_.sum_count() * problem_.batches() * problem_.rows() *
         workspace_pitch() * problem_.sum_bytes();
}

void ProductSkeleton::add_class(Key& key) const {
  Skeleton::add_class(key);
  key.add(problem_.multiplier);
  for (const FactorClass factor : factors_) key.add(factor);
}

void ProductSkeleton::launch(const kernel::Code& code, std::span<const std::uint64_t> words,
                             Stream stream) const {
  const auto launch_batch = [&](std::span<const std::uint64_t> moved) {
    const std::vector<CUtensorMap> maps = tensor_maps(moved);
    launch_with(code, moved, stream, {tiling_.threads, tiling_.shared_bytes, maps});
  };
  kernel::for_each_outer_batch(loop(), problem_.batch_axis(), words, std::cref(launch_batch));
}

void ProductSkeleton::print_definitions(CudaText& text) const {
  const auto type_of = [](DType dtype) {
    return dtype == int32 ? "i32" : dtype == float32 ? "float" : "double";
  };
  const kernel::Arithmetic& arithmetic = product_.arithmetic;
  text.add(R"(using Accumulator = {};
using Sum = {};
using EpilogueOperands = {};
using FactorNumbers = {};
constexpr int sum_count = {}, element_bytes = {}, chunk_length = {};
constexpr bool is_scaled = {};
constexpr int run_length = {}, run_store_count = {};
)",
           type_of(arithmetic.accumulator()), type_of(arithmetic.sums()),
           print_ids(0, problem_.epilogue().size()), print_ids(0, factors_.size()),
           problem_.sum_count(), problem_.element_bytes(), problem_.chunk_length(),
           arithmetic.is_scaled, kernel::run_length, product_.run_stores.size());
  text.add("constexpr int right_start = {}, slice_bytes = {};\n",
           problem_.side_bytes(tiling_, kernel::Side::left), problem_.slice_bytes(tiling_));
  text.add("FW_INLINE Port run_identity(int i) {{\n  constexpr Port identities[] = {{");
  for (const kernel::RunStore& store : product_.run_stores)
    text.add("Port({:#x}), ", store.identity);
  text.add("0}};\n  return identities[i];\n}}\n");

  constexpr std::array routes{"plain", "through_shared", "through_registers"};
  text.add("enum class Route {{ {} }};\n", fmt::join(routes, ", "));
  std::vector<std::vector<Cell>> table;
  table.reserve(factors_.size());
  for (const FactorClass& factor : factors_) {
    table.push_back(
        {Cell::enumerator("Route", "route", routes[static_cast<std::size_t>(factor.route)]),
         Cell::flag("is_k_major", factor.is_k_major),
         Cell::integer("copied_operand", factor.copied_operand),
         Cell::integer("staged_bits", factor.staged_bits), Cell::integer("lanes", factor.lanes),
         Cell::integer("interleave", factor.interleave),
         Cell::integer("swizzle_bytes", factor.swizzle_bytes)});
  }
  text.add_table("Factor", "factors", table);
}

void ProductSkeleton::print_programs(CudaText& text, std::span<const ir::Program> programs) const {
  for (std::size_t number = 0; number < programs.size(); ++number) {
    text.add("\nnamespace program{} {{\n", number);
    print_program(text, programs[number]);
    text.add("}}\n");
  }
  text.add(R"(
using EpilogueCode = program{}::Code;
using RunCombiningCode = program{}::Code;
template <int number>
struct PrologueCode;
)",
           kernel::epilogue_program, kernel::run_combining_program);
  text.add("{}", pairs_source());
  for (std::size_t number = 0; const Factor& factor : product_.factors) {
    const std::size_t program = kernel::prologue_program(number);
    const std::optional<std::string> pairs =
        print_pairs(programs[program], product_.format.dtypes[factor.side]);
    text.add(R"(
template <>
struct PrologueCode<{}> : program{}::Code {{
  using Operands = {};
  static constexpr bool has_pairs = {};
  static FW_INLINE u32 run_pair(const u32* pairs) {{ return {}; }}
}};
)",
             number++, program, print_ids(factor.first_operand, factor.operand_count),
             pairs.has_value(), pairs.value_or("0"));
  }
}

}  // namespace fusewise::gpu
