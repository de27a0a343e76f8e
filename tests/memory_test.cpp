// The caller's allocator, and the limit on ours.

#include <map>

#include "support/testing.hpp"

namespace fusewise::test {
namespace {

/// Hands out pieces of one block, and notes which are still out.
class Arena : public Allocator {
 public:
  explicit Arena(Device device) : block_(empty({capacity}, uint8, device)) {}

  void* allocate(std::size_t bytes, Stream /*stream*/) override {
    if (used_ + bytes > capacity) return nullptr;
    void* piece = static_cast<char*>(block_.mutable_data()) + used_;
    used_ += (bytes + 15) / 16 * 16;
    ++allocations;
    live[piece] = bytes;
    return piece;
  }

  void deallocate(void* piece, std::size_t bytes, Stream /*stream*/) noexcept override {
    if (live[piece] == bytes) live.erase(piece);
  }

  static constexpr std::int64_t capacity = 1 << 20;
  std::map<const void*, std::size_t> live;
  int allocations = 0;

 private:
  Tensor block_;
  std::size_t used_ = 0;
};

class Memory : public OnEachDevice {
 protected:
  void TearDown() override {
    if (!IsSkipped()) set_allocator(device(), nullptr);
  }

  static std::shared_ptr<Arena> install_arena() {
    auto arena = std::make_shared<Arena>(device());
    set_allocator(device(), arena);
    return arena;
  }
};
INSTANTIATE_ON_EACH_DEVICE(Memory);

TEST_P(Memory, ForResultsAndTemporariesComesFromTheCallersAllocator) {
  const Tensor x = counting({3, 3}, int32);
  const std::shared_ptr<Arena> arena = install_arena();
  {
    const Tensor y = eval(x * 2);
    EXPECT_THAT(arena->live, ElementsAre(testing::Pair(y.data(), 36)));
    eval(matrix_transpose(y), {.out = y});
    EXPECT_EQ(arena->allocations, 2);
    EXPECT_THAT(y.to_vector<int>(), ElementsAre(0, 6, 12, 2, 8, 14, 4, 10, 16));
  }
  synchronize(device());
  EXPECT_THAT(arena->live, testing::IsEmpty());
}

TEST_P(Memory, NeedsNoMoreAlignmentThanSixteenBytes) {
  const Tensor x = counting({100'000}), expected = eval(x * 2);
  const std::shared_ptr<Arena> arena = install_arena();
  const Tensor misaligning = empty({16}, uint8, device());
  EXPECT_TRUE(same_bits(eval(x * 2), expected));
}

TEST_P(Memory, ReturnsToTheAllocatorThatItCameFrom) {
  const std::shared_ptr<Arena> arena = install_arena();
  std::optional<Tensor> x = empty({4}, float32, device());
  set_allocator(device(), nullptr);
  const Tensor pooled = empty({4}, float32, device());
  EXPECT_EQ(arena->live.size(), 1);
  x.reset();
  synchronize(device());
  EXPECT_THAT(arena->live, testing::IsEmpty());
}

TEST_P(Memory, ThatRunsOutIsAnErrorAndNothingLeaks) {
  EXPECT_ERROR(empty({1LL << 48}, uint8, device()), MemoryError, "281474976710656 bytes");
  const std::shared_ptr<Arena> arena = install_arena();
  const std::size_t before = memory_in_use(device());
  EXPECT_ERROR(empty({Arena::capacity + 1}, uint8, device()), MemoryError, "1048577 bytes");
  EXPECT_EQ(memory_in_use(device()), before);
}

TEST_P(Memory, InUseCountsOwnedBytesOnly) {
  const std::size_t before = memory_in_use(device());
  {
    const Tensor x = empty({1000}, float64, device());
    const Tensor alias = wrap(x.data(), {1000}, float64, device()), view = flip(x, {0});
    EXPECT_EQ(memory_in_use(device()), before + 8000);
  }
  EXPECT_EQ(memory_in_use(device()), before);
}

TEST_P(Memory, PastTheLimitIsRefusedBeforeAnyOutputIsWritten) {
  const Tensor x = counting({100, 100}), y = counting({4});
  const MemoryLimit limit(device(), 1000);
  EXPECT_EQ(empty({1000}, uint8, device()).size(), 1000);
  EXPECT_ERROR(empty({1001}, uint8, device()), MemoryError, "1001", "set_memory_limit");
  EXPECT_THROW(eval({y + 1, matrix_transpose(x)}, {.out = {y, x}}), MemoryError);
  EXPECT_THAT(y.to_vector<float>(), ElementsAre(0, 1, 2, 3));
  EXPECT_EQ(x.item({0, 1}).as<float>(), 1);
}

TEST_P(Memory, IsNotNeededToFuse) {
  const Tensor x = counting({256, 256}), out = empty({256, 256}, float32, device());
  const MemoryLimit nothing_more(device(), 0);
  eval(relu(matrix_transpose(x * 2) - x), {.out = out});
  EXPECT_EQ(out.item({0, 255}).as<float>(), 2 * 255 * 256 - 255);
}

TEST_P(Memory, ThatIsInUseSurvivesATrim) {
  const Tensor kept = counting({1 << 20});
  eval(kept + 1);
  trim_memory(device());
  EXPECT_EQ(eval(kept + 2).item({-1}).as<float>(), (1 << 20) + 1);
}

}  // namespace
}  // namespace fusewise::test
