#pragma once

#include "cpu/runtime/target.hpp"

namespace fusewise::host {

#ifdef __x86_64__
template <class Loops>
[[gnu::target("avx2,bmi2"), gnu::flatten]] auto run_with_avx2(const Loops& loops) {
  return loops();
}

template <class Loops>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl,bmi2"), gnu::flatten]] auto run_with_avx512(
    const Loops& loops) {
  return loops();
}
#endif

/// Calls a function whose loops the C++ compiler has vectorised for each width of register.
template <class Loops>
auto vectorized(const Loops& loops) {
#ifdef __x86_64__
  static const int vector_bits = target().vector_bits;
  if (vector_bits == 512) return run_with_avx512(loops);
  if (vector_bits == 256 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"))
    return run_with_avx2(loops);
#endif
  return loops();
}

}  // namespace fusewise::host
