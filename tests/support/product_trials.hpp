#pragma once

#include "oracle/summation.hpp"
#include "support/testing.hpp"

namespace fusewise::test {

struct ProductTrial {
  Device device;
  DType dtype;
  int seed;

  std::string name() const {
    return std::string(to_string(dtype)) + "_" + std::to_string(seed) + "_" + device_label(device);
  }
  friend void PrintTo(const ProductTrial& trial, std::ostream* stream) { *stream << trial.name(); }
};

/// A GPU gets fewer seeds, since each of its kernels takes a second to compile.
inline std::vector<ProductTrial> product_trials(const std::vector<DType>& dtypes, int cpu_seeds,
                                                int gpu_seeds) {
  std::vector<ProductTrial> trials;
  for (const DType dtype : dtypes) {
    for (int seed = 0; seed < cpu_seeds; ++seed) trials.push_back({cpu(), dtype, seed});
    for (int seed = 0; seed < gpu_seeds; ++seed) trials.push_back({cuda(0), dtype, seed});
  }
  return trials;
}

/// The fixture of a suite declared with `SUITE_OF_PRODUCT_TRIALS`.
class OnProductTrials : public testing::TestWithParam<ProductTrial> {
 protected:
  void SetUp() override { SKIP_UNLESS_PRESENT(device()); }

  static Device device() { return GetParam().device; }
  static DType dtype() { return GetParam().dtype; }
  static int seed() { return GetParam().seed; }

  /// The sums of a product, in the dtype that holds them.
  static Expr unrounded(const Expr& product) {
    return bit_width(product.dtype()) == 16 ? astype(product, float32) : product;
  }

  Tensor draw(const Shape& shape, DType type = dtype(),
              oracle::Spread spread = oracle::Spread::moderate) {
    return random_matrix(dice_, shape, type, spread);
  }
  Tensor upload(const Tensor& matrix) { return upload_at_random(dice_, matrix, device()); }

  /// As often a few as not, which have kernels of their own.
  std::int64_t extent(std::int64_t most) {
    return dice_.percent(40) ? dice_.pick({1, 1, 2, 3, 5, 8}) : dice_.between(9, most);
  }

  /// Each test draws its own numbers.
  oracle::Dice dice_{[] {
    std::uint64_t hash = 1000 * static_cast<std::uint64_t>(dtype()) + seed();
    const std::string_view name = testing::UnitTest::GetInstance()->current_test_info()->name();
    for (const char letter : name.substr(0, name.find('/'))) hash = hash * 31 + letter;
    return hash;
  }()};
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name to declare.
/// The arguments after the name are those of `product_trials`.
#define SUITE_OF_PRODUCT_TRIALS(Suite, ...)                                                \
  class Suite : public fusewise::test::OnProductTrials {};                                 \
  INSTANTIATE_TEST_SUITE_P(, Suite,                                                        \
                           testing::ValuesIn(fusewise::test::product_trials(__VA_ARGS__)), \
                           testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace fusewise::test
