// Memory that really runs out. memory_test.cpp has the limits that the caller sets.

#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

#include "support/child_process.hpp"
#include "support/testing.hpp"

namespace fusewise::test {
namespace {

/// Fills `device` with blocks of `bytes`, twice, and computes after each time.
void exhaust(Device device, std::int64_t bytes) {
  const Tensor x = from_vector<std::int8_t>({1, 2}, {}, device);
  const Expr two_blocks = broadcast_to(x, {bytes, 2}) + 1;
  eval(two_blocks);
  const std::size_t before = memory_in_use(device);

  Expr fresh = x;
  for (int round = 0; round < 2; ++round) {
    std::vector<Tensor> blocks;
    EXPECT_ERROR(while (true) blocks.push_back(empty({bytes}, uint8, device)), MemoryError,
                 "out of memory on " + to_string(device), std::to_string(bytes) + " bytes");
    EXPECT_THROW(eval(two_blocks), MemoryError);
    blocks.clear();
    EXPECT_EQ(memory_in_use(device), before);

    // A kernel that is not yet compiled, and a size that no idle block has.
    fresh = -abs(-abs(fresh));
    EXPECT_THAT(values<int>(fresh), ElementsAre(-1, -2));
    EXPECT_EQ(eval(two_blocks).item({-1, -1}).as<int>(), 3);
  }
}

/// Runs `body` in a process that may map only 512 MiB more.
void run_confined(const std::function<void()>& body) {
#ifdef FUSEWISE_SANITIZED
  GTEST_SKIP() << "A sanitizer does not survive a limit on the address space.";
#endif
  run_forked([&] {
    trim_memory(cpu());
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlim_t bytes = pages * getpagesize() + (512 << 20);
    const rlimit limit{bytes, bytes};
    ASSERT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
    body();
  });
}

TEST(Exhaustion, OfHostMemoryIsAnErrorAndTheLibraryStillWorks) {
  run_confined([] { exhaust(cpu(), 16 << 20); });
}

/// The library's small objects come from `new`, which has an exception of its own.
bool runs_out(const std::function<void()>& work) try {
  work();
  return false;
} catch (const MemoryError&) {
  return true;
} catch (const std::bad_alloc&) {
  return true;
}

void compile_as_memory_comes_back() {
  const Tensor x = from_vector<float>({0}), y = eval(x + 1);
  const Expr fresh = gelu(sin(x)) * erf(x) + 3;
  std::vector<Tensor> blocks;
  blocks.reserve(1 << 16);
  ASSERT_TRUE(runs_out([&] {
    while (true) blocks.push_back(empty({128 << 10}, uint8));
  }));
  // Memory runs out at a later stage each time.
  while (runs_out([&] { eval(fresh, {.out = y}); })) {
    ASSERT_FALSE(blocks.empty());
    blocks.pop_back();
    trim_memory(cpu());
  }
  blocks.clear();
  EXPECT_THAT(y.to_vector<float>(), ElementsAre(3));
}

TEST(Exhaustion, LeavesNoRoomToCompileAndThatIsAnErrorToo) {
  run_confined(compile_as_memory_comes_back);
}

// malloc raises this threshold by itself in a process that has freed large blocks.
TEST(Exhaustion, EndsEvenIfMallocKeepsWhatIsFreed) {
  run_confined([] {
    ASSERT_EQ(mallopt(M_MMAP_THRESHOLD, 32 << 20), 1);
    compile_as_memory_comes_back();
  });
}

TEST(Exhaustion, OfGpuMemoryIsAnErrorAndTheLibraryStillWorks_cuda) {
  SKIP_UNLESS_PRESENT(cuda(0));
  exhaust(cuda(0), 256 << 20);
  trim_memory(cuda(0));
}

}  // namespace
}  // namespace fusewise::test
