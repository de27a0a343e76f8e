// Products of random shapes, layouts, dtypes and epilogues, against the definition.

#include "oracle/products.hpp"
#include "support/paths.hpp"

namespace fusewise::test {
namespace {

using oracle::Dice;

bool is_float8(DType dtype) { return dtype == float8_e4m3fn || dtype == float8_e5m2; }

/// The reference's sums in the dtype that the accumulator has.
Tensor as_accumulator(const Tensor& sums, DType factors) {
  if (kind_of(factors) == Kind::complex) return eval(astype(sums, factors));
  return eval(astype(real(sums), factors == int8 ? int32 : result_type(factors, float32)));
}

class RandomProducts : public testing::TestWithParam<std::tuple<Route, int>> {
 protected:
  void SetUp() override { SKIP_UNLESS_PRESENT(route().device); }

  static Route route() { return std::get<Route>(GetParam()); }

  /// Draws `a_` and `b_`, and returns their product.
  Expr draw_product(bool is_exact) {
    dtype_ = dice_.percent(50)
                 ? dice_.pick({float16, bfloat16, bfloat16, int8, float8_e4m3fn, float8_e5m2})
                 : dice_.pick({float32, float32, float64, complex64, complex128});
    const auto [left, right] = random_factor_shapes(dice_);
    a_ = draw_factor(left, dtype_, is_exact);
    b_ = draw_factor(right, is_float8(dtype_) ? float8_e4m3fn : dtype_, is_exact);
    MatmulOptions options{route().path};
    if (dice_.percent(15)) options.split_k = static_cast<int>(dice_.between(2, 5));
    return matmul(a_, b_, options);
  }

  Expr draw_factor(const Shape& shape, DType dtype, bool is_exact) {
    const Tensor values = random_factor(dice_, shape, dtype, is_exact);
    const Expr stored = place_at_random(dice_, values, route().device).view;
    return dice_.percent(10) ? astype(stored * 1, dtype) : stored;
  }

  Dice dice_{static_cast<std::uint64_t>(std::get<int>(GetParam()) * 1000) + route().name.size()};
  DType dtype_ = float32;
  Expr a_ = 0, b_ = 0;
};

TEST_P(RandomProducts, OfExactDataGiveTheBitsOfTheDefinition) {
  for (int trial = 0; trial < 5; ++trial) {
    const Expr product = draw_product(true);
    const Tensor sums = as_accumulator(oracle::multiply_by_definition(a_, b_).values, dtype_);
    const oracle::Epilogue& epilogue = random_epilogue(dice_, kind_of(dtype_) == Kind::complex);
    const DType operands = dtype_ == int8 || is_float8(dtype_) ? float32 : dtype_;

    // Each side draws the same operands and output layouts.
    Dice twin = dice_;
    const std::vector<Expr> actual = epilogue.apply(product, operands, dice_);
    const std::vector<Expr> expected = epilogue.apply(sums, operands, twin);
    std::vector<Tensor> views, wholes;
    std::vector<oracle::Placed> references;
    for (std::size_t i = 0; i < actual.size(); ++i) {
      const Tensor blank = eval(zeros(actual[i].shape(), {actual[i].dtype()}));
      const auto [view, whole] = place_at_random(dice_, blank, route().device);
      views.push_back(view);
      wholes.push_back(whole);
      references.push_back(place_at_random(twin, blank, cpu()));
      eval(expected[i], {.out = references[i].view});
    }
    SCOPED_TRACE(testing::Message() << a_ << " @ " << b_ << ", " << epilogue.name << '\n'
                                    << to_string(explain(actual, {.out = views}), false));
    eval(actual, {.out = views});
    for (std::size_t i = 0; i < actual.size(); ++i) {
      // The sign of a complex sum that is zero depends on its order. Adding 0 drops it.
      const auto comparable = [](const Tensor& x) {
        return kind_of(x.dtype()) == Kind::complex ? eval(x.to(cpu()) + 0) : x;
      };
      EXPECT_TRUE(same_bits(comparable(wholes[i]), comparable(references[i].whole)));
    }
  }
}

TEST_P(RandomProducts, StayWithinTheStatedBound) {
  const Expr product = draw_product(false);
  const oracle::Sums sums = oracle::multiply_by_definition(a_, b_);
  const auto depth = static_cast<double>(a_.shape().back());
  const double unit = dtype_ == float64 || dtype_ == complex128 ? 0x1p-52 : 0x1p-23;
  const double bound = dtype_ == int8 ? 0 : (depth + 2) * unit + (is_float8(dtype_) ? 0x1p-9 : 0);

  const Tensor actual = eval(astype(product, complex128)).to(cpu());
  const std::vector<double> errors = values<double>(abs(actual - sums.values));
  for (std::size_t i = 0; i < errors.size(); ++i) {
    ASSERT_LE(errors[i], bound * sums.magnitudes[i]) << a_ << " @ " << b_ << " at " << i;
  }
}

/// A GPU gets fewer, since each of its kernels takes a second to compile.
std::vector<std::tuple<Route, int>> seeds_of_routes() {
  std::vector<std::tuple<Route, int>> all;
  for (const Route& route : routes) {
    const int on_cpu = route.path == MatmulPath::automatic ? 32 : 8;
    const int seeds = route.device == cpu() ? on_cpu : on_cpu / 5;
    for (int seed = 0; seed < seeds; ++seed) all.emplace_back(route, seed);
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(, RandomProducts, testing::ValuesIn(seeds_of_routes()),
                         [](const auto& test) {
                           return std::string(std::get<Route>(test.param).name) + "_" +
                                  std::to_string(std::get<int>(test.param));
                         });

struct LargeCase {
  DType dtype;
  Shape batch;
  std::int64_t rows, columns, depth;
};

void PrintTo(const LargeCase& large, std::ostream* stream) { *stream << large.dtype; }

using LargeProducts_cuda = testing::TestWithParam<LargeCase>;  // NOLINT(*-identifier-naming)

// Enough tiles for each block to take several, and for every tiling to be chosen. The CPU's
// products, which the tests above hold to the definition, are the reference.
TEST_P(LargeProducts_cuda, EqualTheCpusInEveryOrientation) {
  SKIP_UNLESS_PRESENT(cuda(0));
  const LargeCase& large = GetParam();
  const auto draw = [&](std::int64_t rows, std::int64_t columns, int seed, DType dtype) {
    Shape shape = large.batch;
    shape.push_back(rows);
    shape.push_back(columns);
    return eval(astype(random::integers(shape, {.seed = seed, .low = -3, .high = 4}), dtype));
  };
  const Tensor a = draw(large.rows, large.depth, 1, large.dtype);
  const Tensor b = draw(large.depth, large.columns, 2, large.dtype);
  const Tensor c = draw(large.rows, large.columns, 3, bfloat16);
  const Tensor expected = eval(linear_combination_relu(matmul(a, b), c, 1.5, 0.5, 1));

  const auto on_gpu = [](const Tensor& x, bool is_transposed) {
    return is_transposed ? matrix_transpose(eval(matrix_transpose(x)).to(cuda(0))) : x.to(cuda(0));
  };
  for (int orientation = 0; orientation < 4; ++orientation) {
    const Expr product = matmul(on_gpu(a, orientation / 2 == 1), on_gpu(b, orientation % 2 == 1),
                                {MatmulPath::fused});
    const Tensor in_place = c.to(cuda(0));
    eval(linear_combination_relu(product, in_place, 1.5, 0.5, 1), {.out = in_place});
    EXPECT_TRUE(same_bits(in_place, expected)) << to_string(explain(product), false);
  }
}

INSTANTIATE_TEST_SUITE_P(, LargeProducts_cuda,
                         testing::Values(LargeCase{bfloat16, {}, 4400, 3832, 4104},
                                         LargeCase{bfloat16, {}, 6000, 3000, 520},
                                         LargeCase{float16, {7}, 600, 1000, 584},
                                         LargeCase{float16, {}, 40, 30'000, 1000},
                                         LargeCase{int8, {}, 4000, 4088, 4112},
                                         LargeCase{int8, {5}, 1100, 2001, 560},
                                         LargeCase{float8_e4m3fn, {}, 3000, 3000, 1040},
                                         LargeCase{float8_e5m2, {}, 20, 20'000, 528}));

}  // namespace
}  // namespace fusewise::test
