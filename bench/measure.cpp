#include "measure.hpp"

#include <fmt/core.h>

#include <chrono>
#include <random>
#include <stdexcept>

namespace fusewise::bench {

double seconds_per_call(const std::function<void()>& call, Device device) {
  const auto time_batch = [&](int count) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < count; ++i) call();
    synchronize(device);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  constexpr double batch_seconds = 0.008;
  time_batch(1);
  int count = 1;
  while (time_batch(count) < batch_seconds) count *= 2;

  std::array<double, 9> seconds{};
  std::ranges::generate(seconds, [&] { return time_batch(count) / count; });
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

Tensor noise(const Shape& shape, DType dtype, Device device, float low, float high) {
  // Repeating a block is quick, and one of prime length still shows wrong indexing.
  constexpr std::int64_t period = 100'003;
  static std::mt19937 engine;
  std::vector<float> block(period);
  std::ranges::generate(block, [&] { return std::uniform_real_distribution(low, high)(engine); });

  const std::int64_t size = broadcast_to(Expr(0), shape).size();
  const Tensor row = eval(astype(from_vector(block), dtype)).to(device);
  const Tensor rows = contiguous(broadcast_to(row, {size / period + 1, period}));
  return reshape(slice(reshape(rows, {-1}), 0, {0, size}), shape);
}

void require_close(std::string_view what, const Tensor& actual, const Tensor& expected,
                   double cancelling) {
  const DType dtype = actual.dtype();
  const double tolerance = dtype == bfloat16 ? 4e-2 : dtype == float16 ? 2e-3 : 1e-5;
  const Expr a = astype(actual.to(cpu()), float32), b = astype(expected.to(cpu()), float32);
  const Tensor close = eval(abs(a - b) <= tolerance * (cancelling + abs(b)));
  const auto* flags = static_cast<const std::uint8_t*>(close.data());
  if (const auto wrong = std::count(flags, flags + close.size(), 0)) {
    throw std::runtime_error(
        fmt::format("{}: {} of {} elements are wrong.", what, wrong, close.size()));
  }
}

}  // namespace fusewise::bench
