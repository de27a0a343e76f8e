#include "exhaustive.hpp"

#include <tbb/blocked_range.h>
#include <tbb/parallel_reduce.h>

#include <algorithm>
#include <numeric>

#include "block.hpp"

namespace accuracy {
namespace {

constexpr std::uint32_t block_size = 1 << 22;

/// Calls `visit(first, x)` for each block of inputs, where `first` is the bits of the first.
template <class Visit>
void for_each_block(fw::Device device, std::uint32_t stride, Visit visit) {
  std::vector<std::uint32_t> positions(block_size);
  std::iota(positions.begin(), positions.end(), 0);
  const fw::Tensor counter = fw::from_vector(positions, {}, device);
  for (std::uint64_t first = 0; first >> 32 == 0; first += std::uint64_t{block_size} * stride) {
    visit(static_cast<std::uint32_t>(first), bitcast(counter * stride + first, fw::float32));
  }
}

Finding check(const Block& block, [[maybe_unused]] fw::Device device) {
#ifdef ACCURACY_HAS_CUDA
  if (device != fw::cpu()) return check_on_gpu(block);
#endif
  const auto check_range = [&](const tbb::blocked_range<std::uint32_t>& range, Finding worst) {
    for (std::uint32_t i = range.begin(); i < range.end(); ++i)
      worst = std::max(worst, block.check(i));
    return worst;
  };
  return tbb::parallel_reduce(tbb::blocked_range<std::uint32_t>(0, block.count), Finding{0},
                              check_range, std::ranges::max);
}

}  // namespace

Function as_function(const fw::Operation& operation) {
  return [&operation](const fw::Expr& x) {
    std::vector<fw::Expr> operands{x};
    if (operation.default_parameter) operands.emplace_back(*operation.default_parameter);
    return fw::apply(operation, operands);
  };
}

reference::Worst worst_of_all(const fw::Operation& operation, fw::Device device,
                              fw::Precision precision, std::uint32_t stride) {
  const fw::Tensor results = fw::empty({block_size}, fw::float32, device);
  const auto parameter = static_cast<float>(operation.default_parameter.value_or(0));
  Finding worst = 0;
  for_each_block(device, stride, [&](std::uint32_t first, const fw::Expr& x) {
    eval(as_function(operation)(x), {.out = results, .precision = precision});
    const Block block{.formula = reference::formula_of(operation).value(),
                      .parameter = parameter,
                      .least_scale = precision == fw::Precision::fast ? 1.0 : 0.0,
                      .first = first,
                      .stride = stride,
                      .count = block_size,
                      .results = static_cast<const float*>(results.data())};
    worst = std::max(worst, check(block, device));
  });
  const auto as_float = [](Finding bits) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  };
  return {as_float(worst >> 32), as_float(worst), parameter};
}

std::uint64_t digest_of_all(const Function& function, fw::Device device, std::uint32_t stride) {
  const fw::Tensor state = fw::from_vector(std::vector<std::uint32_t>(block_size), {}, device);
  for_each_block(device, stride, [&](std::uint32_t /*first*/, const fw::Expr& x) {
    const fw::Expr result = function(x);
    const int width = bit_width(result.dtype());
    const fw::Expr bits = kind_of(result.dtype()) != fw::Kind::floating
                              ? result
                              : bitcast(result, width == 8    ? fw::uint8
                                                : width == 16 ? fw::uint16
                                                              : fw::uint32);
    // Each step is a bijection of the state, so one wrong bit always changes the digest.
    const fw::Expr mixed = (state ^ astype(bits, fw::uint32)) * 0x9e3779b1U;
    eval(mixed ^ mixed >> 15, {.out = state});
  });
  std::uint64_t digest = 0;
  for (const std::uint32_t lane : state.to_vector<std::uint32_t>()) {
    digest = (digest ^ lane) * 0x100000001b3;
  }
  return digest;
}

}  // namespace accuracy
