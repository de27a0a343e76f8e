// Attention from C++, and its bits. python/tests/test_attention*.py cover its shapes and options.

#include "oracle/attention.hpp"

#include "support/product_trials.hpp"

namespace fusewise::test {
namespace {

using oracle::AttentionCase;
using oracle::Spread;

const EvalOptions portable{.precision = Precision::portable};

class AttentionOrder : public OnProductTrials {
 protected:
  /// Causal, and long enough for a few chunks.
  AttentionCase draw_case(std::int64_t queries, Spread of_values = Spread::moderate) {
    constexpr std::array<std::array<std::int64_t, 2>, 4> sizes{
        {{64, 64}, {200, 72}, {128, 128}, {5, 19}}};
    const auto [size, value_size] = sizes.at(seed());
    const std::int64_t keys =
        bit_width(dtype()) == 16 ? dice_.between(2100, 2400) : dice_.between(600, 900);
    return {draw({queries, size}), draw({keys, size}), draw({keys, value_size}, dtype(), of_values),
            1 / std::sqrt(size),
            eval(arange(keys) <= expand_dims(arange(keys - queries, keys), 1))};
  }

  /// The oracle is slow, so it gets only a few of the queries.
  static void expect_bits(AttentionCase head, const AttentionOptions& options) {
    const auto [output, lse] =
        attention_and_lse(head.q.to(device()), head.k.to(device()), head.v.to(device()), options);
    const std::vector actual = eval({unrounded(output), lse}, portable);

    const std::int64_t queries = head.q.shape()[0];
    const auto some = [&](const Tensor& x) { return slice(x, 0, {0, queries, queries / 3 + 1}); };
    head.q = some(head.q);
    head.mask = some(head.mask);
    if (head.bias) head.bias = some(*head.bias);
    const auto [expected_output, expected_lse] = attend_in_order(head);
    SCOPED_TRACE(testing::Message() << queries << " queries, scale " << head.scale);
    EXPECT_TRUE(same_bits(some(actual[0].to(cpu())), expected_output));
    EXPECT_TRUE(same_bits(some(actual[1].to(cpu())), expected_lse));
  }
};

INSTANTIATE_TEST_SUITE_P(, AttentionOrder,
                         testing::ValuesIn(product_trials({float16, bfloat16, float32, float64}, 4,
                                                          2)),
                         testing::PrintToStringParamName());

TEST_P(AttentionOrder, HoldsForAnyScale) {
  for (const std::int64_t queries : {2, 290}) {
    AttentionCase head = draw_case(queries);
    expect_bits(head, {.causal = true});
    // The reference seldom moves; it is too large to fold; the scale cannot wait, twice.
    for (const double scale : {0.02, 9.0, -0.1, 1e-7}) {
      head.scale = scale;
      expect_bits(head, {.causal = true, .scale = scale});
    }
  }
}

TEST_P(AttentionOrder, HoldsForTinyAndWidelySpreadValues) {
  for (const std::int64_t queries : {2, 290}) {
    for (const Spread spread : {Spread::tiny, Spread::wide})
      expect_bits(draw_case(queries, spread), {.causal = true});
  }
}

TEST_P(AttentionOrder, HoldsUnderAScoreAndAMaskThatHidesNaNs) {
  if (seed() == 1 && device() != cpu()) GTEST_SKIP() << "One head size is enough.";
  for (const std::int64_t queries : {2, 290}) {
    AttentionCase head = draw_case(queries);
    const Expr key = arange(head.k.shape()[0]);
    const Expr is_hidden = (key < 150) | (remainder(key, 37) == 0) | ((key > 250) & (key < 530));
    head.k = eval(where(expand_dims(is_hidden, 1), nan, head.k));
    head.v = eval(where(expand_dims(is_hidden, 1), nan, head.v));
    head.bias = draw(head.mask.shape(), oracle::computed_as(dtype()));
    head.mask = eval(head.mask & !is_hidden & (abs(*head.bias) < 4));
    const Tensor bias = head.bias->to(device());
    expect_bits(head, {.score = [&](const Expr& s, const ScorePosition&) { return s + bias; },
                       .mask = head.mask.to(device())});
  }
}

TEST_P(AttentionOrder, HoldsForTheGradients) {
  constexpr std::int64_t queries = 200, keys = 270;
  const std::int64_t size = 3 + 2 * static_cast<std::int64_t>(seed());
  AttentionCase head{draw({queries, size}), draw({keys, size}), draw({keys, 6}), 0,
                     eval(arange(keys) <= expand_dims(arange(keys - queries, keys), 1))};
  const Tensor cotangent = draw({queries, 6});
  const auto expect_gradients = [&](AttentionOptions options) {
    options.causal = true, options.scale = head.scale;
    const std::vector<Expr> inputs{head.q.to(device()), head.k.to(device()), head.v.to(device())};
    const std::vector found = vjp({attention(inputs[0], inputs[1], inputs[2], options)}, inputs,
                                  {cotangent.to(device())});
    const std::vector actual =
        eval({unrounded(found[0]), unrounded(found[1]), unrounded(found[2])}, portable);
    for (std::size_t i = 0; const Tensor& expected : differentiate_in_order(head, cotangent))
      EXPECT_TRUE(same_bits(actual[i++].to(cpu()), expected)) << "scale " << head.scale;
  };
  // Some references are too large to fold; the scale cannot wait.
  for (const double scale : {0.02, 40.0, -0.1}) {
    head.scale = scale;
    expect_gradients({});
  }
  head.bias = draw(head.mask.shape(), oracle::computed_as(dtype()));
  const Tensor bias = head.bias->to(device());
  expect_gradients({.score = [&](const Expr& s, const ScorePosition&) { return s + bias; }});
}

SUITE_OF_PRODUCT_TRIALS(AttentionInvariance, {float16, bfloat16, float32}, 1, 1);

TEST_P(AttentionInvariance, GivesStepsOverAPagedCacheTheBitsOfAPrefill) {
  constexpr std::int64_t tokens = 1100, page = 32, pages = 40, size = 64;
  const Tensor q = eval(draw({1, 6, tokens, size}) / 8).to(device());
  const Tensor k = draw({1, 2, tokens, size}), v = draw({1, 2, tokens, size});
  const Expr prefill = unrounded(attention(q, k.to(device()), v.to(device()), {.causal = true}));
  const Tensor whole = eval(prefill).to(cpu());
  EXPECT_TRUE(allclose(whole, eval(prefill, portable).to(cpu()), {.rtol = 0, .atol = 0.02}));

  // The pages lie in reverse order, and hold NaN beyond the last token.
  const Tensor table = eval(pages - 1 - arange(pages)).to(device());
  const auto paged = [&](const Tensor& x) {
    const Tensor rows = eval(astype(full({pages * page, 2, size}, nan), dtype()));
    eval(permute_dims(select(x, 0, 0), {1, 0, 2}), {.out = slice(rows, 0, {0, tokens})});
    const Tensor pool = eval(flip(reshape(rows, {pages, page, 2, size}), {0})).to(device());
    return permute_dims(reshape(take(pool, table, 0), {1, -1, 2, size}), {0, 2, 1, 3});
  };
  const Expr keys = paged(k), values = paged(v);
  for (const auto& [start, end] : {std::pair(0, 1), {700, 701}, {1022, 1026}, {900, 1100}}) {
    const Expr step =
        attention(slice(q, 2, {start, end}), keys, values,
                  {.causal = true, .lengths = from_vector(std::vector{end}, {}, device())});
    EXPECT_TRUE(same_bits(eval(unrounded(step)), slice(whole, 2, {start, end}))) << start;
  }
}

SUITE_ON_EACH_DEVICE(Attention);

TEST_P(Attention, AlignsTheLastQueryWithTheLastKey) {
  const Tensor q = tensor<float>({0, 0}, Shape{2, 1}), v = tensor<float>({1, 2, 3, 4}, Shape{4, 1});
  const auto [output, lse] = attention_and_lse(q, v, v, {.causal = true});
  EXPECT_THAT(values(output), ElementsAre(2, 2.5));
  EXPECT_THAT(values(lse),
              ElementsAre(testing::FloatEq(std::log(3.0F)), testing::FloatEq(std::log(4.0F))));
}

TEST_P(Attention, GivesAMaskEachPosition) {
  const Tensor q = eval(zeros({2, 2, 2, 1}, {float32, device()})), v = counting({10, 1});
  const auto mask = [](const ScorePosition& at) {
    return at.key == at.query - 4 * at.batch - 2 * at.head;
  };
  EXPECT_THAT(values(attention(q, v, v, {.mask = mask})), ElementsAre(8, 9, 6, 7, 4, 5, 2, 3));
}

TEST_P(Attention, TakesNewLengthsAtEachRunOfAPlan) {
  const Tensor q = eval(zeros({2, 1, 1, 1}, {float32, device()}));
  const Tensor v = tensor<float>({2, 4, 9, nan}, Shape{4, 1});
  const Plan plan =
      prepare([&](const Expr& lengths) { return attention(q, v, v, {.lengths = lengths}); },
              tensor<int>({1, 1}));
  const auto run = [&](int first, int second) {
    return values(plan.run({tensor<int>({first, second})})[0]);
  };
  EXPECT_THAT(run(0, 2), ElementsAre(0, 3));
  EXPECT_THAT(run(3, 1), ElementsAre(5, 2));
  EXPECT_ERROR(run(1, 5), IndexError, "lengths holds 5", "4 keys");
}

TEST(AttentionErrors, NameTheArgument) {
  const Expr q = ones({4, 3, 8}), k = ones({2, 5, 8});
  const auto total = [](const Expr& s, const ScorePosition&) { return s / sum(s); };
  EXPECT_ERROR(attention(q, ones({2, 5, 7}), k), ValueError, "k must have the head size of q");
  EXPECT_ERROR(attention(q, k, k, {.mask = ones({3, 5})}), TypeError, "mask must be bool");
  EXPECT_ERROR(attention(q, k, k, {.score = total}), ValueError, "score", "element-wise");
  EXPECT_ERROR(attention(q, k, k, {.lengths = 6}), IndexError, "lengths holds 6");
}

}  // namespace
}  // namespace fusewise::test
