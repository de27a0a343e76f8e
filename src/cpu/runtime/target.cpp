#include "cpu/runtime/target.hpp"

#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>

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
