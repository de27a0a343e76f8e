#include <fusewise/fusewise.hpp>
#include <iostream>

namespace fw = fusewise;

int main() try {
  std::vector<float> bias = {0.5F, -4.0F, 1.0F};
  const fw::Tensor x = fw::from_vector<float>({1, 2, 3});
  const fw::Tensor y = fw::eval(fw::relu(1.5 * x + fw::wrap(bias.data(), {3}, fw::float32)));
  std::cout << y << '\n';
  return y.to_vector<float>() == std::vector{2.0F, 0.0F, 5.5F} ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
