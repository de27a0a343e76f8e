// Shapes and layouts that reach every schedule of a reduction, bit for bit against the oracle.

#include <numeric>

#include "oracle/random_case.hpp"
#include "oracle/reductions.hpp"
#include "support/testing.hpp"

namespace fusewise::oracle {
namespace {

enum class Layout : std::uint8_t { dense, misaligned, strided, reversed, transposed, broadcast };

struct Workload {
  Shape shape;
  Axes axes;
  DType dtype = float32;
  Layout layout = Layout::dense;
};

void PrintTo(const Workload& workload, std::ostream* stream) {
  constexpr std::array layouts = {"dense",    "misaligned", "strided",
                                  "reversed", "transposed", "broadcast"};
  *stream << layouts.at(static_cast<std::size_t>(workload.layout)) << '_' << workload.dtype;
  for (const std::int64_t extent : workload.shape) *stream << '_' << extent;
  *stream << "_over";
  for (const std::int64_t axis : workload.axes) *stream << '_' << axis;
}

std::vector<Workload> workloads() {
  using enum Layout;
  return {
      // Many short rows.
      {{5003, 2}, {1}},
      {{5003, 3}, {1}},
      {{2001, 7}, {1}},
      {{1001, 16}, {1}},
      {{301, 33}, {1}},
      {{401, 13}, {1}, bfloat16},
      {{301, 29}, {1}, int16},
      {{301, 128}, {1}, bfloat16},
      {{67, 500}, {1}},
      {{67, 592}, {1}},
      {{301, 48}, {1}, int8},
      // A row for each block, and then rows that outgrow the registers and the caches.
      {{37, 1025}, {1}},
      {{37, 9001}, {1}, bfloat16},
      {{9, 4096}, {1}},
      {{9, 4096}, {1}, bfloat16},
      {{9, 3000}, {1}, float64},
      {{5, 8191}, {1}, int32},
      {{5, 12'288}, {1}},
      {{3, 50'257}, {1}, bfloat16},
      {{2, 131'073}, {1}},
      {{2, 262'145}, {1}},
      // Whole tensors.
      {{4099}, {0}},
      {{600'001}, {0}},
      {{150'000}, {0}, float64},
      {{300, 500}, {0, 1}, bfloat16},
      {{17, 33, 33}, {0, 1, 2}},
      // Columns.
      {{2, 5000}, {0}},
      {{33, 1031}, {0}},
      {{64, 1024}, {0}, bfloat16},
      {{1500, 128}, {0}},
      {{700, 66}, {0}, float64},
      {{900, 80}, {0}, uint8},
      {{70'001, 3}, {0}},
      // Middle and outer axes.
      {{7, 129, 40}, {1}},
      {{23, 5, 43}, {1}, float16},
      {{19, 7, 40}, {1}, int32},
      {{4, 9001, 6}, {1}},
      {{50, 301, 2}, {1}, int64},
      {{40, 12, 25}, {0, 2}},
      // Many planes of a few short rows, across them and along them.
      {{1009, 7, 12}, {1}, bfloat16},
      {{3, 211, 19, 5}, {2}},
      {{1009, 5, 21}, {2}, float32, broadcast},
      // Layouts, along rows and across them.
      {{21, 1024}, {1}, float32, misaligned},
      {{200'001}, {0}, uint8, misaligned},
      {{41, 993}, {1}, int8},
      {{41, 1024}, {1}, uint8, misaligned},
      {{301, 67}, {1}, uint8},
      {{41, 515}, {1}, float16},
      {{3, 8192}, {1}, bfloat16, misaligned},
      {{300, 64}, {0}, bfloat16, misaligned},
      {{21, 777}, {1}, float32, strided},
      {{300, 65}, {0}, float32, strided},
      {{21, 2048}, {1}, float32, reversed},
      {{301, 64}, {0}, float32, reversed},
      {{96, 515}, {1}, float32, transposed},
      {{515, 96}, {0}, float32, transposed},
      {{20, 31, 45}, {0, 1, 2}, float32, transposed},
      {{21, 1000}, {1}, float32, broadcast},
      {{1001, 24}, {0}, float32, broadcast},
  };
}

/// Random numbers in the workload's layout.
Placement place(const Workload& workload) {
  const auto& [shape, axes, dtype, layout] = workload;
  Placement placement = dense(dtype, shape);
  Strides& strides = placement.strides;
  if (layout == Layout::misaligned) placement.offset = 1;
  if (layout == Layout::reversed) placement.offset = count(shape) - 1;
  for (std::int64_t& stride : strides)
    stride *= layout == Layout::strided ? 3 : layout == Layout::reversed ? -1 : 1;
  if (layout == Layout::broadcast) strides[0] = 0;
  if (layout == Layout::transposed)
    std::exclusive_scan(shape.begin(), shape.end(), strides.begin(), 1, std::multiplies());
  placement.buffer->resize(placement.reach());
  // Over this many octaves even the sums of bfloat16 round.
  Dice(count(shape)).fill_finite(*placement.buffer, dtype, 10);
  return placement;
}

using Program = std::vector<Term> (*)(const Term& x, const Axes& axes);

/// One pass, with nothing to write for each element.
std::vector<Term> plain(const Term& x, const Axes& axes) {
  return {reduce(x, {Reducer::sum, axes})};
}

/// The three passes of a softmax, in exact operations.
std::vector<Term> row_program(const Term& x, const Axes& axes) {
  const Term lowered =
      oracle::apply(rule_named("subtract"), {x, reduce(x, {Reducer::max, axes, true})});
  const Term total = reduce(lowered, {Reducer::sum, axes, true});
  return {oracle::apply(rule_named("multiply"), {lowered, total}), total};
}

/// Folds of two widths in one pass.
std::vector<Term> statistics(const Term& x, const Axes& axes) {
  return {reduce(x, {Reducer::argmin, axes}), reduce(x, {Reducer::mean, axes})};
}

Case case_of(const Workload& workload, Program program) {
  const Placement placement = place(workload);
  Case test;
  test.inputs = {{input("x", placement), placement}};
  test.results = program(test.inputs[0].term, workload.axes);
  for (const Term& result : test.results) {
    // Storing a total in 16 bits would hide the order of its additions.
    const DType dtype =
        result->shape == workload.shape ? result->dtype : computed_as(result->dtype);
    Bytes& bytes = *test.outputs.emplace_back(dense(dtype, result->shape)).buffer;
    bytes.assign(bytes.size() + 256, 0xa5);  // The margin shows a write past the end.
  }
  return test;
}

class Schedules : public testing::TestWithParam<std::tuple<Workload, Device>> {
 protected:
  void SetUp() override { SKIP_UNLESS_PRESENT(device()); }

  static const Workload& workload() { return std::get<0>(GetParam()); }
  static Device device() { return std::get<1>(GetParam()); }
};

auto on_each_device(const std::vector<Workload>& table) {
  return testing::Combine(testing::ValuesIn(table), testing::Values(cpu(), cuda(0)));
}

std::string name_of(const testing::TestParamInfo<Schedules::ParamType>& trial) {
  return testing::PrintToString(std::get<0>(trial.param)) + "_" +
         test::device_label(std::get<1>(trial.param));
}

using ReductionSchedules = Schedules;
INSTANTIATE_TEST_SUITE_P(, ReductionSchedules, on_each_device(workloads()), name_of);

TEST_P(ReductionSchedules, Sum) {
  EXPECT_TRUE(agrees_with_oracle(case_of(workload(), plain), device()));
}

TEST_P(ReductionSchedules, BroadcastBack) {
  EXPECT_TRUE(agrees_with_oracle(case_of(workload(), row_program), device()));
}

class MixedFoldSchedules : public Schedules {};
INSTANTIATE_TEST_SUITE_P(, MixedFoldSchedules,
                         on_each_device({{{301, 33}, {1}},
                                         {{2, 131'073}, {1}},
                                         {{2, 262'145}, {1}},
                                         {{1500, 128}, {0}},
                                         {{30'001, 3}, {0}, float64}}),
                         name_of);

TEST_P(MixedFoldSchedules, FindAPositionBesideAMean) {
  EXPECT_TRUE(agrees_with_oracle(case_of(workload(), statistics), device()));
}

/// Folds of the input's own width, in any order.
std::vector<Term> extremes(const Term& x, const Axes& axes) {
  return {reduce(x, {Reducer::min, axes}), reduce(x, {Reducer::max, axes})};
}

// The CPU combines groups of up to 8 vectors in registers. Here the last group is ragged, for each
// size of group and each width of lane.
TEST(ReducingKernels, AgreeWithTheOracleOnPartialChunks) {
  for (const DType dtype : {bool_, int8, uint16, float32, float64}) {
    for (const std::int64_t length : {5, 13, 31, 47, 127, 129, 1031}) {
      const std::int64_t rows = 5000 / length | 1;
      for (const Workload& workload :
           {Workload{{rows, length}, {1}, dtype}, Workload{{length, rows}, {0}, dtype}}) {
        for (const Program program : {plain, extremes}) {
          EXPECT_TRUE(agrees_with_oracle(case_of(workload, program), cpu()))
              << testing::PrintToString(workload);
        }
      }
    }
  }
}

// Some schedules need more rows than a GPU runs at once, or more bytes than a cache holds. The
// oracle is slow, so these repeat a few rows or columns many times.
class HugeSchedules : public Schedules {};
INSTANTIATE_TEST_SUITE_P(, HugeSchedules,
                         on_each_device({{{7, 1024}, {1}},
                                         {{3, 20'000}, {1}, bfloat16},
                                         {{3, 50'257}, {1}},
                                         {{3, 70'000}, {1}},
                                         {{4100, 7}, {0}},
                                         {{40'001, 7}, {0}}}),
                         name_of);

Tensor repeated(const Tensor& x, std::int64_t axis, std::int64_t times) {
  Shape shape = x.shape();
  shape[axis] *= times;
  const Shape copies = with_axis(x.shape(), axis, times);
  return reshape(contiguous(fusewise::broadcast_to(fusewise::expand_dims(x, axis), copies)), shape);
}

Tensor oracle_tensor(const Term& term) {
  const Placement placement = dense(term->dtype, term->shape);
  for_each_index(term->shape, [&](const Dims& index) {
    placement.write(*placement.buffer, index, stored_bits(term, index, term->dtype));
  });
  return placement.in(from_vector(*placement.buffer));
}

void expect_agreement_when_repeated(const Workload& workload, Program program, Device device) {
  const std::int64_t axis = 1 - workload.axes[0];
  const std::int64_t times = 10'000'000 / count(workload.shape) / 8 * 8 + 8;
  const Case few = case_of(workload, program);
  const Term& x = few.inputs[0].term;
  std::map<Term, Built> known{{x, repeated(oracle_tensor(x), axis, times).to(device)}};
  std::vector<Expr> exprs;
  exprs.reserve(few.results.size());
  for (const Term& result : few.results) exprs.push_back(to_expr(result, known));
  const std::vector<Tensor> results = eval(exprs);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Tensor expected = oracle_tensor(few.results[i]);
    EXPECT_TRUE(
        test::same_bits(results[i], repeated(expected, expected.ndim() == 1 ? 0 : axis, times)));
  }
}

TEST_P(HugeSchedules, Sum) { expect_agreement_when_repeated(workload(), plain, device()); }

TEST_P(HugeSchedules, BroadcastBack) {
  expect_agreement_when_repeated(workload(), row_program, device());
}

}  // namespace
}  // namespace fusewise::oracle
