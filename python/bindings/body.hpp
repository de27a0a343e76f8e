#pragma once

#include <fusewise/prepare.hpp>
#include <vector>

namespace fusewise::python {

struct ExprObject;

/// Lives while the body of a fused function runs on this thread. The GIL guards it.
class Body {
 public:
  /// `is_numpys` says whether the caller's arrays, which are among `arguments`, are NumPy's.
  Body(std::span<const Argument> arguments, bool is_numpys);
  ~Body();
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;

  /// Whether `object` stands for a NumPy array, which gives a copy when it is indexed by integers.
  static bool gives_scalars(const ExprObject& object);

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
  std::vector<Membership*> members_;
  Body* enclosing_;
};

}  // namespace fusewise::python
