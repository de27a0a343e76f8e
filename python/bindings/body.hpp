#pragma once

#include <nanobind/nanobind.h>

#include <fusewise/detail/program.hpp>
#include <vector>

namespace fusewise::python {

namespace nb = nanobind;

struct ExprObject;

/// Lives while the body of a fused function runs on this thread. The GIL guards it.
class Body {
 public:
  /// Which of the torch tensors that the function meets become parameters of its trace.
  enum class Captures : std::uint8_t { requiring_grad, all };

  /// `is_numpys` says whether the caller's arrays, which are among `arguments`, are NumPy's.
  Body(std::span<const Argument> arguments, bool is_numpys, detail::Recording& recording,
       Captures captures);
  ~Body();
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;

  static bool is_running();
  /// Whether `object` stands for a NumPy array, which gives a copy when it is indexed by integers.
  static bool gives_scalars(const ExprObject& object);

  /// Whether `object` is a tensor that the body on this thread captures.
  static bool captures(nb::handle object) noexcept;
  /// The expression object of such a tensor, and any other object itself.
  static nb::handle stand_in(nb::handle object);
  /// The captured tensors, in the order of their parameters. It lets go of their stand-ins.
  nb::list take_captured();

  bool has_survivors() const { return !members_.empty(); }
  /// Gives memory to the expressions that the function has stored, as in `self.mean = mean`. They
  /// would otherwise read its arguments later, and grow with each call.
  void evaluate_survivors();

  /// Part of each expression object. It tells the body that made the object when it goes.
  class Membership {
   public:
    explicit Membership(ExprObject& object);
    ~Membership();
    Membership(const Membership&) = delete;
    Membership& operator=(const Membership&) = delete;

   private:
    friend Body;

    ExprObject& object_;
    Body* body_;
    /// Among the body's members.
    std::size_t position_ = 0;
  };

 private:
  std::span<const Argument> arguments_;
  bool is_numpys_;
  detail::Recording* recording_;
  Captures captures_;
  std::vector<Membership*> members_;
  /// Each tensor, with its stand-in.
  std::vector<std::pair<nb::object, nb::object>> captured_;
  Body* enclosing_;
};

}  // namespace fusewise::python
