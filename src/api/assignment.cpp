// The C++ operators that write to a tensor.

#include <fusewise/detail/variable.hpp>
#include <fusewise/operations.hpp>

namespace fusewise {
namespace {

/// It lets go of `y` first, which would otherwise count as an older expression and need a copy.
void update(const Tensor& x, Expr (*combine)(const Expr&, const Expr&), Expr y) {
  y = combine(x, y);
  detail::Variable(x).assign(y);
}

}  // namespace

// NOLINTNEXTLINE(misc-unconventional-assign-operator)
void Tensor::operator=(const Expr& value) && { detail::Variable(*this).assign(value); }

void operator+=(const Tensor& x, Expr y) { update(x, add, std::move(y)); }
void operator-=(const Tensor& x, Expr y) { update(x, subtract, std::move(y)); }
void operator*=(const Tensor& x, Expr y) { update(x, multiply, std::move(y)); }
void operator/=(const Tensor& x, Expr y) { update(x, divide, std::move(y)); }
void operator%=(const Tensor& x, Expr y) { update(x, remainder, std::move(y)); }
void operator&=(const Tensor& x, Expr y) { update(x, bitwise_and, std::move(y)); }
void operator|=(const Tensor& x, Expr y) { update(x, bitwise_or, std::move(y)); }
void operator^=(const Tensor& x, Expr y) { update(x, bitwise_xor, std::move(y)); }
void operator<<=(const Tensor& x, Expr y) { update(x, bitwise_left_shift, std::move(y)); }
void operator>>=(const Tensor& x, Expr y) { update(x, bitwise_right_shift, std::move(y)); }

}  // namespace fusewise
