#include "support/testing.hpp"

#include <cstdlib>
#include <cstring>
#include <iomanip>
#include <numeric>
#include <sstream>
#include <system_error>

namespace fusewise::test {
namespace {

/// One element's bytes, most significant first.
std::string hex(const std::uint8_t* element, std::size_t width) {
  std::ostringstream text;
  text << "0x" << std::hex << std::setfill('0');
  for (std::size_t byte = width; byte-- > 0;) text << std::setw(2) << int{element[byte]};
  return text.str();
}

}  // namespace

Tensor OnEachDevice::counting(const Shape& shape, DType dtype) {
  std::vector<std::int64_t> numbers(static_cast<std::size_t>(empty(shape, bool_).size()));
  std::iota(numbers.begin(), numbers.end(), 0);
  return eval(astype(from_vector(numbers, shape), dtype)).to(device());
}

std::string device_label(Device device) { return device.type == DeviceType::cpu ? "cpu" : "cuda"; }

std::vector<std::uint8_t> bytes_of(const Tensor& x) {
  if (bit_width(x.dtype()) == 4) return bytes_of(eval(astype(x.to(cpu()), int8)));
  const Tensor dense = contiguous(x.to(cpu()));
  const auto* first = static_cast<const std::uint8_t*>(dense.data());
  return {first, first + dense.size() * bit_width(dense.dtype()) / 8};
}

testing::AssertionResult same_bits(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return testing::AssertionFailure() << "got " << actual.dtype() << actual.shape()
                                       << ", expected " << expected.dtype() << expected.shape();
  }
  const std::vector<std::uint8_t> got = bytes_of(actual), wanted = bytes_of(expected);
  if (got == wanted) return testing::AssertionSuccess();

  constexpr int shown = 5;
  const auto width = static_cast<std::size_t>(std::max(bit_width(actual.dtype()) / 8, 1));
  testing::AssertionResult failure = testing::AssertionFailure();
  std::int64_t differences = 0;
  for (std::size_t at = 0; at < got.size(); at += width) {
    if (std::memcmp(&got[at], &wanted[at], width) != 0 && ++differences <= shown) {
      failure << "\nelement " << at / width << ": got " << hex(&got[at], width) << ", expected "
              << hex(&wanted[at], width);
    }
  }
  return failure << "\n" << differences << " of " << actual.size() << " elements differ";
}

testing::Matcher<std::string> has_phrases(const std::vector<std::string>& phrases) {
  std::vector<testing::Matcher<std::string>> matchers;
  matchers.reserve(phrases.size());
  for (const std::string& phrase : phrases) matchers.emplace_back(HasSubstr(phrase));
  return testing::AllOfArray(matchers);
}

testing::AssertionResult is_expected_error(const std::exception& error, bool has_the_type,
                                           std::initializer_list<std::string_view> phrases) {
  const std::string message = error.what();
  if (!has_the_type) return testing::AssertionFailure() << "another type was thrown: " << message;
  for (const std::string_view phrase : phrases) {
    if (message.find(phrase) == std::string::npos)
      return testing::AssertionFailure() << '"' << phrase << "\" is not in: " << message;
  }
  return testing::AssertionSuccess();
}

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "fusewise-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    throw std::system_error(errno, std::generic_category(), name);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace fusewise::test
