#pragma once

#include <cstring>
#include <map>
#include <string>

#include "foreign.hpp"

namespace fusewise::python {

/// Takes a call of a fused function apart into the plan's arguments and what a trace depends on.
///
/// Arrays, floats and complex numbers are arguments. Tuples, lists and dicts are searched for
/// them. Any other value is a constant of the trace, if it is known not to change.
class Signature {
 public:
  /// With `may_borrow`, the call will run on the current stream of its first foreign array.
  explicit Signature(bool may_borrow);
  Signature(const Signature&) = delete;
  Signature& operator=(const Signature&) = delete;

  void add_arguments(nb::handle value);
  OneOrMore<Tensor> add_outputs(nb::handle out);

  /// Equal for two calls if one trace serves both. Null if an argument may change unseen.
  nb::object key() const;
  /// The constants that may hold code, or refer to what can change.
  const std::vector<nb::object>& compound_constants() const { return compounds_; }
  /// Tells the library of the borrowed arrays among the outputs and the `updated` arguments.
  void note_writes(std::span<const std::size_t> updated) const;

  const std::vector<Argument>& arguments() const { return arguments_; }
  bool has_floats() const;
  /// Makes the borrowed arrays among the arguments into imports, which may outlive the call.
  void import_arguments();
  /// That of the first foreign array, or null if all are ours.
  const Library* library() const { return library_; }
  /// Whether an argument is an expression that has yet to be evaluated.
  bool is_lazy() const { return is_lazy_; }
  /// Whether an argument is a tensor that the body of another fused function captures.
  bool has_captured() const { return has_captured_; }
  /// Whether torch is tracing the call. If so, its tensors are missing from the arguments.
  bool is_traced_by_torch() const { return is_traced_by_torch_; }

  /// Whether autograd needs to see an argument or an output used.
  bool has_gradients() const { return !tracked_.empty(); }
  /// If it needs to see this argument, the first position that has the same tensor.
  std::optional<std::size_t> tracked_position(std::size_t position) const;
  /// The arguments as they were given.
  nb::list objects() const;

 private:
  std::optional<Tensor> add_array(nb::handle array, std::size_t position);
  void add_constant(nb::handle value);
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a pointer adds its own bytes.
  void append(auto word) { append(static_cast<const void*>(&word), sizeof word); }
  void append(const void* bytes, std::size_t count) {
    if (count > room_.size() - size_) grow(count);
    std::memcpy(room_.data() + size_, bytes, count);
    size_ += count;
  }
  void grow(std::size_t count);

  /// The key's bytes are the first `size_` of `room_`, which is one of the two before it.
  std::array<char, 512> small_room_;
  std::vector<char> large_room_;
  std::span<char> room_ = small_room_;
  std::size_t size_ = 0;
  std::vector<nb::object> constants_;
  std::vector<nb::object> compounds_;
  std::vector<Argument> arguments_;
  std::vector<nb::object> objects_;
  /// The positions, or `output`, that autograd tracks. Each has the first with the same tensor.
  std::map<std::size_t, std::size_t> tracked_;
  /// Each with its position among the arguments, or `output`.
  std::vector<std::pair<nb::object, std::size_t>> borrowed_;
  static constexpr std::size_t output = SIZE_MAX;
  const Library* library_ = nullptr;
  bool may_borrow_;
  bool is_lazy_ = false;
  bool has_captured_ = false;
  bool has_met_torch_ = false;
  bool is_traced_by_torch_ = false;
  bool has_key_ = true;
};

/// Puts the parameters of a trace, or else tensors, in place of the arguments in a call's
/// containers.
class Substitution {
 public:
  /// `replace` is given each argument's position among them, and the argument.
  using Replace = std::function<nb::object(std::size_t, nb::handle)>;
  Substitution(std::size_t count, Replace replace) : count_(count), replace_(std::move(replace)) {}

  nb::object of(nb::handle value);
  /// Throws if the function has changed a container, since the caller would not see it.
  void check_unchanged() const;

 private:
  nb::object watched(nb::object container);

  std::size_t count_;
  std::size_t position_ = 0;
  Replace replace_;
  /// Each list and dict, with its contents.
  std::vector<std::pair<nb::object, nb::tuple>> containers_;
};

}  // namespace fusewise::python
