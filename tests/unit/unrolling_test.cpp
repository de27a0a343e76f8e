// Unroll-and-jam, on loops that are built by hand.

#include "kernel/unrolling.hpp"

#include "kernel/ports.hpp"
#include "ops/reducers.hpp"
#include "support/testing.hpp"

namespace fusewise::kernel {
namespace {

constexpr Sharing with_taps{.max_operands = 48, .of_taps = true};

/// Stores the sum of the loop's loads. Its last operand is the store.
Formula sum_of_loads(const Loop& loop) {
  Formula formula;
  const auto add = [&](const Formula::Term& term) {
    formula.terms.push_back(term);
    return static_cast<Formula::TermId>(formula.terms.size() - 1);
  };
  const auto last = static_cast<std::uint32_t>(loop.operands.size() - 1);
  Formula::TermId total = add({Formula::Kind::load, float32});
  for (std::uint32_t i = 1; i < last; ++i) {
    const Formula::TermId next = add({Formula::Kind::load, float32, 0, i});
    total = add({Formula::Kind::compute, float32, 2, 0, {total, next}, {&ops::combine_definition}});
  }
  add({Formula::Kind::store, float32, 1, last, {total}});
  return formula;
}

/// Three loads of one tensor, `distance` rows apart.
Loop stencil(std::int64_t rows, std::int64_t distance = 1) {
  constexpr std::int64_t columns = 2000, pitch = 2048;
  Loop loop{{rows, columns}, {}, 2};
  for (std::int64_t tap = 0; tap < 3; ++tap)
    loop.operands.push_back({Role::load, 32, 1, 32 * tap * distance * pitch, {pitch, 1}});
  loop.operands.push_back({.role = Role::store, .bits = 32, .strides = {columns, 1}, .anchor = 1});
  return loop;
}

TEST(Unrolling, SharesTheTapsOfAStencil) {
  Loop loop = stencil(1000);
  EXPECT_EQ(assign_ports(loop, sum_of_loads(loop), with_taps).copies, 4);
  EXPECT_EQ(loop.extents, (Shape{250, 2000}));
  // Four rows of results need six of the input.
  EXPECT_EQ(std::ranges::count(loop.operands, Role::load, &Operand::role), 6);
  EXPECT_EQ(std::ranges::count(loop.operands, Role::store, &Operand::role), 4);
}

TEST(Unrolling, NeedsSomethingToShareAndRoomForIt) {
  const auto unrolls = [](const Loop& loop, Sharing sharing) {
    return choose_unrolling(loop, sum_of_loads(loop), sharing).has_value();
  };
  EXPECT_TRUE(unrolls(stencil(1000), with_taps));
  EXPECT_FALSE(unrolls(stencil(1000, 100), with_taps));
  EXPECT_FALSE(unrolls(stencil(8), with_taps));
  EXPECT_FALSE(unrolls(stencil(1000), {.max_operands = 48, .of_taps = false}));
  EXPECT_FALSE(unrolls(stencil(1000), {.max_operands = 5, .of_taps = true}));
}

TEST(Unrolling, CutsTheRowsThatAreLeftOverFromALargeLoop) {
  Loop loop = stencil(4003);
  const std::vector<Loop> ends = cut_for_unrolling(loop, sum_of_loads(loop), with_taps);
  EXPECT_EQ(loop.extents, (Shape{4000, 2000}));
  ASSERT_EQ(ends.size(), 1);
  EXPECT_EQ(ends[0].extents, (Shape{3, 2000}));
  EXPECT_EQ(ends[0].operands.back().address, 32 * 4000 * 2000);
}

}  // namespace
}  // namespace fusewise::kernel
