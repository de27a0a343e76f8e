#pragma once

#include "support/testing.hpp"

namespace fusewise::test {

/// A device, and the path that its matrix products are told to take.
struct Route {
  std::string_view name;
  Device device;
  MatmulPath path;
};

inline void PrintTo(const Route& route, std::ostream* stream) { *stream << route.name; }

inline const std::array<Route, 4> routes{{{"cpu", cpu(), MatmulPath::automatic},
                                          {"cuda", cuda(0), MatmulPath::automatic},
                                          {"cuda_library", cuda(0), MatmulPath::library},
                                          {"cuda_fused", cuda(0), MatmulPath::fused}}};

/// Whether this machine can take the route.
inline bool is_open(const Route& route) {
  if (route.device == cpu()) return true;
  if (cuda_device_count() == 0) return false;
  try {
    const Expr square = ones({1, 1}, {float16});
    explain(matmul(square, square, {route.path}), {}, route.device);
    return true;
  } catch (const ValueError&) {
    return false;
  }
}

#define SKIP_UNLESS_OPEN(route) \
  if (!is_open(route)) GTEST_SKIP() << "No GPU is present that has this path."

}  // namespace fusewise::test
