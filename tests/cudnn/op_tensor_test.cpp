// op_tensor against the real cudnnOpTensor.

#include <cudnn.h>

#include <random>

#include "support/testing.hpp"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // cuDNN 9 deprecates it.

#define ASSERT_CUDNN(call) ASSERT_EQ(call, CUDNN_STATUS_SUCCESS)

namespace fusewise::test {
namespace {

struct Scales {
  float alpha, beta, gamma;
};

class Cudnn : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_UNLESS_PRESENT(cuda(0));
    ASSERT_CUDNN(cudnnCreate(&handle_));
    ASSERT_CUDNN(cudnnCreateOpTensorDescriptor(&operation_));
    for (auto& descriptor : descriptors_) ASSERT_CUDNN(cudnnCreateTensorDescriptor(&descriptor));
  }

  void TearDown() override {
    if (IsSkipped()) return;
    for (auto* descriptor : descriptors_) cudnnDestroyTensorDescriptor(descriptor);
    cudnnDestroyOpTensorDescriptor(operation_);
    cudnnDestroy(handle_);
  }

  /// Values in [0, 2), so that square roots exist.
  Tensor random(const Shape& shape, DType dtype) {
    std::vector<float> elements(static_cast<std::size_t>(empty(shape).size()));
    for (float& element : elements) element = std::uniform_real_distribution<float>(0, 2)(engine_);
    return eval(astype(from_vector(elements, shape), dtype)).to(cuda(0));
  }

  /// Both update a copy of `c`. cuDNN may fuse a product into a sum, so the results, which are
  /// below 8, may differ by `tolerance`.
  void expect_agreement(cudnnOpTensorOp_t op, Scales scales, const Tensor& a, const Tensor& b,
                        const Tensor& c, double tolerance) {
    const Tensor ours = eval(c), theirs = eval(c);
    run_fusewise(op, scales, a, b, ours);
    ASSERT_NO_FATAL_FAILURE(run_cudnn(op, scales, a, b, theirs));
    EXPECT_THAT(
        ours.to_vector<double>(),
        testing::Pointwise(testing::NanSensitiveDoubleNear(tolerance), theirs.to_vector<double>()))
        << "operation " << op << ", " << a.dtype() << ", scales " << scales.alpha << ' '
        << scales.beta << ' ' << scales.gamma;
  }

 private:
  static void run_fusewise(cudnnOpTensorOp_t op, Scales scales, const Tensor& a, const Tensor& b,
                           const Tensor& c) {
    const auto binary = [&](BinaryTensorOp kind) {
      op_tensor(kind, scales.alpha, a, scales.beta, b, scales.gamma, c);
    };
    const auto unary = [&](UnaryTensorOp kind) {
      op_tensor(kind, scales.alpha, a, scales.gamma, c);
    };
    switch (op) {
      case CUDNN_OP_TENSOR_ADD:
        return binary(BinaryTensorOp::add);
      case CUDNN_OP_TENSOR_MUL:
        return binary(BinaryTensorOp::mul);
      case CUDNN_OP_TENSOR_MIN:
        return binary(BinaryTensorOp::min);
      case CUDNN_OP_TENSOR_MAX:
        return binary(BinaryTensorOp::max);
      case CUDNN_OP_TENSOR_SQRT:
        return unary(UnaryTensorOp::sqrt);
      case CUDNN_OP_TENSOR_NOT:
        return unary(UnaryTensorOp::not_);
    }
  }

  void run_cudnn(cudnnOpTensorOp_t op, Scales scales, const Tensor& a, const Tensor& b,
                 const Tensor& c) {
    auto* descriptor = descriptors_.begin();
    for (const Tensor& x : {a, b, c}) {
      const std::vector<int> shape(x.shape().begin(), x.shape().end()),
          strides(x.strides().begin(), x.strides().end());
      const cudnnDataType_t type = x.dtype() == float16 ? CUDNN_DATA_HALF
                                   : x.dtype() == int8  ? CUDNN_DATA_INT8
                                                        : CUDNN_DATA_FLOAT;
      ASSERT_CUDNN(
          cudnnSetTensorNdDescriptor(*descriptor++, type, 4, shape.data(), strides.data()));
    }
    ASSERT_CUDNN(cudnnSetOpTensorDescriptor(operation_, op, CUDNN_DATA_FLOAT, CUDNN_PROPAGATE_NAN));
    ASSERT_CUDNN(cudnnOpTensor(handle_, operation_, &scales.alpha, descriptors_[0], a.data(),
                               &scales.beta, descriptors_[1], b.data(), &scales.gamma,
                               descriptors_[2], c.mutable_data()));
  }

  std::mt19937 engine_{1};
  cudnnHandle_t handle_ = nullptr;
  cudnnOpTensorDescriptor_t operation_ = nullptr;
  std::array<cudnnTensorDescriptor_t, 3> descriptors_{};
};

constexpr std::array binary_ops = {CUDNN_OP_TENSOR_ADD, CUDNN_OP_TENSOR_MUL, CUDNN_OP_TENSOR_MIN,
                                   CUDNN_OP_TENSOR_MAX};
const Shape full{3, 5, 7, 9}, per_channel{1, 5, 1, 1};

/// Two units in the last place of a float32 below 8.
constexpr double float32_tolerance = 2 * 0x1p-21;

TEST_F(Cudnn, AgreesInFloat32_cuda) {
  const Tensor a = random(full, float32), c = random(full, float32);
  for (const Tensor& b : {random(full, float32), random(per_channel, float32)}) {
    for (const cudnnOpTensorOp_t op : binary_ops)
      expect_agreement(op, {1.3F, 0.7F, -0.3F}, a, b, c, float32_tolerance);
  }
  for (const cudnnOpTensorOp_t op : {CUDNN_OP_TENSOR_SQRT, CUDNN_OP_TENSOR_NOT}) {
    expect_agreement(op, {1.3F, 0, -0.3F}, a, a, c, float32_tolerance);
  }
}

TEST_F(Cudnn, AgreesInFloat16_cuda) {
  const Tensor a = random(full, float16), b = random(per_channel, float16),
               c = random(full, float16);
  for (const cudnnOpTensorOp_t op : binary_ops)
    expect_agreement(op, {1.3F, 0.7F, -0.3F}, a, b, c, 0x1p-8);
}

TEST_F(Cudnn, AgreesOnRoundingAndSaturatingToInt8_cuda) {
  // The products are exact, so there is one right answer.
  const Tensor a = random(full, float32), b = random(per_channel, float32), c = random(full, int8);
  expect_agreement(CUDNN_OP_TENSOR_ADD, {128, -64, 1}, a, b, c, 0);
}

TEST_F(Cudnn, AgreesThatAZeroScaleHidesNan_cuda) {
  const Tensor x = random(full, float32), poison = eval(x * nan);
  for (const cudnnOpTensorOp_t op : binary_ops) {
    expect_agreement(op, {0, 2, 1}, poison, x, x, 0);
    expect_agreement(op, {2, 0, 1}, x, poison, x, 0);
    expect_agreement(op, {2, 2, 0}, x, x, poison, 0);
    expect_agreement(op, {2, 2, 1}, x, poison, x, 0);
  }
}

}  // namespace
}  // namespace fusewise::test
