#pragma once

#include <iostream>

#include "support/testing.hpp"

namespace fw = fusewise;

/// The files and variables that the manual's examples use without making them.
class Manual : public testing::TestWithParam<fw::Device> {
 public:
  /// Stands in for `fw::cuda(0)`. Without a GPU the members must still be made, before the skip.
  static fw::Device device() { return fw::cuda_device_count() > 0 ? GetParam() : fw::cpu(); }

 protected:
  void SetUp() override {
    SKIP_UNLESS_PRESENT(GetParam());
    std::filesystem::current_path(folder_.path());
    fw::save_npy("x.npy", x);
  }

  void TearDown() override { std::filesystem::current_path(first_folder_); }

  static fw::Tensor filled(const fw::Shape& shape) {
    return fw::eval(fw::full(shape, 0.5, {.device = device()}));
  }

  fw::Tensor x = filled({8, 64}), bias = filled({64});
  fw::Tensor p = filled({64}), g = filled({64}), m = filled({64}), v = filled({64});
  fw::Tensor p2 = filled({64}), g2 = filled({64});
  fw::Expr new_m = 0.9 * m + g, new_v = 0.9 * v + g * g, new_p = p - new_m / fw::sqrt(new_v);

  std::shared_ptr<fw::Tensor> shared = std::make_shared<fw::Tensor>(filled({256, 1024}));
  void* pointer = shared->mutable_data();
  void* my_pointer = pointer;
  fw::Stream stream;

 private:
  std::filesystem::path first_folder_ = std::filesystem::current_path();
  fw::test::TemporaryFolder folder_;
};
