#include "support/testing.hpp"

namespace fusewise::test {
namespace {

TEST(DTypes, MapFromHostTypes) {
  EXPECT_EQ(dtype_of<bool>, bool_);
  EXPECT_EQ(dtype_of<std::int8_t>, int8);
  EXPECT_EQ(dtype_of<long long>, int64);
  EXPECT_EQ(dtype_of<std::uint16_t>, uint16);
  EXPECT_EQ(dtype_of<double>, float64);
  EXPECT_EQ(dtype_of<std::complex<float>>, complex64);
}

}  // namespace
}  // namespace fusewise::test
