// The CPU's schedules, on loops that are built by hand.

#include <bit>
#include <numeric>

#include "cpu/backend.hpp"
#include "cpu/codegen/lanes.hpp"
#include "cpu/map/blocking.hpp"
#include "cpu/map/lookup_table.hpp"
#include "cpu/reduce/unrolling.hpp"
#include "cpu/runtime/runs.hpp"
#include "cpu/runtime/streaming.hpp"
#include "cpu/runtime/target.hpp"
#include "cpu/runtime/threads.hpp"
#include "support/testing.hpp"

namespace fusewise::host {
namespace {

using kernel::Loop;
using kernel::Operand;
using kernel::Role;
using testing::ElementsAre;

Operand load(const Strides& strides, int bits = 32) {
  return {.role = Role::load, .bits = bits, .strides = strides};
}

Operand store(const Strides& strides, int bits = 32) {
  return {.role = Role::store, .bits = bits, .strides = strides};
}

/// Port 2 is the sum of ports 0 and 1.
ir::Program addition() {
  ir::Program program;
  program.instructions = {
      {.primitive = ir::Primitive::load, .type = uint32, .immediate = 0},
      {.primitive = ir::Primitive::load, .type = uint32, .immediate = 1},
      {.primitive = ir::Primitive::add, .type = uint32, .inputs = {0, 1, ir::no_id}}};
  program.stores = {{.port = 2, .value = 2}};
  return program;
}

/// One pass with a 32-bit accumulator, and `kept` values that a schedule may keep.
kernel::Nest reduction(std::size_t kept = 0) {
  return {.regions = {{.kind = kernel::Region::Kind::reduce,
                       .accumulator_count = 1,
                       .is_ordered = true}},
          .operand_ports = 2,
          .slots = std::vector(1 + kept, kernel::Slot{32}),
          .first_row_value = 1,
          .first_kept = 1};
}

Loop sum_along(std::int64_t rows, std::int64_t length) {
  return {.extents = {rows, length}, .operands = {load({length, 1}), store({1, 0})}, .reduced = 1};
}

Loop sum_across(std::int64_t rows, std::int64_t length) {
  return {.extents = {length, rows}, .operands = {load({rows, 1}), store({0, 1})}, .reduced = 0};
}

bool is_power_of_two(std::int64_t n) { return std::has_single_bit(static_cast<std::uint64_t>(n)); }

TEST(CpuBlocks, VisitEachPositionOnce) {
  struct Case {
    Shape shape;
    Strides strides;
  };
  // In order, transposed, broadcast in short rows, and permuted. Odd extents leave partial blocks.
  for (const auto& [shape, strides] :
       {Case{{1, 1, 300'001}, {0, 0, 1}}, Case{{1, 517, 611}, {0, 1, 517}},
        Case{{7, 9001, 3}, {3, 0, 1}}, Case{{37, 53, 131}, {1, 37 * 131, 37}}}) {
    const Strides dense{shape[1] * shape[2], shape[2], 1};
    const Loop loop{shape, {load(dense), load(strides), store(dense)}};
    std::vector<std::uint32_t> totals(loop.size() + 1), addends(loop.size()), expected;
    std::iota(addends.begin(), addends.end(), 1);
    for (std::int64_t i = 0; i < loop.size(); ++i) {
      expected.push_back(1 + i / dense[0] * strides[0] + i / dense[1] % shape[1] * strides[1] +
                         i % shape[2] * strides[2]);
    }
    expected.push_back(0);

    // It adds in place, so a position that is visited twice doubles.
    const auto schedule = backend().schedule(loop, {});
    const auto address = [](auto& values) {
      return reinterpret_cast<std::uint64_t>(values.data());
    };
    schedule->launch(*backend().compile(schedule->print(std::array{addition()}, 0)),
                     std::array{address(totals), address(addends), address(totals)}, {});
    EXPECT_TRUE(totals == expected) << schedule->describe();
  }
}

TEST(CpuBlocks, OfASmallLoopAreOneOnOneThread) {
  const Blocking blocking({{20, 100}, {load({128, 1}), store({100, 1})}});
  EXPECT_EQ(blocking.block_count, 1);
  EXPECT_EQ(blocking.threads, 1);
  EXPECT_FALSE(blocking.stages);
}

TEST(CpuBlocks, OfATransposeFitTheCacheAndSpanLinesBothWays) {
  // Two float32 operands: 2 MiB in all, which is blocked for L1, and 512 MiB, for L2.
  for (const auto& [side, cache_bytes] : {std::pair{512, 32 << 10}, {8192, 256 << 10}}) {
    const Blocking blocking({{side, side}, {load({1, side}), store({side, 1})}});
    EXPECT_THAT(blocking.accesses, ElementsAre(Access::staged, Access::contiguous));
    EXPECT_LE(8 * element_count(blocking.block), cache_bytes);
    EXPECT_GE(4 * std::min(blocking.block[0], blocking.block[1]), 64);
    EXPECT_LE(blocking.threads, std::min<std::int64_t>(thread_count(), blocking.block_count));
  }
}

TEST(CpuBlocks, JoinShortRows) {
  const Blocking blocking({{1000, 3}, {load({0, 1}), store({3, 1})}});
  EXPECT_EQ(blocking.column_axis, 0);
  EXPECT_THAT(blocking.accesses, ElementsAre(Access::staged, Access::contiguous));
}

TEST(CpuBlocks, OfALargeLoopDoNotCopyRowsThatFillALine) {
  const Blocking blocking({{1 << 20, 20}, {load({28, 1}), store({20, 1})}});
  EXPECT_FALSE(blocking.stages);
  EXPECT_EQ(blocking.most_lanes, 16);
}

TEST(CpuAccess, FollowsTheStride) {
  EXPECT_EQ(direct_access(load({1}), 0), Access::contiguous);
  EXPECT_EQ(direct_access(load({0}), 0), Access::broadcast);
  EXPECT_EQ(direct_access(load({-1}), 0), Access::reversed);
  EXPECT_EQ(direct_access(load({5}), 0), Access::strided);
  // Only a load may touch the gaps, and only a mask keeps it from the one after the last element.
  EXPECT_EQ(direct_access(load({2}), 0),
            target().has_masks ? Access::every_second : Access::strided);
  EXPECT_EQ(direct_access(store({2}), 0), Access::strided);
}

TEST(CpuAccess, PacksNibblesOnlyIfRowsStartOnBytes) {
  Operand nibbles = load({10, 1}, 4);
  EXPECT_EQ(direct_access(nibbles, 1), Access::contiguous);
  nibbles.address = 4;
  EXPECT_EQ(direct_access(nibbles, 1), Access::strided);
  EXPECT_EQ(direct_access(load({11, 1}, 4), 1), Access::strided);
}

TEST(CpuLanes, FillARegisterWithTheWidestValue) {
  const std::array operands{load({1}), load({1}), store({1})};
  const std::vector accesses(3, Access::contiguous);
  ir::Program program = addition();
  EXPECT_EQ(32 * Lanes({program, operands, accesses}, operands, accesses).in_register,
            target().vector_bits);
  program.instructions.back().type = float64;
  const Lanes lanes({program, operands, accesses}, operands, accesses);
  EXPECT_EQ(64 * lanes.in_register, target().vector_bits);
  EXPECT_EQ(lanes.in_vector % lanes.in_register, 0);
}

TEST(CpuRuns, JoinRowsThatSkipNoCacheLine) {
  const Shape box{10, 100};
  const auto runs_of = [&](const Operand& operand) {
    const Axes axes = axes_by_stride(operand);
    const Runs runs(operand, axes, box);
    return std::pair(runs.count(), runs.bytes());
  };
  EXPECT_THAT(runs_of(load({1000, 1})), testing::Pair(10, 400));
  // The gaps are 16 bytes.
  EXPECT_THAT(runs_of(load({104, 1})), testing::Pair(1, 9 * 416 + 400));
  EXPECT_THAT(runs_of(load({1, 1000})), testing::Pair(100, 40));
}

TEST(CpuStreaming, SparesStoresInPlaceAndInPartsOfLines) {
  const Loop loop{{1 << 24}, {load({1}), store({1}), store({1})}};
  const std::array<std::uint64_t, 3> addresses{1 << 30, 1 << 30, 1 << 29};
  EXPECT_EQ(streaming_stores(loop, addresses, 1 << 24), 0b100);
  EXPECT_EQ(streaming_stores(loop, addresses, 16), 0b100);
  EXPECT_EQ(streaming_stores(loop, addresses, 17), 0);
}

TEST(CpuLookupTable, NeedsManyUsesOfACostlyFormula) {
  const auto pays = [](std::int64_t size, int cost, int bits) {
    const Loop loop{{size}, {load({1}, bits), store({1}, bits)}, cost};
    return LookupTable::pays_for(loop, Blocking(loop));
  };
  EXPECT_TRUE(pays(1 << 24, 100, 16));
  EXPECT_FALSE(pays(1 << 16, 100, 16));
  EXPECT_FALSE(pays(1 << 24, 1, 16));
  EXPECT_FALSE(pays(1 << 24, 100, 32));
}

TEST(CpuBatches, CoverTheRowsInSubtrees) {
  for (const std::int64_t rows : {2, 17, 1000, 100'003}) {
    for (const std::int64_t length : {2, 7, 300, 4097, 1'000'003}) {
      for (const Loop& loop : {sum_along(rows, length), sum_across(rows, length)}) {
        SCOPED_TRACE(to_string(loop.extents));
        const Batching batching(loop, reduction(/*kept=*/2));
        EXPECT_GE(batching.batch_count * batching.rows(), rows);
        EXPECT_LT((batching.batch_count - 1) * batching.rows(), rows);
        EXPECT_GE(batching.pitch, batching.rows());
        EXPECT_EQ(batching.pitch % max_lanes, 0);
        // Only an aligned run of 2^k elements is a subtree, and so keeps the bits.
        EXPECT_TRUE(batching.tile >= length || is_power_of_two(batching.tile));
        EXPECT_TRUE(batching.part == 0 || is_power_of_two(batching.part));
        EXPECT_TRUE(batching.part == 0 || batching.part * max_parts >= length);
        // Two kept values of 4 bytes must fit in 1 MiB of L2.
        EXPECT_TRUE(!batching.keeps_values || 8 * batching.rows() * length <= 1 << 20);
      }
    }
  }
}

TEST(CpuBatches, OfFewShortRowsTakeSeveralPlanes) {
  const Loop loop{.extents = {100'003, 7, 12},
                  .operands = {load({84, 12, 1}), store({12, 0, 1})},
                  .reduced = 1};
  const Batching batching(loop, reduction());
  EXPECT_EQ(batching.width, 12);
  EXPECT_GT(batching.planes, 1);
  EXPECT_EQ(batching.batch_count, ceil_divide(100'003, batching.planes));
  // The last plane may store a whole vector.
  EXPECT_GE(batching.pitch, batching.rows() - 12 + max_lanes);
}

TEST(CpuUnrolling, NeverLoadsPastAnOperand) {
  // No chunk of a power of two ends with a row of 1,001.
  const Loop loop = sum_along(10, 1001);
  const Unrolling unrolling(loop, std::array{Access::contiguous, Access::broadcast});
  const std::array<std::uint64_t, 2> origins{1 << 20, 1 << 24};
  const std::array<std::int64_t, 4> steps{4 * 1001, 4, 4, 0};
  const auto stays_within = [&](std::int64_t rows) {
    return unrolling.stays_within(reduction().accumulators(), origins, origins, steps, rows, 1001);
  };
  EXPECT_TRUE(stays_within(9));
  EXPECT_FALSE(stays_within(10));
}

TEST(CpuUnrolling, SkipsSmallLoopsAndStridedLoads) {
  const std::array contiguous{Access::contiguous, Access::broadcast};
  EXPECT_GT(Unrolling(sum_along(100, 1000), contiguous).longest(), 0);
  EXPECT_EQ(Unrolling(sum_along(10, 10), contiguous).longest(), 0);
  EXPECT_EQ(
      Unrolling(sum_along(100, 1000), std::array{Access::strided, Access::broadcast}).longest(), 0);
}

}  // namespace
}  // namespace fusewise::host
