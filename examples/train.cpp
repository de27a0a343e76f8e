// Trains a small network to tell three spirals apart, on each device present. The weights end with
// the same bits on all of them.

#include <cstdio>
#include <fusewise/fusewise.hpp>
#include <numbers>

namespace fw = fusewise;

namespace {

constexpr std::int64_t points = 768, width = 64, classes = 3;
constexpr int steps = 400;

struct Spirals {
  fw::Tensor positions;
  fw::Tensor labels;
};

Spirals draw_spirals(fw::Device device) {
  const fw::Expr labels = fw::arange(points, {.device = device}) % classes;
  const fw::Expr radius = fw::random::uniform({points}, {.seed = 1, .low = 0.1, .high = 1});
  const fw::Expr angle =
      5 * radius + fw::astype(labels, fw::float32) * (2 * std::numbers::pi / classes);
  return {fw::eval(fw::stack({radius * fw::cos(angle), radius * fw::sin(angle)}, 1)),
          fw::eval(fw::expand_dims(labels, 1))};
}

fw::Expr cross_entropy(std::span<const fw::Expr> weights, const Spirals& data) {
  fw::Expr h = fw::tanh(fw::matmul(data.positions, weights[0]) + weights[1]);
  h = fw::gelu(fw::matmul(fw::rms_norm(h, {width}), weights[2]));
  return -fw::mean(fw::take_along_axis(fw::log_softmax(fw::matmul(h, weights[3])), data.labels));
}

/// Returns all the weights in one vector.
std::vector<float> train(fw::Device device) {
  const Spirals data = draw_spirals(device);
  std::vector<fw::Tensor> weights;
  for (const fw::Shape& shape : {fw::Shape{2, width}, {width}, {width, width}, {width, classes}}) {
    const double stddev = shape[0] == width && shape.size() == 2 ? 0.125 : 1;
    weights.push_back(fw::eval(fw::random::normal(
        shape, {.seed = 2, .sequence = weights.size(), .stddev = stddev, .device = device})));
  }

  // One plan has both passes and the update.
  const auto descend = [&](std::span<const fw::Expr> old) {
    std::vector<fw::Expr> updated = fw::grad(cross_entropy(old, data), {old.begin(), old.end()});
    for (std::size_t i = 0; i < old.size(); ++i) updated[i] = old[i] - 0.2 * updated[i];
    return updated;
  };
  const std::vector<fw::Argument> arguments(weights.begin(), weights.end());
  const fw::Plan step = fw::prepare(descend, arguments, {.out = weights});
  const auto loss = [&] {
    return fw::eval(cross_entropy(std::vector<fw::Expr>(weights.begin(), weights.end()), data))
        .item<float>();
  };

  const float before = loss();
  for (int i = 0; i < steps; ++i) step.run(arguments, {.out = weights});
  std::printf("%s: the loss fell from %.6f to %.6f\n", fw::to_string(device).c_str(), before,
              loss());

  std::vector<fw::Expr> flat;
  flat.reserve(weights.size());
  for (const fw::Tensor& weight : weights) flat.emplace_back(fw::reshape(weight, {-1}));
  return fw::eval(fw::concat(flat)).to_vector<float>();
}

}  // namespace

int main() try {
  const std::vector<float> on_cpu = train(fw::cpu());
  if (fw::cuda_device_count() == 0) return 0;
  const bool is_same = train(fw::cuda()) == on_cpu;
  std::printf("The %zu weights %s.\n", on_cpu.size(), is_same ? "are the same" : "differ");
  return is_same ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
