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
