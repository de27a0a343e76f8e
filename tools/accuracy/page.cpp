#include "page.hpp"

#include <fmt/format.h>
#include <fmt/os.h>

#include <cmath>
#include <fstream>

#include "reference/accuracy.hpp"

namespace accuracy {
namespace {

namespace fw = fusewise;

constexpr const char* measurements_path = "tools/accuracy/measured.txt";

constexpr const char* introduction = R"(# Operations

<!-- Written by `./dev accuracy` from include/fusewise/operations.def. -->

Every element-wise operation, under the same name in C++ and Python. Operands broadcast and promote.
[numerics.md](numerics.md) gives the rules for dtypes and special values, defines the bounds, and
says how the errors were measured.

**Takes** lists the kinds of dtype: **b**ool, **i**nteger, **f**loat, **c**omplex. `supports(name,
dtype)` answers the same at run time. **Bound** holds for float32 and float64, and the last two
columns are the worst errors found, all in ulps. An exact operation is correctly rounded. A
float32 figure for one operand covers all 2^32 inputs, unless it is marked † for a sample of 10^7.

| Operation | Result | Takes | Bound | float32 | float64 |
|---|---|---|---|---|---|
)";

constexpr const char* complex_introduction = R"(
## Complex numbers

The worst errors found, in ulps of the result's modulus. The bound is {}. For `pow`, the error is
first divided by its [condition number](numerics.md#error-bounds).

| Operation | complex64 | complex128 |
|---|---|---|
)";

constexpr const char* fast_introduction = R"(
## Fast precision

The operations that `Precision::fast` changes on a GPU. Errors are in float32 ulps of the result or
of 1, whichever is larger.

| Operation | Bound | Worst found |
|---|---|---|
)";

std::string signature(const fw::Operation& operation) {
  const auto operands = std::span(operation.operand_names).first(operation.arity);
  const std::string parameter =
      operation.default_parameter ? fmt::format("={}", *operation.default_parameter) : "";
  return fmt::format("{}({}{})", operation.name, fmt::join(operands, ", "), parameter);
}

std::string kinds(const fw::Operation& operation) {
  std::vector<char> letters;
  for (const fw::DType dtype : {fw::bool_, fw::int32, fw::float32, fw::complex64}) {
    if (supports(operation.name, dtype)) letters.push_back(to_string(dtype).front());
  }
  return fmt::format("{}", fmt::join(letters, " "));
}

std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    if (letter == '|' || letter == '~') result += '\\';
    result += letter;
  }
  return result;
}

}  // namespace

Measurements::Measurements() {
  std::ifstream file(measurements_path);
  std::string operation, column;
  for (double ulps = 0; file >> operation >> column >> ulps;) set(operation, column, ulps);
}

void Measurements::set(std::string_view operation, std::string_view column, double ulps) {
  ulps_[{std::string(operation), std::string(column)}] = ulps;
}

std::string Measurements::cell(std::string_view operation, std::string_view column) const {
  const auto found = ulps_.find({std::string(operation), std::string(column)});
  if (found == ulps_.end()) return "";
  return fmt::format("{:.2f}", std::ceil(found->second * 100) / 100);
}

std::string Measurements::page() const {
  std::string all = introduction, fast = fast_introduction;
  std::string complex = fmt::format(complex_introduction, reference::complex_bound);
  for (const fw::Operation& operation : fw::operations()) {
    const std::string_view name = operation.name;
    const bool is_exact = operation.ulps == 0;
    const std::string swept = cell(name, "float32");
    all += fmt::format("| `{}` | {} | {} | {} | {} | {} |\n", signature(operation),
                       escaped(operation.formula), kinds(operation),
                       is_exact ? "exact" : fmt::to_string(operation.ulps),
                       is_exact        ? ""
                       : swept.empty() ? cell(name, "sample32") + "†"
                                       : swept,
                       is_exact ? "" : cell(name, "float64"));
    if (reference::has_complex_reference(operation)) {
      complex += fmt::format("| `{}` | {} | {} |\n", name, cell(name, "complex64"),
                             cell(name, "complex128"));
    }
    if (const auto bound = reference::fast_bound_of(operation)) {
      fast += fmt::format("| `{}` | {} | {} |\n", name, *bound, cell(name, "fast"));
    }
  }
  return all + complex + fast;
}

void Measurements::save() const {
  auto file = fmt::output_file(measurements_path);
  for (const auto& [key, ulps] : ulps_) file.print("{} {} {:.4f}\n", key.first, key.second, ulps);
  fmt::output_file("docs/operations.md").print("{}", page());
}

}  // namespace accuracy
