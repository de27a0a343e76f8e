#pragma once

#include <gtest/gtest.h>

#include <cstdlib>

#include "oracle/families.hpp"
#include "support/testing.hpp"

namespace fusewise::oracle {

/// The parameter of one random test. Each is a test of its own, so that they shard evenly.
struct Trial {
  const Family* family = nullptr;
  std::uint64_t seed = 0;
  Device device;

  /// `transposed_17_cuda` is seed 17 of that family.
  std::string name() const {
    return std::string(family->name) + "_" + std::to_string(seed) + "_" +
           test::device_label(device);
  }
  friend void PrintTo(const Trial& trial, std::ostream* stream) { *stream << trial.name(); }
};

/// One in `thinning` of FUSEWISE_TEST_CASES seeds, from FUSEWISE_TEST_SEED on, for each family.
inline std::vector<Trial> trials(const std::vector<Family>& kinds,
                                 const std::vector<Device>& devices, std::uint64_t thinning = 1) {
  const auto setting = [](const char* name, std::uint64_t otherwise) {
    const char* text = std::getenv(name);
    return text != nullptr ? std::stoull(text) : otherwise;
  };
  const std::uint64_t first = setting("FUSEWISE_TEST_SEED", 0);
  const std::uint64_t seeds = setting("FUSEWISE_TEST_CASES", 40) / thinning;
  std::vector<Trial> all;
  for (const Device device : devices) {
    for (const Family& family : kinds) {
      for (std::uint64_t seed = first; seed < first + seeds; ++seed)
        all.push_back({&family, seed, device});
    }
  }
  return all;
}

inline std::string trial_name(const testing::TestParamInfo<Trial>& test) {
  return test.param.name();
}

}  // namespace fusewise::oracle
