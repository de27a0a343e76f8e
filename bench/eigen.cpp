#include "eigen.hpp"

// Eigen 3.4.0 overlooks the float16 instructions unless the compiler is clang.
#ifdef __F16C__
#define EIGEN_HAS_FP16_C
#endif

#include <Eigen/Core>
#include <cmath>
#include <numbers>
#include <unsupported/Eigen/CXX11/Tensor>
#include <unsupported/Eigen/SpecialFunctions>

namespace fusewise::bench::eigen {
namespace {

using Eigen::bfloat16;
using Eigen::Dynamic;
using Eigen::half;

template <class T>
Eigen::Map<Eigen::ArrayX<T>> flat(const Tensor& x) {
  return {static_cast<T*>(x.mutable_data()), x.size()};
}

template <class T>
auto part(const Tensor& x, Share share) {
  return flat<T>(x).segment(share.begin(x.size()), share.size(x.size()));
}

/// Run `index` of `length` adjacent elements.
template <class T>
auto run(const Tensor& x, std::int64_t index, std::int64_t length) {
  return flat<T>(x).segment(index * length, length);
}

/// `to` becomes the transpose of `from`, in tiles: several times as fast as one assignment.
template <class From, class To>
void transpose_in_tiles(const From& from, To to) {
  constexpr std::int64_t side = 32;
  for (std::int64_t j = 0; j < to.cols(); j += side) {
    for (std::int64_t i = 0; i < to.rows(); i += side) {
      const std::int64_t rows = std::min(side, to.rows() - i), cols = std::min(side, to.cols() - j);
      to.block(i, j, rows, cols) = from.block(j, i, cols, rows).transpose();
    }
  }
}

/// Column-major matrix `index` of a batch.
template <class T, int fixed_rows = Dynamic>
Eigen::Map<Eigen::Array<T, fixed_rows, Dynamic>> matrix(const Tensor& x, std::int64_t index,
                                                        std::int64_t rows, std::int64_t columns) {
  return {flat<T>(x).data() + index * rows * columns, rows, columns};
}

}  // namespace

void relu(const Tensors& in, const Tensors& out, Share share) {
  part<float>(out[0], share) = part<float>(in[0], share).max(0.0F);
}

void op_tensor(const Tensors& in, const Tensors& out, Share share) {
  const std::int64_t channels = in[1].size(), planes = in[0].shape()[0] * channels,
                     area = in[0].size() / planes;
  const auto b = flat<float>(in[1]);
  for (std::int64_t i = share.begin(planes); i < share.end(planes); ++i) {
    run<float>(out[0], i, area) = (1.5F * run<float>(in[0], i, area)).max(0.5F * b[i % channels]) +
                                  0.25F * run<float>(in[2], i, area);
  }
}

void swiglu(const Tensors& in, const Tensors& out, Share share) {
  const std::int64_t rows = out[0].shape()[0], length = out[0].shape()[1];
  for (std::int64_t i = share.begin(rows); i < share.end(rows); ++i) {
    const auto gate = run<bfloat16>(in[0], 2 * i, length);
    run<bfloat16>(out[0], i, length) =
        gate / (bfloat16(1) + (-gate).exp()) * run<bfloat16>(in[0], 2 * i + 1, length);
  }
}

void bias_gelu(const Tensors& in, const Tensors& out, Share share) {
  const std::int64_t rows = out[0].shape()[0], length = out[0].shape()[1];
  // Eigen does not vectorise an expression that holds a cast, so the casts stand alone.
  Eigen::ArrayXf x(length);
  const Eigen::ArrayXf bias = flat<bfloat16>(in[1]).cast<float>();
  for (std::int64_t i = share.begin(rows); i < share.end(rows); ++i) {
    x = run<bfloat16>(in[0], i, length).cast<float>() + bias;
    x = 0.5F * x * (1 + (x * (std::numbers::sqrt2_v<float> / 2)).erf());
    run<bfloat16>(out[0], i, length) =
        (x + run<bfloat16>(in[2], i, length).cast<float>()).cast<bfloat16>();
  }
}

void adam(const Tensors& in, const Tensors& out, Share share) {
  // Three assignments, in pieces that stay in the cache from one to the next.
  constexpr std::int64_t piece = 1024;
  const std::int64_t end = share.end(in[0].size());
  const auto p = flat<float>(in[0]), g = flat<float>(in[1]), m = flat<float>(in[2]),
             v = flat<float>(in[3]);
  auto new_m = flat<float>(out[0]), new_v = flat<float>(out[1]), new_p = flat<float>(out[2]);
  for (std::int64_t i = share.begin(in[0].size()); i < end; i += piece) {
    const auto at = [&](auto& x) { return x.segment(i, std::min(piece, end - i)); };
    at(new_m) = 0.9F * at(m) + 0.1F * at(g);
    at(new_v) = 0.999F * at(v) + 0.001F * at(g) * at(g);
    at(new_p) = at(p) - 0.01F * at(new_m) / (at(new_v).sqrt() + 1e-8F);
  }
}

void requantize(const Tensors& in, const Tensors& out, Share share) {
  const std::int64_t rows = out[0].shape()[0], length = out[0].shape()[1];
  Eigen::ArrayXf x(length);
  for (std::int64_t i = share.begin(rows); i < share.end(rows); ++i) {
    x = run<std::int32_t>(in[0], i, length).cast<float>();
    x = (x * flat<float>(in[1])).max(0.0F).min(127.0F).rint();
    run<std::int8_t>(out[0], i, length) = x.cast<std::int8_t>();
  }
}

void misaligned(const Tensors& in, const Tensors& out, Share share) {
  const std::int64_t begin = share.begin(out[0].size()), size = share.size(out[0].size());
  part<half>(out[0], share) =
      flat<half>(in[0]).segment(begin + 1, size) + flat<half>(in[1]).segment(begin + 3, size);
}

void transpose(const Tensors& in, const Tensors& out, Share share) {
  const std::int64_t rows = in[0].shape()[0], columns = in[0].shape()[1];
  const std::int64_t begin = share.begin(columns), size = share.size(columns);
  transpose_in_tiles(matrix<float>(in[0], 0, columns, rows).middleRows(begin, size),
                     matrix<float>(out[0], 0, rows, columns).middleCols(begin, size));
}

void nchw_nhwc(const Tensors& in, const Tensors& out, Share share) {
  const Shape& shape = in[0].shape();
  const std::int64_t channels = shape[1], area = shape[2] * shape[3];
  for (std::int64_t i = share.begin(shape[0]); i < share.end(shape[0]); ++i) {
    transpose_in_tiles(matrix<half>(in[0], i, area, channels),
                       matrix<half>(out[0], i, channels, area));
  }
}

void image(const Tensors& in, const Tensors& out, Share share) {
  const Shape& shape = in[0].shape();
  const std::int64_t area = shape[1] * shape[2];
  const auto mean = flat<float>(in[1]), scale = flat<float>(in[2]);
  Eigen::ArrayXf plane(area);
  for (std::int64_t i = share.begin(3 * shape[0]); i < share.end(3 * shape[0]); ++i) {
    const std::int64_t c = i % 3;
    const auto pixels = matrix<std::uint8_t, 3>(in[0], i / 3, 3, area);
    plane = (pixels.row(c).cast<float>() - mean[c]) * scale[c];
    // Only the Tensor module has a vector form of this cast.
    Eigen::TensorMap<Eigen::Tensor<half, 1>>(run<half>(out[0], i, area).data(), area) =
        Eigen::TensorMap<Eigen::Tensor<float, 1>>(plane.data(), area).cast<half>();
  }
}

void softmax(const Tensors& in, const Tensors& out, Share share) {
  const std::int64_t rows = out[0].shape()[0], length = out[0].shape()[1];
  Eigen::ArrayXf x(length);
  for (std::int64_t i = share.begin(rows); i < share.end(rows); ++i) {
    x = run<bfloat16>(in[0], i, length).cast<float>();
    x = (x - x.maxCoeff()).exp();
    run<bfloat16>(out[0], i, length) = (x * (1 / x.sum())).cast<bfloat16>();
  }
}

void rms_norm(const Tensors& in, const Tensors& out, Share share) {
  const std::int64_t rows = out[0].shape()[0], length = out[0].shape()[1];
  Eigen::ArrayXf x(length);
  const Eigen::ArrayXf weight = flat<bfloat16>(in[2]).cast<float>();
  for (std::int64_t i = share.begin(rows); i < share.end(rows); ++i) {
    x = run<bfloat16>(in[0], i, length).cast<float>() +
        run<bfloat16>(in[1], i, length).cast<float>();
    const float scale = 1 / std::sqrt(x.square().mean() + 1e-5F);
    run<bfloat16>(out[0], i, length) = (x * scale * weight).cast<bfloat16>();
  }
}

}  // namespace fusewise::bench::eigen
