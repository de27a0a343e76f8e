#include "cpu/runtime/target.hpp"

#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "core/fail.hpp"

namespace fusewise::host {
namespace {

std::string take_message(char* message) {
  std::string text = message;
  LLVMDisposeMessage(message);
  return text;
}

#ifdef __x86_64__
/// Products rely on what the manuals say: that it adds the high halves' product and rounds, and
/// then does the same with the low halves'. The lanes show the order and each rounding.
[[gnu::target("avx512bf16,avx512vl")]] bool bfloat16_dot_is_two_fmas() {
  constexpr unsigned one = 0x3f80, minus_one = 0xbf80, half_ulp = 0x3380;
  constexpr auto pair = [](unsigned high, unsigned low) {
    return static_cast<int>(high << 16 | low);
  };
  const __m128i terms = _mm_setr_epi32(pair(minus_one, half_ulp), pair(half_ulp, half_ulp),
                                       pair(half_ulp + 1, 0), pair(0, half_ulp + 1));
  const __m128 sums = _mm_dpbf16_ps(_mm_set1_ps(1), reinterpret_cast<__m128bh>(terms),
                                    reinterpret_cast<__m128bh>(_mm_set1_epi32(pair(one, one))));
  const __m128 expected = _mm_setr_ps(0x1p-24F, 1, 1 + 0x1p-23F, 1 + 0x1p-23F);
  return _mm_movemask_ps(_mm_cmpneq_ps(sums, expected)) == 0;
}
#else
bool bfloat16_dot_is_two_fmas() { return false; }
#endif

Target choose_target() {
  const std::string features = take_message(LLVMGetHostCPUFeatures());
  const auto has = [&](std::string_view feature) {
    return (features + ",").find(fmt::format("+{},", feature)) != std::string::npos;
  };
  const bool v2 = has("sse4.2") && has("popcnt");
  const bool v3 = v2 && has("avx2") && has("fma") && has("f16c") && has("bmi2");
  const bool v4 = v3 && has("avx512bw") && has("avx512dq") && has("avx512vl");

  std::vector<Target> levels;
  if (has("sse2")) levels.push_back({"x86-64", ""});
  if (v2) levels.push_back({"x86-64-v2", ""});
  if (v3) levels.push_back({"x86-64-v3", "", 256, false, true});
  if (v4) levels.push_back({"x86-64-v4", "", 512, true, true});

  const char* variable = std::getenv("FUSEWISE_CPU");
  const std::string_view wanted = variable != nullptr ? variable : "";
  if (wanted.empty() || wanted == "native") {
    Target native = levels.empty() ? Target{} : levels.back();
    native.name = take_message(LLVMGetHostCPUName());
    native.features = features;
    native.has_int8_dot = v4 && has("avx512vnni");
    native.has_bfloat16_dot = v4 && has("avx512bf16") && bfloat16_dot_is_two_fmas();
    native.has_amx = v4 && has("amx-tile") && has("amx-int8") && has("amx-bf16");
    return native;
  }
  const auto level = std::ranges::find(levels, wanted, &Target::name);
  if (level != levels.end()) return *level;
  std::string names = "native";
  for (const Target& other : levels) names += ", " + other.name;
  fail<ValueError>("FUSEWISE_CPU is '{}', which this processor cannot run. Choose one of: {}.",
                   wanted, names);
}

}  // namespace

const Target& target() {
  static const auto& chosen = *new Target(choose_target());
  return chosen;
}

}  // namespace fusewise::host
