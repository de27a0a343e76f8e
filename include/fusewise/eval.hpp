#pragma once

#include <fusewise/expr.hpp>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

namespace fusewise {

/// A list that may also be written as its only element: `.out = x` or `.out = {x, y}`.
template <class T>
struct OneOrMore : std::vector<T> {
  OneOrMore() = default;
  OneOrMore(std::initializer_list<T> items) : std::vector<T>(items) {}
  OneOrMore(std::vector<T> items) : std::vector<T>(std::move(items)) {}
  template <std::convertible_to<T> Item>
  OneOrMore(Item item) {
    this->push_back(std::move(item));
  }
};

enum class Order : std::uint8_t {
  row_major,
  /// The memory order of the inputs, so that a transposed input costs no transposition.
  keep,
};

enum class Precision : std::uint8_t {
  /// The same bits on every device, but for matrix products of 8- and 16-bit floats.
  reproducible,
  /// May use the GPU's approximate instructions.
  fast,
  /// Those products too have the same bits everywhere: the bits of Hopper's tensor cores.
  portable,
};

struct EvalOptions {
  /// Where to write, one tensor for each expression; new tensors if empty. An expression
  /// broadcasts to its output, whose dtype is of the same kind or a higher one. Outputs may overlap
  /// inputs in any way: inputs act as if read before any output is written. Afterwards, using an
  /// older expression that reads an output is an error.
  OneOrMore<Tensor> out = {};
  /// By default, `current_stream()`.
  std::optional<Stream> stream = {};
  /// The layout of new tensors.
  Order order = Order::row_major;
  Precision precision = Precision::reproducible;
};

/// Computes an expression, compiling its kernel if this is the first of its kind.
FUSEWISE_API Tensor eval(const Expr& expr, const EvalOptions& options = {});

/// Computes several, of any shapes, and what they share only once.
FUSEWISE_API std::vector<Tensor> eval(const std::vector<Expr>& exprs,
                                      const EvalOptions& options = {});

inline std::vector<Tensor> eval(std::initializer_list<Expr> exprs,
                                const EvalOptions& options = {}) {
  return eval(std::vector<Expr>(exprs), options);
}

struct KernelReport {
  Device device;
  /// The kind of loop, with its vector width and the way it reaches each operand.
  std::string skeleton;
  /// The extents of its loops, outermost first, after ordering and merging.
  Shape loops;
  /// What it computes, one operation to a line, indented by the loops that hold it.
  std::string formula;
  /// Each distinct element counts once.
  std::int64_t bytes_read = 0;
  std::int64_t bytes_written = 0;
  /// LLVM IR or CUDA C++ that compiles on its own.
  std::string source;
};

struct Explanation {
  /// In the order they run.
  std::vector<KernelReport> kernels;
  /// Memory for temporaries.
  std::int64_t scratch_bytes = 0;
};

/// What `eval` would do; nothing is compiled or run. With `target`, what it would do if the tensors
/// were on that device, which need not be present.
FUSEWISE_API Explanation explain(const OneOrMore<Expr>& exprs, const EvalOptions& options = {},
                                 std::optional<Device> target = {});

/// A summary of bounded length, or with `with_source` every kernel in full.
FUSEWISE_API std::string to_string(const Explanation& explanation, bool with_source = false);
FUSEWISE_API std::ostream& operator<<(std::ostream& stream, const Explanation& explanation);

struct CacheStats {
  /// Kernels built since the process began, whether by the compiler or from the disk cache.
  std::int64_t misses = 0;
  /// Kernels in memory now.
  std::int64_t kernels = 0;
};

FUSEWISE_API CacheStats cache_stats();

}  // namespace fusewise
