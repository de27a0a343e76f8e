#pragma once

#include <concepts>
#include <functional>
#include <fusewise/eval.hpp>
#include <memory>
#include <span>
#include <utility>
#include <variant>
#include <vector>

namespace fusewise {

/// A positional parameter's value.
using Argument = std::variant<Tensor, Scalar>;

struct PrepareOptions {
  /// Examples of the outputs that runs will write, for their layouts and their overlap with the
  /// example arguments. They are not written. If empty, the plan is for separate, dense outputs.
  OneOrMore<Tensor> out = {};
  Order order = Order::row_major;
  Precision precision = Precision::reproducible;
  /// Whether the plan allocates its scratch now. If not, each run must bring some.
  bool own_scratch = true;
  /// Lets a run do as `eval` would where it would otherwise throw: compile for a new layout or
  /// overlap, and allocate scratch. Such a plan holds no scratch.
  bool adaptive = false;
};

struct RunOptions {
  /// Where to write. If empty, the run allocates its results.
  OneOrMore<Tensor> out = {};
  std::optional<Stream> stream = {};
  /// A contiguous tensor of `scratch_bytes()` or more, aligned to 16 bytes.
  std::optional<Tensor> scratch = {};
};

/// The type of one result of a plan.
struct TensorSpec {
  Shape shape;
  Strides strides;
  DType dtype = float32;
  Device device;
};

namespace detail {
struct PreparedPlan;
}

/// A traced and compiled function. Copies share it, and any thread may run it.
class FUSEWISE_API Plan {
 public:
  explicit Plan(std::shared_ptr<detail::PreparedPlan> prepared) : prepared_(std::move(prepared)) {}

  /// Launches the kernels on new tensors and scalars, which have the examples' shapes, dtypes and
  /// device. Given `out`, it never compiles, allocates or synchronises, so a CUDA graph can capture
  /// it: a layout or overlap that needs another kernel is an error.
  std::vector<Tensor> run(std::span<const Argument> arguments,
                          const RunOptions& options = {}) const;
  std::vector<Tensor> run(std::initializer_list<Argument> arguments,
                          const RunOptions& options = {}) const {
    return run(std::span(arguments.begin(), arguments.size()), options);
  }

  const std::vector<TensorSpec>& results() const;
  std::int64_t scratch_bytes() const;

  /// For the library's own use.
  const detail::PreparedPlan& internals() const { return *prepared_; }

 private:
  std::shared_ptr<detail::PreparedPlan> prepared_;
};

using TracedFunction = std::function<OneOrMore<Expr>(std::span<const Expr> parameters)>;

/// Calls `function` once, with an expression for each example, and compiles what it returns. The
/// plan keeps none of the examples. It keeps the tensors that the function captures, and each run
/// reads them afresh.
FUSEWISE_API Plan prepare(const TracedFunction& function, const std::vector<Argument>& examples,
                          const PrepareOptions& options = {});

/// The same for a function of one `Expr` for each example, which returns an `Expr` or a vector.
template <class Function, std::convertible_to<Argument>... Examples>
Plan prepare(const PrepareOptions& options, Function&& function, const Examples&... examples) {
  const auto traced = [&]([[maybe_unused]] std::span<const Expr> parameters) {
    return [&]<std::size_t... index>(std::index_sequence<index...>) {
      return OneOrMore<Expr>(function(parameters[index]...));
    }(std::index_sequence_for<Examples...>{});
  };
  return prepare(traced, std::vector<Argument>{Argument(examples)...}, options);
}

template <class Function, std::convertible_to<Argument>... Examples>
Plan prepare(Function&& function, const Examples&... examples) {
  return prepare(PrepareOptions{}, std::forward<Function>(function), examples...);
}

}  // namespace fusewise
