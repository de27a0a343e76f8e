#pragma once

#include <string>

#include "foreign.hpp"

namespace fusewise::python {

/// Takes a call of a fused function apart into the plan's arguments and what a trace depends on.
///
/// Arrays, floats and complex numbers are arguments. Tuples, lists and dicts are searched for
/// them. Any other value is a constant of the trace.
class Signature {
 public:
  /// With `may_borrow`, the call will run on the current stream of its first foreign array.
  explicit Signature(bool may_borrow);

  void add_arguments(nb::handle value);
  OneOrMore<Tensor> add_outputs(nb::handle out);

  /// Equal for two calls if one trace serves both.
  nb::object key() const;

  const std::vector<Argument>& arguments() const { return arguments_; }
  /// That of the first foreign array, or null if all are ours.
  const Library* library() const { return library_; }
  /// Whether an argument is an expression that has yet to be evaluated.
  bool is_lazy() const { return is_lazy_; }

  /// `value` with the next of `parameters` in place of each argument in it.
  static nb::object substitute(nb::handle value, std::span<const Expr>& parameters);

 private:
  Tensor add_array(nb::handle array);
  void add_constant(nb::handle value);
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a pointer adds its own bytes.
  void append(auto word) { words_.append(reinterpret_cast<const char*>(&word), sizeof word); }

  std::string words_;
  std::vector<nb::object> constants_;
  std::vector<Argument> arguments_;
  const Library* library_ = nullptr;
  bool may_borrow_;
  bool is_lazy_ = false;
};

}  // namespace fusewise::python
