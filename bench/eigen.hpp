// The workloads in Eigen. It runs such formulas on one thread, so each computes a share of its
// output, and the caller can give every thread one.

#pragma once

#include <fusewise/tensor.hpp>
#include <vector>

namespace fusewise::bench {

using Tensors = std::vector<Tensor>;

struct Share {
  int index = 0;
  int count = 1;

  std::int64_t begin(std::int64_t extent) const { return extent * index / count; }
  std::int64_t end(std::int64_t extent) const { return extent * (index + 1) / count; }
  std::int64_t size(std::int64_t extent) const { return end(extent) - begin(extent); }
};

namespace eigen {

using Formula = void(const Tensors& in, const Tensors& out, Share share);

Formula relu, op_tensor, swiglu, bias_gelu, adam, requantize, misaligned, transpose, nchw_nhwc,
    image, softmax, rms_norm;

}  // namespace eigen
}  // namespace fusewise::bench
