#pragma once

// For bindings to libraries that keep their own record of a computation, as torch's autograd and
// compiler do.

#include <fusewise/prepare.hpp>
#include <string>

namespace fusewise::detail {

/// A pure function from arguments to new tensors. It holds no tensor, and compiles when it first
/// runs. Copies share it, and any thread may run it.
class FUSEWISE_API Program {
 public:
  struct Data;
  explicit Program(std::shared_ptr<Data> data) : data_(std::move(data)) {}

  const std::vector<TensorSpec>& results() const;
  /// Equal for two programs of one process only if either can stand for the other.
  std::string key() const;
  /// The outputs have the types of the results, and overlap nothing. Any layouts will do.
  void run(std::span<const Argument> arguments, std::span<const Tensor> out) const;

  const Data& internals() const { return *data_; }

 private:
  std::shared_ptr<Data> data_;
};

/// A program as a forward pass, and the backward passes that go on from what that saves.
class FUSEWISE_API Split {
 public:
  /// `wanted` tells for each argument whether it needs a gradient.
  Split(const Program& program, const std::vector<bool>& wanted);

  /// It gives the program's results, and then any other values that are saved.
  const Program& forward() const;
  /// Positions among the arguments of `forward`, followed by its results.
  const std::vector<std::size_t>& saved() const;
  /// For each result of `forward`, whether it can take a cotangent.
  const std::vector<bool>& is_differentiable() const;

  struct Backward {
    /// It takes the saved values, and then the cotangents.
    Program program;
    /// For each of its results, the argument whose gradient that is. No gradient reaches the rest.
    std::vector<std::size_t> arguments;
  };
  /// The pass for the cotangents of some results of `forward`. Only with `is_differentiable` may
  /// its program be split in turn.
  Backward backward(const std::vector<bool>& has_cotangent, bool is_differentiable) const;

 private:
  struct Data;
  std::shared_ptr<const Data> data_;
};

/// A traced function, as a program and all that makes it impure.
class FUSEWISE_API Closure {
 public:
  struct Data;
  explicit Closure(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

  /// It takes the function's arguments, and then the captured tensors. It gives the function's
  /// results, and then the new values of the updated arguments.
  const Program& program() const;
  /// As they are now.
  std::vector<Tensor> captured() const;
  const std::vector<std::size_t>& updated() const;
  /// Whether the function neither read nor wrote the elements of any older tensor by itself.
  bool is_repeatable() const;

  /// Whether `check` can throw.
  bool has_checks() const;
  /// Throws for a scalar that is out of range, or an update that is seen under another name.
  void check(std::span<const Argument> arguments) const;

 private:
  std::shared_ptr<const Data> data_;
};

/// Which arguments shared elements, as far as the gradients in a trace depend on that.
class FUSEWISE_API Aliasing {
 public:
  struct Assumption;
  void add(std::shared_ptr<const Assumption> assumption) {
    assumptions_.push_back(std::move(assumption));
  }

  /// True unless the function takes a gradient by a tensor.
  bool is_empty() const { return assumptions_.empty(); }
  /// Absent if the trace holds for these arguments. Otherwise it tells how they differ, as a key.
  std::optional<std::string> difference(std::span<const Argument> arguments) const;

 private:
  std::vector<std::shared_ptr<const Assumption>> assumptions_;
};

/// The steps of `prepare`. While it lives, it is the trace of this thread.
class FUSEWISE_API Recording {
 public:
  explicit Recording(std::vector<Argument> examples);
  ~Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  /// One for each example.
  std::span<const Expr> parameters() const;
  Expr add_parameter(Argument example);
  /// From now on it is an error to write what has a gradient by it to anything but an argument.
  void track_gradient(const Expr& parameter);
  /// False while another has been started inside it.
  bool is_current() const;
  /// For a caller that checks it. Otherwise a plan does, at each run.
  Aliasing take_aliasing();

  /// What the plan would run on `target`, which need not be present.
  Explanation explain(const std::vector<Expr>& results, const PrepareOptions& options,
                      std::size_t new_outputs, Device target) const;

  // Either of these ends it.
  /// The last `new_outputs` of `options.out` stand for tensors that each run has just allocated.
  Plan plan(std::vector<Expr> results, const PrepareOptions& options, std::size_t new_outputs = 0);
  /// The results take the shapes and dtypes of any `options.out`.
  Closure close(std::vector<Expr> results, const PrepareOptions& options);

 private:
  struct Data;
  std::unique_ptr<Data> data_;
};

/// The elements that `Expr(tensor)` stands for. Throws if they have been overwritten.
FUSEWISE_API Tensor elements_of(const Expr& input);

/// Throws if a kernel on the device has met a bad index. It waits for nothing.
FUSEWISE_API void raise_fault(Device device);

/// A leaf that differs from all others. A formula over it can be checked and differentiated.
/// Without a device it is a weak scalar.
FUSEWISE_API Expr placeholder(const Shape& shape, DType dtype, std::optional<Device> device);
/// `exprs`, with each of `new_values` in place of whatever equals the same one of `old_values`.
FUSEWISE_API std::vector<Expr> substitute(const std::vector<Expr>& exprs,
                                          const std::vector<Expr>& old_values,
                                          const std::vector<Expr>& new_values);
/// `x`, which is stored whole before anything reads it.
FUSEWISE_API Expr stored(const Expr& x);
/// What the gradients of an attention read of its forward pass, beside its output.
FUSEWISE_API std::vector<Expr> attention_statistics(const Expr& output);
/// `indices` as int64, with an `IndexError` for one that is negative, or `extent` or more.
FUSEWISE_API Expr checked_from_start(const Expr& indices, std::int64_t extent);

}  // namespace fusewise::detail
