#include "workloads.hpp"

#include <oneapi/tbb/parallel_for.h>

#include "measure.hpp"

namespace fusewise::bench {
namespace {

Problem build_relu(const Shape& shape, Device device) {
  const Tensor x = noise(shape, float32, device);
  return {{x}, {relu(x)}};
}

Problem build_op_tensor(const Shape& shape, Device device) {
  const Tensor a = noise(shape, float32, device), b = noise({1, shape[1], 1, 1}, float32, device),
               c = noise(shape, float32, device);
  return {{a, b, c}, {maximum(1.5 * a, 0.5 * b) + 0.25 * c}};
}

Problem build_swiglu(const Shape& shape, Device device) {
  const Tensor x = noise(shape, bfloat16, device);
  const std::int64_t half = shape[1] / 2;
  return {{x}, {silu(slice(x, 1, {0, half})) * slice(x, 1, {half})}};
}

Problem build_bias_gelu(const Shape& shape, Device device) {
  const Tensor x = noise(shape, bfloat16, device), bias = noise({shape[1]}, bfloat16, device),
               residual = noise(shape, bfloat16, device);
  return {{x, bias, residual}, {gelu(x + bias) + residual}};
}

Problem build_adam(const Shape& shape, Device device) {
  const Tensor p = noise(shape, float32, device), g = noise(shape, float32, device),
               m = noise(shape, float32, device), v = noise(shape, float32, device, 0.01F);
  const Expr new_m = 0.9 * m + 0.1 * g, new_v = 0.999 * v + 0.001 * g * g;
  return {{p, g, m, v}, {new_m, new_v, p - 0.01 * new_m / (sqrt(new_v) + 1e-8)}};
}

Problem build_requantize(const Shape& shape, Device device) {
  const Tensor x = noise(shape, int32, device, -30'000, 30'000),
               scale = noise({shape[1]}, float32, device, 0, 0.005F);
  return {{x, scale}, {astype(round(clip(astype(x, float32) * scale, 0, 127)), int8)}};
}

Problem build_misaligned(const Shape& shape, Device device) {
  const Tensor a = noise(shape, float16, device), b = noise(shape, float16, device);
  return {{a, b}, {slice(a, 0, {1, -2}) + slice(b, 0, {3})}};
}

Problem build_transpose(const Shape& shape, Device device) {
  const Tensor x = noise(shape, float32, device);
  return {{x}, {matrix_transpose(x)}};
}

Problem build_nchw_nhwc(const Shape& shape, Device device) {
  const Tensor x = noise(shape, float16, device);
  return {{x}, {permute_dims(x, {0, 2, 3, 1})}};
}

Problem build_image(const Shape& shape, Device device) {
  const Tensor x = noise(shape, uint8, device, 0, 256),
               mean = noise({3}, float32, device, 100, 130),
               scale = noise({3}, float32, device, 0.01F, 0.02F);
  return {{x, mean, scale}, {permute_dims(astype((x - mean) * scale, float16), {0, 3, 1, 2})}};
}

Problem build_softmax(const Shape& shape, Device device) {
  const Tensor x = noise(shape, bfloat16, device);
  return {{x}, {softmax(x)}, 0};
}

Problem build_rms_norm(const Shape& shape, Device device) {
  const Tensor x = noise(shape, bfloat16, device), residual = noise(shape, bfloat16, device),
               weight = noise({shape[1]}, bfloat16, device);
  return {{x, residual, weight}, {rms_norm(x + residual, weight.shape(), weight, 1e-5)}, 0};
}

void run_eigen(eigen::Formula* formula, const Tensors& in, const Tensors& out, int threads) {
  if (threads == 1) return formula(in, out, {});
  const auto run_share = [&](int index) { formula(in, out, {index, threads}); };
  tbb::parallel_for(0, threads, run_share, tbb::static_partitioner());
}

}  // namespace

Shape Workload::large_shape() const {
  Shape shape = gpu_shape;
  shape[0] /= 4;
  return shape;
}

std::span<const Workload> workloads() {
  static const std::vector<Workload> all{
      {"relu", build_relu, eigen::relu, {1 << 27}, {100'000}},
      {"op_tensor", build_op_tensor, eigen::op_tensor, {64, 256, 56, 56}, {1, 32, 56, 56}},
      {"swiglu", build_swiglu, eigen::swiglu, {8192, 22016}, {8, 22016}},
      {"bias_gelu", build_bias_gelu, eigen::bias_gelu, {32768, 4096}, {24, 4096}},
      {"adam", build_adam, eigen::adam, {1 << 25}, {100'000}},
      {"requantize", build_requantize, eigen::requantize, {32768, 4096}, {24, 4096}},
      {"misaligned", build_misaligned, eigen::misaligned, {1 << 27}, {100'000}},
      {"transpose", build_transpose, eigen::transpose, {8191, 8193}, {315, 317}},
      {"nchw_nhwc", build_nchw_nhwc, eigen::nchw_nhwc, {128, 256, 56, 56}, {1, 32, 56, 56}},
      {"image", build_image, eigen::image, {1024, 224, 224, 3}, {1, 184, 184, 3}},
      {"softmax", build_softmax, eigen::softmax, {4096, 50257}, {2, 50257}},
      {"rms_norm", build_rms_norm, eigen::rms_norm, {32768, 4096}, {24, 4096}},
  };
  return all;
}

const Workload& workload_named(std::string_view name) {
  return *std::ranges::find(workloads(), name, &Workload::name);
}

Trial::Trial(const Workload& workload, const Shape& shape, Device device)
    : workload_(workload),
      problem_(workload.build(shape, device)),
      outputs_(eval(problem_.results)) {
  Tensors on_host, expected;
  for (const Tensor& input : inputs()) on_host.push_back(input.to(cpu()));
  for (const Tensor& output : outputs_) expected.push_back(empty(output.shape(), output.dtype()));
  run_eigen(workload.eigen, on_host, expected, tbb::info::default_concurrency());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    require_close(workload.name, outputs_[i], expected[i], problem_.cancelling);
  }
}

double Trial::bytes() const {
  std::int64_t bits = 0;
  for (const Tensors& tensors : {inputs(), outputs_}) {
    for (const Tensor& tensor : tensors) bits += tensor.size() * bit_width(tensor.dtype());
  }
  return static_cast<double>(bits) / 8;
}

double Trial::eval_seconds() const {
  const EvalOptions options{.out = outputs_};
  return seconds_per_call([&] { eval(problem_.results, options); }, outputs_[0].device());
}

double Trial::prepared_seconds() const {
  const Plan plan = prepare({.out = outputs_}, [&] { return problem_.results; });
  const RunOptions options{.out = outputs_};
  return seconds_per_call([&] { plan.run({}, options); }, outputs_[0].device());
}

double Trial::eigen_seconds(int threads) const {
  return seconds_per_call([&] { run_eigen(workload_.eigen, inputs(), outputs_, threads); });
}

}  // namespace fusewise::bench
