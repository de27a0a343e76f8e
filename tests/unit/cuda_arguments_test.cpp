// A kernel's arguments: the struct that is printed, and the words that fill it.

#include "cuda/codegen/grouped_launch.hpp"
#include "support/testing.hpp"

namespace fusewise::gpu {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Words = std::vector<std::uint64_t>;

kernel::Loop two_operands() { return {{5, 6}, {{.strides = {6, 1}}, {.strides = {1, 5}}}}; }

Words pack(const Arguments& arguments, const Words& launch_words, std::size_t stage = 0) {
  Words words(arguments.word_count(arguments.count_scalars(launch_words)));
  arguments.pack(launch_words, stage, words);
  return words;
}

TEST(GpuArguments, AreDeclaredInTheOrderThatTheyArePacked) {
  Arguments arguments(two_operands(), /*has_workspace=*/false, 32);
  arguments.add("length", 7);
  arguments.add_array("extents", 2, Shape{8, 1}, Arguments::Type::divisor);
  arguments.add_strides(two_operands().operands, Axes{1, 0});

  CudaText text;
  arguments.print(text, 1);
  EXPECT_THAT(std::move(text).finish(), HasSubstr(R"(struct Arguments {
  char* addresses[2];
  u64 scalars[1];
  u64 workspace;
  i64 length;
  Divisor extents[2];
  i64 strides[2][2];
};
static_assert(sizeof(Arguments) == 8 * 15);)"));
  EXPECT_THAT(pack(arguments, {100, 200, 42}),
              ElementsAre(100, 200, 42, 0, 7, 8, 1, 3, 1, 1, 0, 1, 6, 5, 1));
}

TEST(GpuArguments, TakeTheValuesOfTheirStage) {
  struct Stage {
    std::int64_t parts;
  };
  const std::array<Stage, 3> stages{{{90}, {9}, {1}}};
  Arguments arguments(two_operands(), /*has_workspace=*/true, 32);
  arguments.add("length", 7);
  arguments.add_for_each_stage<Stage>("parts", stages, &Stage::parts);
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    EXPECT_THAT(pack(arguments, {100, 200, 300}, stage),
                ElementsAre(100, 200, 300, 7, stages[stage].parts));
  }
}

TEST(GpuArguments, DivideExactly) {
  for (const int bits : {32, 64}) {
    const std::uint64_t largest = (std::uint64_t{1} << (bits - 1)) - 1;
    for (const std::uint64_t divisor : Words{1, 3, 7, 64, 641, 1'000'003, largest}) {
      Arguments arguments({}, /*has_workspace=*/false, bits);
      arguments.add("divisor", divisor, Arguments::Type::divisor);
      const Words words = pack(arguments, {});
      for (const std::uint64_t n : Words{0, divisor - 1, divisor, largest - 1, largest}) {
        const auto high = static_cast<std::uint64_t>(__uint128_t{n} * words[2] >> bits);
        EXPECT_EQ((high + n) >> words[3], n / divisor) << n << " / " << divisor;
      }
    }
  }
}

TEST(GpuArguments, RefuseAWrongCount) {
  Arguments arguments(two_operands(), /*has_workspace=*/true, 32);
  EXPECT_ERROR(arguments.add_array("extents", 3, Shape{5, 6}), std::logic_error, "extents[3]",
               "2 values");
  EXPECT_ERROR(arguments.count_scalars(Words{100, 200}), std::logic_error, "3 addresses");
  GroupedLaunch launch(2, arguments.word_count(0));
  EXPECT_ERROR(launch.add(arguments, Words{100, 200, 42, 300}, 0, 1), std::logic_error,
               "of 4 words", "into 3");
}

TEST(GpuGroupedLaunch, PadsItsLoopsAndListsTheirFirstBlocks) {
  const Arguments arguments(two_operands(), /*has_workspace=*/false, 32);
  GroupedLaunch launch(3, arguments.word_count(0));
  launch.add(arguments, Words{1, 2}, 0, 10);
  launch.add(arguments, Words{3, 4}, 0, 20);
  EXPECT_EQ(launch.blocks(), 30);
  const std::span words = launch.finish();
  EXPECT_THAT(Words(words.begin(), words.end()),
              ElementsAre(1, 2, 0, 3, 4, 0, 0, 0, 0, 10ULL << 32, ~0ULL));
}

TEST(GpuGroupedLaunch, FitsTheLimitOnParameters) {
  for (const std::size_t count : {4, 30, 5000}) {
    for (const std::size_t loop_words : {12, 33, 400}) {
      const std::size_t loops = GroupedLaunch::choose_max_loops(count, loop_words);
      EXPECT_GE(loops, 4);
      EXPECT_LE(8 * loops * loop_words + 4 * (loops + 1), 32'764);
    }
  }
}

}  // namespace
}  // namespace fusewise::gpu
