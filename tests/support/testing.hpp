#pragma once

// What every test file needs.

#include <gmock/gmock.h>

#include <cstdint>
#include <filesystem>
#include <fusewise/fusewise.hpp>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fusewise::test {

using testing::ElementsAre;
using testing::HasSubstr;

inline constexpr float nan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float inf = std::numeric_limits<float>::infinity();

#define SKIP_UNLESS_PRESENT(device)                                                      \
  if ((device).type == fusewise::DeviceType::cuda && fusewise::cuda_device_count() == 0) \
  GTEST_SKIP() << "No GPU is present."

/// The fixture of a suite declared with `SUITE_ON_EACH_DEVICE`.
class OnEachDevice : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override { SKIP_UNLESS_PRESENT(device()); }

  static Device device() { return GetParam(); }

  /// `values` on this device: a vector, unless `shape` says otherwise.
  template <HostNumber T>
  static Tensor tensor(const std::vector<T>& values, const std::optional<Shape>& shape = {}) {
    return from_vector(values, shape, device());
  }

  /// 0, 1, 2, ... in row-major order on this device.
  static Tensor counting(const Shape& shape, DType dtype = float32);
};

/// `cpu` or `cuda`, for the name of a test.
std::string device_label(Device device);

/// Makes the `TEST_P`s of a fixture run as `Suite.Test/cpu` and `Suite.Test/cuda`.
#define INSTANTIATE_ON_EACH_DEVICE(Suite)                           \
  INSTANTIATE_TEST_SUITE_P(                                         \
      , Suite, testing::Values(fusewise::cpu(), fusewise::cuda(0)), \
      [](const auto& test) { return fusewise::test::device_label(test.param); })

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name to declare.
#define SUITE_ON_EACH_DEVICE(Suite)                     \
  class Suite : public fusewise::test::OnEachDevice {}; \
  INSTANTIATE_ON_EACH_DEVICE(Suite)
// NOLINTEND(bugprone-macro-parentheses)

/// The elements of `x` in row-major order.
template <HostNumber T = float>
std::vector<T> values(const Expr& x) {
  return eval(x).to_vector<T>();
}

/// The bytes that hold the elements of `x` in row-major order. Each 4-bit element gets a byte.
std::vector<std::uint8_t> bytes_of(const Tensor& x);

/// The same dtype, shape and bits, on any two devices. A failure shows the first differences.
testing::AssertionResult same_bits(const Tensor& actual, const Tensor& expected);

/// Expects `statement` to throw an `Exception` whose message holds each of the phrases that follow.
#define EXPECT_ERROR(statement, Exception, ...) \
  EXPECT_TRUE(fusewise::test::throws<Exception>([&] { statement; }, {__VA_ARGS__}))

testing::Matcher<std::string> has_phrases(const std::vector<std::string>& phrases);

testing::AssertionResult is_expected_error(const std::exception& error, bool has_the_type,
                                           std::initializer_list<std::string_view> phrases);

/// gmock's `ThrowsMessage` instantiates a matcher for each lambda, which is slow to compile.
template <class Exception>
testing::AssertionResult throws(const auto& statement,
                                std::initializer_list<std::string_view> phrases) {
  try {
    statement();
  } catch (const std::exception& error) {
    return is_expected_error(error, dynamic_cast<const Exception*>(&error) != nullptr, phrases);
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

/// While it lives, `device` may allocate only `bytes` more.
class MemoryLimit {
 public:
  MemoryLimit(Device device, std::size_t bytes) : device_(device) {
    set_memory_limit(device, memory_in_use(device) + bytes);
  }
  ~MemoryLimit() { set_memory_limit(device_, SIZE_MAX); }
  MemoryLimit(const MemoryLimit&) = delete;
  MemoryLimit& operator=(const MemoryLimit&) = delete;

 private:
  Device device_;
};

/// A new folder that is removed with its contents.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace fusewise::test
