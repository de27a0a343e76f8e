// Streams, and sharing a process with the caller's CUDA runtime code.

#include "toolkit/cuda_stream.hpp"

namespace fusewise::test {
namespace {

using Streams = OnGpu;

TEST_F(Streams, AReadWaitsForAWriteOnAnother_cuda) {
  const Tensor x = filled(0), y = filled(0), z = filled(0);
  const CudaStream first, second;
  first.stall();
  increment(x, y, first.stream());
  increment(y, z, second.stream());
  EXPECT_THAT(z.to_vector<float>(), all_equal(2));
}

TEST_F(Streams, AWriteWaitsForAReadOnAnother_cuda) {
  const Tensor x = filled(0), y = filled(0), seven = filled(7);
  const CudaStream first, second;
  first.stall();
  increment(x, y, first.stream());
  increment(seven, x, second.stream());
  EXPECT_THAT(y.to_vector<float>(), all_equal(1));
  EXPECT_THAT(x.to_vector<float>(), all_equal(8));
}

TEST_F(Streams, WorkGoesToTheThreadsCurrentOne_cuda) {
  const Tensor x = filled(0), y = filled(0);
  const CudaStream mine;
  set_current_stream(mine.stream());
  std::jthread([] { EXPECT_EQ(current_stream(), Stream()); }).join();
  // The kernel sees this write only if it is queued behind it.
  mine.stall();
  EXPECT_CUDA(cudaMemsetAsync(x.mutable_data(), 0x40, length * sizeof(float), mine.handle()));
  increment(x, y, {});
  set_current_stream({});
  EXPECT_THAT(y.to_vector<float>(), all_equal(std::bit_cast<float>(0x40404040) + 1));
}

TEST_F(Streams, MayBeDestroyedWithWorkQueued_cuda) {
  const Tensor x = filled(0), y = filled(0), z = filled(0);
  std::optional<Tensor> temporary;
  {
    const CudaStream doomed;
    doomed.stall();
    increment(x, y, doomed.stream());
    temporary = eval(x + 1, {.stream = doomed.stream()});
  }
  temporary.reset();
  const CudaStream successor;  // It may well get the same handle.
  increment(y, z, successor.stream());
  EXPECT_THAT(z.to_vector<float>(successor.stream()), all_equal(2));
  EXPECT_CUDA(cudaDeviceSynchronize());
}

TEST_F(Streams, KeepFreedMemoryFromReuseUntilItsKernelsHaveRun_cuda) {
  const Tensor y = filled(0), seven = filled(7);
  const CudaStream slow, fast;
  std::optional<Tensor> x = filled(1);
  slow.stall();
  increment(*x, y, slow.stream());
  x.reset();
  std::vector<Tensor> newcomers;
  while (newcomers.size() < 8) newcomers.push_back(eval(seven + 1, {.stream = fast.stream()}));
  EXPECT_THAT(y.to_vector<float>(), all_equal(2));
}

TEST_F(Streams, KeepAnOwnerUntilItsKernelsHaveRun_cuda) {
  const Tensor memory = filled(1), y = filled(0);
  const CudaStream slow;
  std::atomic<bool> stall_is_over = false, is_deleted = false, was_deleted_early = false;
  const auto deleter = [&] {
    was_deleted_early = !stall_is_over;
    is_deleted = true;
  };
  slow.stall();
  slow.then_set(stall_is_over);
  increment(wrap(memory.data(), {length}, float32, cuda(0), {.deleter = deleter}), y,
            slow.stream());
  synchronize(cuda(0), slow.stream());
  for (int tries = 0; tries < 1000 && !is_deleted; ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_TRUE(is_deleted);
  EXPECT_FALSE(was_deleted_early);
  EXPECT_THAT(y.to_vector<float>(), all_equal(2));
}

TEST_F(Streams, AreOrderedForTheCallersOwnWorkByUseOn_cuda) {
  const Tensor x = filled(0), y = filled(0);
  const CudaStream ours, theirs;
  ours.stall();
  increment(x, y, ours.stream());
  y.use_on(theirs.stream());
  std::vector<float> host(length);
  EXPECT_CUDA(cudaMemcpyAsync(host.data(), y.data(), length * sizeof(float), cudaMemcpyDeviceToHost,
                              theirs.handle()));
  EXPECT_CUDA(cudaStreamSynchronize(theirs.handle()));
  EXPECT_THAT(host, all_equal(1));
}

TEST_F(Streams, IncludeThePerThreadDefault_cuda) {
  const Tensor x = filled(0), y = filled(0), z = filled(0);
  std::jthread([&] { increment(x, y, Stream(cudaStreamPerThread)); }).join();
  increment(y, z, Stream(cudaStreamPerThread));
  EXPECT_THAT(z.to_vector<float>(), all_equal(2));
}

using CudaRuntime = OnGpu;

TEST_F(CudaRuntime, SharesMemoryBothWays_cuda) {
  void* memory = nullptr;
  EXPECT_CUDA(cudaMalloc(&memory, length * sizeof(float)));
  EXPECT_CUDA(cudaMemset(memory, 0, length * sizeof(float)));
  const Tensor y = eval(wrap(memory, {length}, float32, cuda(0)) + 1);
  std::vector<float> host(length);
  EXPECT_CUDA(cudaMemcpy(host.data(), y.data(), length * sizeof(float), cudaMemcpyDeviceToHost));
  EXPECT_THAT(host, all_equal(1));
  EXPECT_CUDA(cudaFree(memory));
  EXPECT_CUDA(cudaGetLastError());
}

}  // namespace
}  // namespace fusewise::test
