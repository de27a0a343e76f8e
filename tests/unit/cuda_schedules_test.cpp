// The GPU's schedules, on loops that are built by hand. None of this needs a GPU.

#include <bit>

#include "cuda/backend.hpp"
#include "cuda/reduce/row_shape.hpp"
#include "support/testing.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Loop;
using kernel::Operand;
using kernel::Role;
using testing::HasSubstr;

/// CUDA's limits, on every chip.
constexpr int max_static_shared_bytes = 48 << 10, max_block_threads = 1024;

Operand operand(Role role, const Strides& strides, int bits = 32, std::int64_t byte = 0) {
  return {.role = role, .bits = bits, .address = 8 * byte, .strides = strides};
}

bool is_power_of_two(std::int64_t n) { return std::has_single_bit(static_cast<std::uint64_t>(n)); }

/// A constant of the layout class, as `explain` shows it.
int constant(const kernel::Schedule& schedule, const std::string& name) {
  const std::string text = schedule.describe(), label = ", " + name + " ";
  const std::size_t at = text.find(label);
  if (at == std::string::npos) throw std::invalid_argument(text + " has no " + name);
  return std::stoi(text.substr(at + label.size()));
}

kernel::Nest reduction(std::size_t accumulators, bool keeps) {
  using Kind = kernel::Region::Kind;
  kernel::Nest nest{
      .regions = {{.kind = Kind::reduce, .accumulator_count = accumulators, .is_ordered = true}},
      .operand_ports = 2,
      .slots = std::vector(accumulators + (keeps ? 1 : 0), kernel::Slot{32}),
      .first_row_value = accumulators,
      .first_kept = accumulators};
  if (keeps) nest.regions.push_back({.kind = Kind::map});
  return nest;
}

/// It stores every element if it `keeps` values, as a softmax does, and otherwise only the totals.
Loop row_loop(std::int64_t rows, std::int64_t length, bool is_across, bool keeps) {
  const Strides dense{length, 1};
  Loop loop{
      .extents = {rows, length},
      .operands = {operand(Role::load, dense), operand(Role::store, keeps ? dense : Strides{1, 0})},
      .cost = 10,
      .reduced = 1};
  if (!is_across) return loop;
  loop.extents = {length, rows};
  loop.operands[0].strides = {rows, 1};
  loop.operands[1].strides = {keeps ? rows : 0, 1};
  loop.reduced = 0;
  return loop;
}

class GpuSchedules : public testing::TestWithParam<Chip> {
 protected:
  static std::unique_ptr<kernel::Schedule> schedule(const Loop& loop,
                                                    const kernel::Nest& nest = {}) {
    return make_backend(GetParam())->schedule(loop, nest);
  }
};

INSTANTIATE_TEST_SUITE_P(, GpuSchedules, testing::Values(a100, h100, b200), [](const auto& test) {
  return "sm_" + std::to_string(test.param.architecture);
});

TEST_P(GpuSchedules, SweepInVectorsThatTheAddressesAllow) {
  const auto lanes = [](int bits, std::int64_t byte, std::int64_t pitch) {
    const Loop loop{
        {100, 1024},
        {operand(Role::load, {pitch, 1}, bits, byte), operand(Role::store, {1024, 1}, bits)}};
    return constant(*schedule(loop), "lanes");
  };
  EXPECT_EQ(lanes(32, 0, 2048), 4);
  EXPECT_EQ(lanes(16, 0, 2048), 8);
  EXPECT_EQ(lanes(32, 8, 2048), 2);
  EXPECT_EQ(lanes(32, 4, 2048), 1);
  // Every other row starts 8 bytes into a vector.
  EXPECT_EQ(lanes(32, 0, 2050), 2);
  EXPECT_EQ(lanes(8, 0, 2049), 1);
}

TEST_P(GpuSchedules, WidenIndicesWhereAnOffsetNeedsIt) {
  const auto describe = [](std::int64_t pitch) {
    return schedule({{3, 64}, {operand(Role::load, {pitch, 1}), operand(Role::store, {64, 1})}})
        ->describe();
  };
  EXPECT_THAT(describe(1 << 29), HasSubstr("32-bit indices"));
  EXPECT_THAT(describe(1 << 30), HasSubstr("64-bit indices"));
}

TEST_P(GpuSchedules, HaveAKeyThatIgnoresExtents) {
  const auto key_of = [](std::int64_t size, std::int64_t byte) {
    Key key;
    schedule({{size}, {operand(Role::load, {1}, 32, byte), operand(Role::store, {1})}})
        ->add_class(key);
    return std::string(key.bytes());
  };
  EXPECT_EQ(key_of(1000, 0), key_of(999'999, 16));
  EXPECT_NE(key_of(1000, 0), key_of(1000, 4));
}

TEST_P(GpuSchedules, FitTilesInSharedMemoryAndDivideThemAmongThreads) {
  for (const int bits : {8, 16, 32, 64}) {
    for (const Shape& shape : {Shape{4096, 4096}, Shape{1001, 777}, Shape{40, 100'000}}) {
      for (const int loads : {1, 5}) {
        Loop loop{shape, std::vector(loads, operand(Role::load, {1, shape[0]}, bits))};
        loop.operands.push_back(operand(Role::store, {shape[1], 1}, bits));
        const auto tiles = schedule(loop);
        SCOPED_TRACE(tiles->describe());
        const int x = constant(*tiles, "side0"), y = constant(*tiles, "side1");
        const int volume = x * y * constant(*tiles, "side2");
        const int offset_bytes = 4 * (loads + 1) * (x + y + 1);
        EXPECT_LE(loads * volume * bits / 8 + offset_bytes, max_static_shared_bytes);
        for (const auto& [name, extent] : {std::pair{"lanes0", shape[1]}, {"lanes1", shape[0]}}) {
          const int lanes = constant(*tiles, name);
          EXPECT_EQ(volume % (lanes * block_threads), 0);
          EXPECT_EQ(extent % lanes, 0);
          EXPECT_LE(lanes * bits, 128);
        }
      }
    }
  }
}

void expect_valid(const RowShape& shape, std::int64_t rows, int accumulators, const Chip& chip) {
  EXPECT_EQ(shape.rows * shape.row_lanes(), rows);
  EXPECT_GE(shape.row_blocks * shape.rows_per_block, shape.rows);
  EXPECT_LT((shape.row_blocks - 1) * shape.rows_per_block, shape.rows);
  EXPECT_GE(shape.tiles * shape.tile_length(), shape.length);
  EXPECT_LT((shape.tiles - 1) * shape.tile_length(), shape.length);
  // Only an aligned run of 2^k elements is a subtree, and so keeps the bits.
  EXPECT_TRUE(is_power_of_two(shape.tile_length()));
  EXPECT_TRUE(is_power_of_two(shape.tiles_per_thread));
  EXPECT_TRUE(shape.parts() == 1 || is_power_of_two(shape.tiles_per_part));
  EXPECT_LE(shape.tiles_per_thread, 1 << shape.stack_depth);
  // Registers hold the values of one tile.
  EXPECT_FALSE(shape.keeps_values && shape.is_looped());

  EXPECT_LE(shape.threads(), shape.max_threads);
  EXPECT_LE(shape.max_threads, max_block_threads);
  EXPECT_LE(shape.min_blocks * shape.max_threads, 2048);
  EXPECT_LE(shape.cluster_blocks, chip.architecture == 90 ? 16 : chip.architecture > 90 ? 8 : 1);
  const std::int64_t partials =
      shape.is_across ? shape.subwarps : std::min(shape.tiles, shape.tiles_per_part);
  EXPECT_LE(partials, shape.max_partials);
  EXPECT_LE(
      4 * accumulators * shape.max_partials * (shape.is_across ? shape.width * shape.lanes : 1),
      max_static_shared_bytes);
}

TEST_P(GpuSchedules, CoverRowsInSubtreesWithinTheChipsLimits) {
  for (const std::int64_t rows : {2, 12, 1000, 70'001}) {
    for (const std::int64_t length : {2, 3, 128, 1001, 4096, 50'257, 262'144, 5'000'001}) {
      for (const int accumulators : {1, 6}) {
        for (const int kind : {0, 1, 2, 3}) {
          const bool is_across = kind / 2 != 0, keeps = kind % 2 != 0;
          const Loop loop = row_loop(rows, length, is_across, keeps);
          SCOPED_TRACE(to_string(loop.extents) + " of kind " + std::to_string(kind));
          expect_valid({loop, reduction(accumulators, keeps), GetParam()}, rows, accumulators,
                       GetParam());
        }
      }
    }
  }
}

TEST_P(GpuSchedules, KeepLongRowsInClustersFromHopperOn) {
  // A block keeps 512 threads times 32 floats, and only an H100 has clusters of 16.
  const std::int64_t most = 512 * 32 *
                            (GetParam().architecture == 90  ? 16
                             : GetParam().architecture > 90 ? 8
                                                            : 1);
  const auto keeps = [](std::int64_t length) {
    return schedule(row_loop(1000, length, false, true), reduction(1, true))->keeping() ==
           kernel::Keeping::all_values;
  };
  EXPECT_TRUE(keeps(most));
  EXPECT_FALSE(keeps(most + 4));
}

TEST_P(GpuSchedules, SplitFewLongRowsOverTheChip) {
  const Loop loop = row_loop(2, 1 << 26, false, false);
  const RowShape shape(loop, reduction(1, false), GetParam());
  EXPECT_GE(2 * shape.parts(), GetParam().multiprocessors);
  // It holds a float for each part of each row.
  EXPECT_GE(schedule(loop, reduction(1, false))->workspace_bytes(), 4 * 2 * shape.parts());
  EXPECT_EQ(schedule(row_loop(100'000, 1024, false, false), reduction(1, false))->workspace_bytes(),
            0);
}

TEST(GpuAccess, IsAVectorOnlyIfEveryRowIsAligned) {
  const auto access = [](const Operand& load) {
    return choose_access({{8, 64}, {load}}, load, 1, 4);
  };
  EXPECT_EQ(access(operand(Role::load, {64, 1})), Access::vector);
  EXPECT_EQ(access(operand(Role::load, {65, 1})), Access::adjacent);
  EXPECT_EQ(access(operand(Role::load, {64, 1}, 32, 4)), Access::adjacent);
  EXPECT_EQ(access(operand(Role::load, {1, 0})), Access::broadcast);
  EXPECT_EQ(access(operand(Role::load, {128, 2})), Access::strided);
  // Backwards, a vector starts three elements before its first lane.
  EXPECT_EQ(access(operand(Role::load, {64, -1}, 32, 252)), Access::reversed_vector);
  EXPECT_EQ(access(operand(Role::load, {64, -1}, 32, 256)), Access::strided);
}

}  // namespace
}  // namespace fusewise::gpu
