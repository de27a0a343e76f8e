#pragma once

#include <functional>
#include <fusewise/fusewise.hpp>
#include <string_view>

namespace fusewise::bench {

/// The median over batches of calls, each timed by the wall clock until the device is idle.
double seconds_per_call(const std::function<void()>& call, Device device = cpu());

/// Uniform values in [low, high), different at each call.
Tensor noise(const Shape& shape, DType dtype, Device device, float low = -3, float high = 3);

/// Throws unless the two agree to within a few roundings of their dtype, at a magnitude of
/// `|expected| + cancelling`.
void require_close(std::string_view what, const Tensor& actual, const Tensor& expected,
                   double cancelling = 1);

}  // namespace fusewise::bench
