#include <fusewise/fusewise.hpp>
#include <iostream>

namespace fw = fusewise;

/// Compilers differ in the symbols that they give templates, so this links to every view.
template <class T>
T reversed(const T& x) {
  const T square = fw::broadcast_to(fw::reshape(x, {3, 1}), {3, 3});
  const T turned = fw::permute_dims(fw::matrix_transpose(square), {1, 0});
  const T rows = fw::expand_dims(fw::expand_dims(fw::main_diagonal(fw::flip(turned, {0}))));
  const T row = fw::select(fw::squeeze(rows, {0}), 0, 0);
  return fw::slice(fw::diagonal(fw::broadcast_to(row, {3, 3})), 0, {});
}

// Slips that would otherwise compile, and do something else.
template <class T>
constexpr bool takes_options_for_axes = requires(T x) { fw::var(x, {.correction = 1}); };
static_assert(!takes_options_for_axes<fw::Tensor>);
static_assert(!std::is_convertible_v<bool, fw::ReducedAxes>);
static_assert(!std::is_assignable_v<fw::Expr, fw::Expr>, "A view of an expression has no memory.");
static_assert(!std::is_convertible_v<void**, fw::Stream>);

bool catches_errors(const fw::Tensor& x) try {
  fw::reshape(x, {2});
  return false;
} catch (const fw::ValueError&) {
  return true;
}

int main() try {
  std::vector<float> bias = {0.5F, -4.0F, 1.0F};
  const fw::Tensor x = fw::from_vector<float>({1, 2, 3});
  const fw::Expr formula = fw::relu(1.5 * x + fw::wrap(bias.data(), {3}, fw::float32));
  const fw::Tensor y = reversed(fw::eval(reversed(formula)));
  std::cout << y << '\n';
  return y.to_vector<float>() == std::vector{2.0F, 0.0F, 5.5F} && catches_errors(x) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
