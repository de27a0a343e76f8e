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

inline const std::array<Route, 5> routes{{{"cpu", cpu(), MatmulPath::automatic},
                                          {"cpu_fused", cpu(), MatmulPath::fused},
                                          {"cuda", cuda(0), MatmulPath::automatic},
                                          {"cuda_library", cuda(0), MatmulPath::library},
                                          {"cuda_fused", cuda(0), MatmulPath::fused}}};

}  // namespace fusewise::test
