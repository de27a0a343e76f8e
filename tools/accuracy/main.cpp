// `./dev accuracy`: the full proof of the catalogue's error bounds and of equal bits on each
// device.

#include <fmt/format.h>
#include <tbb/parallel_for.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <set>

#include "exhaustive.hpp"
#include "page.hpp"

namespace accuracy {
namespace {

constexpr const char* usage = R"(./dev accuracy [stages] [operations] [quick]

Stages, by default all:
  exhaustive  every float32 through each unary operation, on the GPU if there is one
  digests     the same inputs, and their casts, give equal bits on the CPU and the GPU
  sampled     10^7 inputs for float64, for complex numbers and for binary operations
  page        only rewrite docs/operations.md

`quick` takes one input in 257, and leaves docs/operations.md as it is.
)";

const std::set<std::string_view> stages = {"exhaustive", "digests", "sampled", "page"};

bool is_unary(const fw::Operation& operation) {
  return operation.arity == 1 || operation.default_parameter;
}

class Run {
 public:
  explicit Run(std::span<char*> words) {
    for (const std::string_view word : words) {
      if (word == "quick") {
        stride_ = 257;  // Odd, so that the low bits vary.
      } else if (stages.contains(word)) {
        stages_.insert(word);
      } else {
        names_.insert(reference::operation_named(word).name);
      }
    }
    if (stages_.empty()) stages_ = stages;
  }

  /// Whether everything held.
  bool perform() {
    fmt::print("On {}\n", device_name(best_device_));
    for (const fw::Operation& operation : fw::operations()) {
      if (!names_.empty() && !names_.contains(operation.name)) continue;
      const bool takes_one_float = is_unary(operation) && supports(operation.name, fw::float32);
      if (takes_one_float && stages_.contains("exhaustive")) sweep(operation);
      if (takes_one_float && stages_.contains("digests"))
        compare(operation.name, as_function(operation));
      if (stages_.contains("sampled")) sample(operation);
    }
    if (names_.empty() && stages_.contains("digests")) compare_casts();
    if (stride_ == 1) measurements_.save();
    fmt::print("{} failures\n", failures_);
    return failures_ == 0;
  }

 private:
  void report(std::string_view name, std::string_view column, bool holds, const std::string& text) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    fmt::print("{:6.1f} s  {:<16}{:<14}{}{}\n", elapsed.count(), name, column, text,
               holds ? "" : "  FAILED");
    std::fflush(stdout);
    failures_ += holds ? 0 : 1;
  }

  void record(const fw::Operation& operation, std::string_view column, reference::Worst worst,
              double bound) {
    report(operation.name, column, worst.ulps <= bound, to_string(worst));
    measurements_.set(operation.name, column, worst.ulps);
  }

  void sweep(const fw::Operation& operation) {
    if (!reference::formula_of(operation)) return;
    const auto worst = [&](fw::Precision precision) {
      return worst_of_all(operation, best_device_, precision, stride_);
    };
    record(operation, "float32", worst(fw::Precision::reproducible),
           reference::bound_of(operation));
    const std::optional<double> fast_bound = reference::fast_bound_of(operation);
    if (fast_bound && best_device_ != fw::cpu()) {
      record(operation, "fast", worst(fw::Precision::fast), *fast_bound);
    }
  }

  void compare(std::string_view name, const Function& function) {
    const std::uint64_t on_cpu = digest_of_all(function, fw::cpu(), stride_);
    if (best_device_ == fw::cpu())
      return report(name, "digest", true, fmt::format("{:016x}", on_cpu));
    const std::uint64_t on_gpu = digest_of_all(function, best_device_, stride_);
    report(name, "digest", on_cpu == on_gpu, fmt::format("{:016x} {:016x}", on_cpu, on_gpu));
  }

  void compare_casts() {
    for (const fw::DType dtype : {fw::float16, fw::bfloat16, fw::float8_e4m3fn, fw::float8_e5m2,
                                  fw::int8, fw::int32, fw::uint32}) {
      compare(to_string(dtype), [&](const fw::Expr& x) { return astype(x, dtype); });
    }
  }

  /// Every operation gets the same ones.
  const std::vector<reference::Operands>& batches_of(fw::DType dtype) {
    constexpr std::size_t batch_size = 100'000;
    std::vector<reference::Operands>& batches = batches_[dtype];
    if (!batches.empty()) return batches;
    batches.resize(std::max<std::size_t>(10'000'000 / batch_size / stride_, 1));
    tbb::parallel_for(std::size_t{0}, batches.size(), [&](std::size_t seed) {
      batches[seed] = reference::random_operands(dtype, batch_size, seed);
    });
    batches.push_back(reference::special_operands(dtype));
    return batches;
  }

  template <class Measure>
  reference::Worst worst_of_sample(fw::DType dtype, Measure measure) {
    const std::vector<reference::Operands>& batches = batches_of(dtype);
    std::vector<reference::Worst> worst(batches.size());
    tbb::parallel_for(std::size_t{0}, batches.size(),
                      [&](std::size_t i) { worst[i] = measure(batches[i]); });
    return std::ranges::max(worst, {}, &reference::Worst::ulps);
  }

  /// Whether the exhaustive stage leaves float32 operands untried.
  bool needs_sample(const fw::Operation& operation) const {
    return operation.arity > 1 || measurements_.cell(operation.name, "float32").empty();
  }

  void sample(const fw::Operation& operation) {
    for (const fw::DType dtype : {fw::float32, fw::float64}) {
      if (reference::formula_of(operation) && (dtype == fw::float64 || needs_sample(operation))) {
        const reference::Trial trial{dtype, best_device_, reference::Method::screened_mpfr};
        const auto measure = [&](const auto& operands) {
          return worst_error(operation, operands, trial);
        };
        // The page prefers the exhaustive stage's figure, which is for a parameter's default.
        const bool is_swept = dtype == fw::float32 && is_unary(operation);
        record(operation, is_swept ? "sample32" : to_string(dtype), worst_of_sample(dtype, measure),
               reference::bound_of(operation));
      }
      if (reference::has_complex_reference(operation)) {
        const reference::Trial trial{dtype == fw::float32 ? fw::complex64 : fw::complex128,
                                     best_device_};
        const auto measure = [&](const auto& parts) {
          return worst_complex_error(operation, parts, trial);
        };
        record(operation, to_string(trial.dtype), worst_of_sample(dtype, measure),
               reference::complex_bound);
      }
    }
  }

  std::set<std::string_view> stages_;
  std::set<std::string_view> names_;
  std::uint32_t stride_ = 1;
  fw::Device best_device_ = fw::cuda_device_count() > 0 ? fw::cuda(0) : fw::cpu();
  std::map<fw::DType, std::vector<reference::Operands>> batches_;
  Measurements measurements_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  int failures_ = 0;
};

}  // namespace
}  // namespace accuracy

int main(int count, char** words) {
  try {
    return accuracy::Run({words + 1, words + count}).perform() ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n\n%s", error.what(), accuracy::usage);
    return 2;
  }
}
