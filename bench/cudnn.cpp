#include <cudnn.h>
#include <fmt/core.h>

#include <stdexcept>

#include "measure.hpp"
#include "parts.hpp"
#include "workloads.hpp"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // cuDNN 9 deprecates cudnnOpTensor.

namespace fusewise::bench {
namespace {

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) throw std::runtime_error(cudnnGetErrorString(status));
}

template <class T>
std::shared_ptr<T> make(cudnnStatus_t (*create)(T**), cudnnStatus_t (*destroy)(T*)) {
  T* handle = nullptr;
  check(create(&handle));
  return {handle, destroy};
}

auto descriptor_of(const Tensor& x) {
  auto descriptor = make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  const std::vector<int> shape(x.shape().begin(), x.shape().end());
  check(cudnnSetTensorNdDescriptorEx(descriptor.get(), CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 4,
                                     shape.data()));
  return descriptor;
}

}  // namespace

void report_cudnn() {
  const Workload& workload = workload_named("op_tensor");
  const Tensors inputs = workload.build(workload.gpu_shape, cuda(0)).inputs;
  const Tensor &a = inputs[0], &b = inputs[1], our_c = eval(inputs[2]), their_c = eval(inputs[2]);
  const float alpha = 1.5F, beta = 0.5F, gamma = 0.25F;

  const auto handle = make(cudnnCreate, cudnnDestroy);
  const auto maximum = make(cudnnCreateOpTensorDescriptor, cudnnDestroyOpTensorDescriptor);
  check(cudnnSetOpTensorDescriptor(maximum.get(), CUDNN_OP_TENSOR_MAX, CUDNN_DATA_FLOAT,
                                   CUDNN_PROPAGATE_NAN));
  const auto full = descriptor_of(a), per_channel = descriptor_of(b);

  const auto run_ours = [&] { op_tensor(BinaryTensorOp::max, alpha, a, beta, b, gamma, our_c); };
  const auto run_theirs = [&] {
    check(cudnnOpTensor(handle.get(), maximum.get(), &alpha, full.get(), a.data(), &beta,
                        per_channel.get(), b.data(), &gamma, full.get(), their_c.mutable_data()));
  };
  run_ours();
  run_theirs();
  require_close("op_tensor beside cuDNN", our_c, their_c);

  const double ours = seconds_per_call(run_ours, cuda(0)),
               theirs = seconds_per_call(run_theirs, cuda(0));
  fmt::print("\nop_tensor in place: {:.1f} us. cudnnOpTensor: {:.1f} us. Speed-up: {:.2f}x\n",
             ours * 1e6, theirs * 1e6, theirs / ours);
}

}  // namespace fusewise::bench
