// Each pass alone, by the printed form of what it makes.

#include "rewrite/passes.hpp"

#include "support/testing.hpp"

namespace fusewise::rewrite {
namespace {

using testing::HasSubstr;
using testing::Not;

Expr input(std::size_t position, const Shape& shape, DType dtype = float32) {
  return make_node(Node::Parameter{position}, dtype, shape, {},
                   {.keeps_bits = true, .device = cpu()});
}

/// It starts with a new line, as the raw strings do.
std::string after(Graph (*pass)(Graph), std::initializer_list<Expr> exprs) {
  return "\n" + to_string(pass(Graph(exprs)));
}

Graph unchanged(Graph graph) { return graph; }

Graph all_passes(Graph graph) {
  std::pmr::vector<Expr> compared;
  return run_passes(std::move(graph), compared, {});
}

template <auto pass>
Graph alone(Graph graph) {
  std::pmr::vector<Expr> compared;
  return pass(std::move(graph), compared);
}

TEST(LogicalGraph, HoldsWhatWasWritten) {
  const Expr x = input(0, {4, 6});
  EXPECT_EQ(after(unchanged, {softmax(matrix_transpose(flip(concat({x, x}) * 2, {0})))}), R"(
%0 = tensor #0: float32[4, 6]
%1 = concat(%0, %0) axis 0: float32[8, 6]
%2 = scalar 2: int64[]
%3 = multiply(%1, %2): float32[8, 6]
%4 = view(%3) [7 + -1*i0, i1]: float32[8, 6]
%5 = view(%4) [i1, i0]: float32[6, 8]
%6 = softmax(%5) axes (1,): float32[6, 8]
return %6
)");
}

TEST(LogicalGraph, IsNotChangedByThePasses) {
  const Expr x = input(0, {4, 6});
  const Expr y = var(pad(x, {{1, 1}, {0, 2}}) + 1, 1);
  const std::string before = after(unchanged, {y});
  EXPECT_NE(after(all_passes, {y}), before);
  EXPECT_EQ(after(unchanged, {y}), before);
}

TEST(ExpandComposites, WritesOutTheFormula) {
  EXPECT_EQ(after([](Graph graph) { return expand_composites(std::move(graph)); },
                  {log_softmax(input(0, {4, 6}), 0)}),
            R"(
%0 = tensor #0: float32[4, 6]
%1 = max(%0) axes (0,): float32[1, 6]
%2 = subtract(%0, %1): float32[4, 6]
%3 = exp(%2): float32[4, 6]
%4 = sum(%3) axes (0,): float32[1, 6]
%5 = log(%4): float32[1, 6]
%6 = subtract(%2, %5): float32[4, 6]
return %6
)");
}

TEST(ExpandComposites, KeepsTheTypeThatWasPromised) {
  std::vector<Expr> operands{full({4, 6}, 0.1)};
  for (const DType dtype : {bool_, int4, int64, bfloat16, float8_e5m2, float32, float64}) {
    operands.push_back(input(0, {4, 6}, dtype));
  }
  for (const Expr& x : operands) {
    for (const Expr& y :
         {softmax(x), log_softmax(x), logsumexp(x, 1), layer_norm(x, {6}), rms_norm(x, {4, 6}),
          var(x), stddev(x, 0), argmax(x, 1), argmin(x), put(x, input(1, {3}, int32), false, 1)}) {
      const Graph graph = expand_composites(Graph({y}));
      const Node &promised = node_of(y), &made = graph.node(graph.roots()[0]);
      const auto type = [](const Node& node) {
        return std::tuple(node.dtype, node.shape, node.is_weak, node.keeps_bits, node.is_untyped,
                          node.device);
      };
      EXPECT_EQ(type(made), type(promised)) << after(unchanged, {y});
    }
  }
}

TEST(ExpandMasks, PutsBordersAroundTheInside) {
  const Expr x = input(0, {5}), fill = input(1, {});
  View view{{4}};
  view.follow(0, 0, -1, 2);  // -1, 1, 3, 5
  EXPECT_EQ(
      after(expand_masks, {make_node(Node::MaskedView{&view}, float32, view.shape, {x, fill})}), R"(
%0 = tensor #1: float32[]
%1 = view(%0) []: float32[1]
%2 = tensor #0: float32[5]
%3 = view(%2) [1 + 2*i0]: float32[2]
%4 = view(%0) []: float32[1]
%5 = concat(%1, %3, %4) axis 0: float32[4]
return %5
)");
}

TEST(WidenUntyped, GivesEachConsumerItsOwnPrecision) {
  const Expr tenths = where(input(0, {4}, bool_), 0.1, 0.2);
  EXPECT_EQ(after(widen_untyped, {tenths * input(1, {4}, float64), tenths}), R"(
%0 = tensor #0: bool[4]
%1 = scalar 0.1: float64[]
%2 = scalar 0.2: float64[]
%3 = where(%0, %1, %2): float64[4]
%4 = tensor #1: float64[4]
%5 = multiply(%3, %4): float64[4]
%6 = where(%0, %1, %2): float32[4]
return %5, %6
)");
}

TEST(SplitReductions, TakesTheLongestAxisFirstAndOfEqualOnesTheLast) {
  EXPECT_EQ(after(split_reductions, {sum(input(0, {5, 9, 5}), {}, {.keepdims = true})}), R"(
%0 = tensor #0: float32[5, 9, 5]
%1 = sum(%0) axes (1,): float32[5, 1, 5]
%2 = sum(%1) axes (2,): float32[5, 1, 1]
%3 = sum(%2) axes (0,): float32[1, 1, 1]
return %3
)");
}

TEST(SplitReductions, CarriesAWholeTupleFromAxisToAxis) {
  const std::vector<Expr> best =
      reduce_node(ops::Reducer::argmax, {input(0, {5, 9}, uint64), input(1, {5, 9}, int64)}, 0b11);
  EXPECT_EQ(after(split_reductions, {best[1]}), R"(
%0 = tensor #0: uint64[5, 9]
%1 = tensor #1: int64[5, 9]
%2 = argmax(%0, %1) axes (1,): uint64[5, 1]
%3 = result(%2) 0: uint64[5, 1]
%4 = result(%2) 1: int64[5, 1]
%5 = argmax(%3, %4) axes (0,): uint64[1, 1]
%6 = result(%5) 1: int64[1, 1]
return %6
)");
}

TEST(SplitReductions, UnrollsSeveralTinyAxes) {
  EXPECT_THAT(after(split_reductions, {max(input(0, {100, 2, 3}), {1, 2})}), Not(HasSubstr("max")));
}

TEST(UnrollShortReductions, KeepsThePairwiseOrder) {
  EXPECT_EQ(after(unroll_short_reductions, {sum(input(0, {1000, 3}), 1, {.keepdims = true})}), R"(
%0 = tensor #0: float32[1000, 3]
%1 = view(%0) [i0, 0]: float32[1000, 1]
%2 = view(%0) [i0, 1]: float32[1000, 1]
%3 = combine(%1, %2): float32[1000, 1]
%4 = view(%0) [i0, 2]: float32[1000, 1]
%5 = combine(%3, %4): float32[1000, 1]
return %5
)");
}

TEST(UnrollShortReductions, TakesALongerAxisOnlyAmongAllPairs) {
  const auto distances = [](const Shape& left, const Shape& right) {
    return after(unroll_short_reductions, {sum(abs(input(0, left) - input(1, right)), 2)});
  };
  EXPECT_THAT(distances({100, 1, 8}, {1, 100, 8}), Not(HasSubstr("sum")));
  EXPECT_THAT(distances({100, 100, 8}, {100, 100, 8}), HasSubstr("sum"));
  EXPECT_THAT(distances({100, 1, 17}, {1, 100, 17}), HasSubstr("sum"));
}

TEST(HoistReshapes, LeavesAJoinOfBroadcastAxesToTheOutput) {
  const Expr scaled = input(0, {6, 10}) * input(1, {6, 1});
  EXPECT_EQ(after(hoist_reshapes, {reshape(scaled, {60}) + input(2, {60})}), R"(
%0 = tensor #0: float32[6, 10]
%1 = tensor #1: float32[6, 1]
%2 = multiply(%0, %1): float32[6, 10]
%3 = tensor #2: float32[60]
%4 = reshape(%3): float32[6, 10]
%5 = add(%2, %4): float32[6, 10]
%6 = reshape(%5): float32[60]
return %6
)");
}

TEST(HoistReshapes, LeavesAJoinOfDenseAxes) {
  const Expr y = reshape(exp(input(0, {6, 10})), {60}) + input(1, {60});
  EXPECT_EQ(after(hoist_reshapes, {y}), after(unchanged, {y}));
}

TEST(PrepareDivisors, TakesOnlyThoseThatElementsShare) {
  const Expr x = input(0, {4, 6}), i = input(1, {4, 6}, int32);
  const auto changes = [](const Expr& y) {
    const Graph graph = prepare_divisors(Graph({y}));
    return &graph.node(graph.roots()[0]) != &node_of(y);
  };
  for (const Expr& y : {x / input(2, {4, 1}), floor_divide(i, 7), remainder(i, 7)})
    EXPECT_TRUE(changes(y)) << after(unchanged, {y});
  for (const Expr& y : {x / input(2, {6}), floor_divide(i, i), remainder(x, 7)})
    EXPECT_FALSE(changes(y)) << after(unchanged, {y});
}

TEST(SumColumnsWithRows, NeedsBothSumsAndRoomForARow) {
  const auto joins = [](std::initializer_list<Expr> exprs, std::int64_t room) {
    const Setting setting{.max_summed_row_bytes = room,
                          .has_contiguous_rows = [](std::size_t) { return true; },
                          .min_summed_size = 1 << 23};
    const std::optional<Graph> joined = sum_columns_with_rows(Graph(exprs), setting);
    return joined && to_string(*joined).find("partial_sums") != std::string::npos;
  };
  const Expr x = input(0, {8192, 2048});
  EXPECT_TRUE(joins({sum(x, 0), sum(x, 1)}, 32 << 10));
  EXPECT_FALSE(joins({sum(x, 0), sum(x, 1)}, 0));
  EXPECT_FALSE(joins({sum(x, 0)}, 32 << 10));
  EXPECT_FALSE(joins({sum(x, 0), sum(input(1, {8192, 2048}), 1)}, 32 << 10));
}

TEST(ComposeViews, LeavesOneViewOrNone) {
  const Expr x = input(0, {4, 6});
  EXPECT_EQ(after(compose_views,
                  {slice(slice(x, 1, {1}), 1, {1, {}, 2}), matrix_transpose(matrix_transpose(x)),
                   reshape(reshape(x, {24}), {4, 6})}),
            R"(
%0 = tensor #0: float32[4, 6]
%1 = view(%0) [i0, 2 + 2*i1]: float32[4, 2]
return %1, %0, %0
)");
}

TEST(SinkGathers, ComputesOnlyWhatIsTaken) {
  const Expr x = input(0, {1000}), few = input(1, {3}, int64), many = input(1, {5000}, int64);
  EXPECT_THAT(after(sink_gathers, {take(exp(x), few, 0, {TakeMode::fill})}),
              HasSubstr("exp(%7): float32[3]"));
  EXPECT_THAT(after(sink_gathers, {take(exp(x), many, 0, {TakeMode::fill})}),
              HasSubstr("exp(%1): float32[1000]"));
}

TEST(HoistConcats, CutsTheOtherOperands) {
  EXPECT_EQ(after(hoist_concats, {concat({input(0, {5}), input(1, {2})}) + input(2, {7})}), R"(
%0 = tensor #0: float32[5]
%1 = tensor #2: float32[7]
%2 = view(%1) [i0]: float32[5]
%3 = add(%0, %2): float32[5]
%4 = tensor #1: float32[2]
%5 = view(%1) [5 + i0]: float32[2]
%6 = add(%4, %5): float32[2]
%7 = concat(%3, %6) axis 0: float32[7]
return %7
)");
}

TEST(HoistConcats, LeavesOneOfManyPieces) {
  const Expr y = exp(concat(std::vector<Expr>(33, input(0, {5}))));
  EXPECT_EQ(after(hoist_concats, {y}), after(unchanged, {y}));
}

TEST(MergeCommonSubexpressions, MergesEqualWorkButNoScalars) {
  const Expr x = input(0, {4, 4});
  EXPECT_EQ(after(alone<merge_common_subexpressions>, {matmul(x * 2, x) + matmul(x * 2, x) * 2}),
            R"(
%0 = tensor #0: float32[4, 4]
%1 = scalar 2: int64[]
%2 = multiply(%0, %1): float32[4, 4]
%3 = matmul(%2, %0): float32[4, 4]
%4 = scalar 2: int64[]
%5 = multiply(%3, %4): float32[4, 4]
%6 = add(%3, %5): float32[4, 4]
return %6
)");
}

TEST(MergeCommonSubexpressions, TellsApartWhatDiffersInAnyAttribute) {
  const Expr x = input(0, {4, 4}), i = input(1, {4, 4}, int64);
  const std::vector<std::pair<Expr, Expr>> pairs{
      {x * 0.0, x * -0.0},
      {i + 0, i + 0.0},
      {astype(x, int8), astype(x, int8, {.rounding = Rounding::nearest_even})},
      {matmul(x, x), matmul(x, x, {.tf32 = true})},
      {flip(x, {0}), flip(x, {1})},
      {concat({x, x}, 0), concat({x, x}, 1)},
      {softmax(x, 0), softmax(x, 1)},
      {var(x, 0, {.keepdims = true}), var(x, 0, {.correction = 1, .keepdims = true})},
      {take_along_axis(x, i, 0), take_along_axis(x, i, 1)}};
  for (const auto& [a, b] : pairs) {
    const Graph graph = alone<merge_common_subexpressions>(Graph({a, b}));
    EXPECT_NE(graph.roots()[0], graph.roots()[1]) << to_string(graph);
  }
}

TEST(SpecializeExp, NeedsTheMaximumOfItsOwnOperand) {
  const Expr x = input(0, {4, 6}), y = input(1, {4, 6});
  EXPECT_THAT(after(specialize_exp, {exp(x - max(x, 1, {.keepdims = true}))}),
              HasSubstr("exp_nonpositive"));
  for (const Expr& other : {max(y, 1, {.keepdims = true}), min(x, 1, {.keepdims = true})}) {
    EXPECT_THAT(after(specialize_exp, {exp(x - other)}), Not(HasSubstr("exp_nonpositive")));
  }
}

}  // namespace
}  // namespace fusewise::rewrite
