#include "toolkit/cuda_stream.hpp"

namespace fusewise::test {
namespace {

/// Records what `enqueue` puts on a stream, in the strictest mode, and launches it `times` times.
void capture_and_replay(
    int times, const std::function<void(Stream)>& enqueue,
    const std::function<void()>& before_replay = [] {}) {
  const CudaStream stream;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  EXPECT_CUDA(cudaStreamBeginCapture(stream.handle(), cudaStreamCaptureModeGlobal));
  EXPECT_NO_THROW(enqueue(stream.stream()));
  ASSERT_EQ(cudaStreamEndCapture(stream.handle(), &graph), cudaSuccess);
  EXPECT_CUDA(cudaGraphInstantiate(&executable, graph, 0));
  before_replay();
  EXPECT_CUDA(cudaDeviceSynchronize());
  for (int replay = 0; replay < times; ++replay)
    EXPECT_CUDA(cudaGraphLaunch(executable, stream.handle()));
  EXPECT_CUDA(cudaStreamSynchronize(stream.handle()));
  EXPECT_CUDA(cudaGraphExecDestroy(executable));
  EXPECT_CUDA(cudaGraphDestroy(graph));
}

using GraphCapture = OnGpu;

TEST_F(GraphCapture, RecordsAPlanThatReadsItsDeviceScalarAtEachReplay_cuda) {
  const Tensor x = filled(0), step = from_vector<double>({1}, Shape{}, cuda(0));
  const Plan plan = prepare([](const Expr& a, const Expr& s) { return a + weak(s); }, x, step);
  capture_and_replay(
      3, [&](Stream stream) { plan.run({x, step}, {.out = x, .stream = stream}); },
      [&] {
        EXPECT_THAT(x.to_vector<float>(), all_equal(0));
        step.set_item({}, 5);
      });
  EXPECT_THAT(x.to_vector<float>(), all_equal(15));
}

TEST_F(GraphCapture, DrawsNewRandomValuesAtEachReplay_cuda) {
  const auto draw = [](const Expr& sequence) { return random::normal({length}, {1, sequence}); };
  const Tensor noise = filled(0), counter = from_vector<std::int64_t>({0}, Shape{}, cuda(0));
  const Plan drawing = prepare(draw, counter);
  const Plan counting = prepare({.out = counter}, [](const Expr& n) { return n + 1; }, counter);
  capture_and_replay(3, [&](Stream stream) {
    drawing.run({counter}, {.out = noise, .stream = stream});
    counting.run({counter}, {.out = counter, .stream = stream});
  });
  EXPECT_TRUE(same_bits(noise, eval(draw(2))));
}

TEST_F(GraphCapture, RecordsAPlanWithScratch_cuda) {
  const Tensor x = reshape(filled(1), {64, 64});
  const Plan plan = prepare({.out = x}, [](const Expr& a) { return a + matrix_transpose(a); }, x);
  ASSERT_GT(plan.scratch_bytes(), 0);
  capture_and_replay(4, [&](Stream stream) { plan.run({x}, {.out = x, .stream = stream}); });
  EXPECT_THAT(x.to_vector<float>(), all_equal(16));
}

TEST_F(GraphCapture, KeepsTheTensorsAndScratchOfAPlanThatIsGone_cuda) {
  const Tensor x = filled(1);
  std::optional<Plan> plan =
      prepare({.out = x}, [](const Expr& a) { return flip(a, {0}) + filled(5); }, x);
  std::vector<Tensor> reusers;
  capture_and_replay(
      2, [&](Stream stream) { plan->run({x}, {.out = x, .stream = stream}); },
      [&] {
        plan.reset();
        for (int i = 0; i < 8; ++i) reusers.push_back(filled(-1));
      });
  EXPECT_THAT(x.to_vector<float>(), all_equal(11));
  for (const Tensor& reuser : reusers) EXPECT_THAT(reuser.to_vector<float>(), all_equal(-1));
}

TEST_F(GraphCapture, RecordsARowProgram_cuda) {
  const Tensor x = reshape(filled(1), {64, 64});
  const Plan plan =
      prepare({.out = x}, [](const Expr& a) { return a + sum(a, 1, {.keepdims = true}); }, x);
  capture_and_replay(2, [&](Stream stream) { plan.run({x}, {.out = x, .stream = stream}); });
  EXPECT_THAT(x.to_vector<float>(), all_equal(65 * 65));
}

TEST_F(GraphCapture, RecordsWholeSumsThatStartAfreshAtEachReplay_cuda) {
  // The vector's sum is shared among blocks, and the matrix's takes a kernel for each axis.
  for (const Shape& shape : {Shape{1 << 21}, Shape{2048, 1024}}) {
    const Tensor x = eval(ones(shape, {float32, cuda(0)}));
    const Tensor total = from_vector<float>({0}, Shape{}, cuda(0));
    const Plan plan =
        prepare({.out = total}, [](const Expr& a, const Expr& t) { return t + sum(a); }, x, total);
    EXPECT_CUDA(cudaDeviceSynchronize());
    capture_and_replay(
        3, [&](Stream stream) { plan.run({x, total}, {.out = total, .stream = stream}); });
    EXPECT_EQ(total.item().as<float>(), 3 << 21);
  }
}

TEST_F(GraphCapture, RecordsAPutAtAPositionThatTheDeviceAdvances_cuda) {
  const Tensor cache = reshape(filled(0), {4, -1}), row = slice(filled(7), 0, {0, length / 4});
  const Tensor position = from_vector<std::int64_t>({0}, Shape{}, cuda(0));
  const auto append = [&](const Expr& c, const Expr& p) {
    return std::vector{put(c, p, row * astype(p, float32), 0, {PutMode::drop}), p + 1};
  };
  const Plan plan = prepare({.out = {cache, position}}, append, cache, position);
  // The last replay is past the end, and writes nothing.
  capture_and_replay(
      3,
      [&](Stream stream) {
        plan.run({cache, position}, {.out = {cache, position}, .stream = stream});
      },
      [&] { position.set_item({}, 2); });
  EXPECT_THAT(values(slice(cache, 0, {0, 2})), all_equal(0));
  EXPECT_THAT(values(select(cache, 0, 2)), all_equal(14));
  EXPECT_THAT(values(select(cache, 0, 3)), all_equal(21));
  EXPECT_EQ(position.item().as<int>(), 5);
}

TEST_F(GraphCapture, RecordsAPutThatFindsItsWinnersAfreshAtEachReplay_cuda) {
  const Tensor x = filled(0), indices = from_vector<int>({1, 0, 1}, {}, cuda(0));
  const auto write = [](const Expr& a, const Expr& i) {
    return std::vector{put(a, i, arange(7, 10)), i + 1};
  };
  const Plan plan = prepare({.out = {x, indices}}, write, x, indices);
  capture_and_replay(
      2, [&](Stream stream) { plan.run({x, indices}, {.out = {x, indices}, .stream = stream}); });
  EXPECT_THAT(values(slice(x, 0, {0, 4})), ElementsAre(8, 8, 9, 0));
}

TEST_F(GraphCapture, RecordsSharedLaunches_cuda) {
  std::vector<Tensor> tensors;
  for (std::int64_t i = 1; i <= 300; ++i) tensors.push_back(slice(filled(1), 0, {0, 4 * i}));
  const std::vector<Argument> arguments(tensors.begin(), tensors.end());
  const auto double_each = [](std::span<const Expr> parameters) {
    std::vector<Expr> results;
    for (const Expr& x : parameters) results.push_back(2 * x);
    return results;
  };
  const Plan plan = prepare(double_each, arguments, {.out = tensors});
  capture_and_replay(
      3, [&](Stream stream) { plan.run(arguments, {.out = tensors, .stream = stream}); });
  for (const Tensor& x : tensors) ASSERT_THAT(x.to_vector<float>(), all_equal(8));
}

TEST_F(GraphCapture, RecordsAnEvalWhoseKernelIsKnown_cuda) {
  const Tensor x = filled(0), y = filled(0);
  capture_and_replay(2, [&](Stream stream) { increment(x, y, stream); });
  EXPECT_THAT(y.to_vector<float>(), all_equal(1));
}

TEST_F(GraphCapture, SurvivesARefusedCopyToTheHost_cuda) {
  const Tensor x = filled(0), y = filled(0);
  capture_and_replay(1, [&](Stream stream) {
    EXPECT_ERROR(x.to_vector<float>(stream), Error, "capture");
    increment(x, y, stream);
  });
  EXPECT_THAT(y.to_vector<float>(), all_equal(1));
}

}  // namespace
}  // namespace fusewise::test
