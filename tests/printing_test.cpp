#include "support/testing.hpp"

namespace fusewise::test {
namespace {

TEST(Printing, AlignsRowsAndSeparatesMatrices) {
  EXPECT_EQ(to_string(from_vector<int>({1, -20, 3, 4, 5, 6, 7, 8}, Shape{2, 2, 2})),
            "Tensor([[[  1, -20],\n"
            "         [  3,   4]],\n"
            "\n"
            "        [[  5,   6],\n"
            "         [  7,   8]]], dtype=int32)");
}

TEST(Printing, ShowsTheFewestDigitsThatIdentifyAFloat) {
  const Tensor x = from_vector<float>({0.1F, 2, 3.14159274F});
  EXPECT_EQ(to_string(x), "Tensor([      0.1,       2.0, 3.1415927], dtype=float32)");
  EXPECT_EQ(to_string(eval(astype(x, float16))), "Tensor([ 0.1,  2.0, 3.14], dtype=float16)");
  EXPECT_EQ(to_string(from_vector<float>({-nan, -inf, -0.0F})),
            "Tensor([ nan, -inf, -0.0], dtype=float32)");
}

TEST(Printing, HandlesEveryKindAndOddShapes) {
  EXPECT_EQ(to_string(from_vector<bool>({true, false})), "Tensor([ True, False], dtype=bool)");
  EXPECT_EQ(to_string(from_vector<std::complex<float>>({{1, -0.5F}}, Shape{})),
            "Tensor(1-0.5j, dtype=complex64)");
  EXPECT_EQ(to_string(empty({0, 3}, uint8)), "Tensor([], shape=(0, 3), dtype=uint8)");
}

TEST(Printing, LeavesOutTheMiddleWithoutReadingIt) {
  EXPECT_EQ(to_string(broadcast_to(from_vector<int>({7}), {1LL << 50})),
            "Tensor([7, 7, 7, ..., 7, 7, 7], shape=(1125899906842624,), dtype=int32)");
}

TEST(Printing, ShowsAnItemAsItsNumber) {
  EXPECT_EQ((std::ostringstream() << from_vector<int>({7}).item()).str(), "7");
}

TEST(Printing, WrapsLongRows) {
  std::istringstream text(to_string(broadcast_to(from_vector<int>({123456}), {100})));
  int lines = 0;
  for (std::string line; std::getline(text, line); ++lines) EXPECT_LE(line.size(), 80) << line;
  EXPECT_EQ(lines, 12);
}

TEST(Printing, NamesTheDevice_cuda) {
  SKIP_UNLESS_PRESENT(cuda(0));
  EXPECT_EQ(to_string(from_vector<int>({1, 2}, {}, cuda(0))),
            "Tensor([1, 2], dtype=int32, device=cuda:0)");
}

}  // namespace
}  // namespace fusewise::test
