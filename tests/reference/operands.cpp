// Where to look for errors.

#include <array>
#include <numbers>
#include <random>

#include "reference/accuracy.hpp"

namespace reference {
namespace {

using std::numbers::ln2, std::numbers::pi, std::numbers::sqrt2;

template <class Float>
std::vector<double> special_values() {
  using Limits = std::numeric_limits<Float>;
  const double whole = std::ldexp(1.0, Limits::digits);  // From here on, all floats are even.
  // The float nearest to a multiple of pi / 2, for its size.
  const double hardest_angle = sizeof(Float) == 4 ? 0x1.f37c8ap95 : 0x1.6ac5b262ca1ffp849;
  std::vector<double> values{NAN};
  for (const double x : std::initializer_list<double>{0,
                                                      Limits::denorm_min(),
                                                      Limits::min(),
                                                      Limits::epsilon(),
                                                      0.5,
                                                      1 - Limits::epsilon() / 2,
                                                      1,
                                                      1 + Limits::epsilon(),
                                                      1.5,
                                                      2,
                                                      2.5,
                                                      3,
                                                      10,
                                                      200,
                                                      1000,
                                                      whole - 1,
                                                      whole,
                                                      hardest_angle,
                                                      Limits::max(),
                                                      HUGE_VAL}) {
    values.insert(values.end(), {x, -x});
  }
  return values;
}

template <class Float>
class Sampler {
 public:
  explicit Sampler(std::uint64_t seed) : engine_(seed) {}

  Float first() {
    switch (pick(6)) {
      case 0:
        return with_exponent(Limits::min_exponent - Limits::digits, Limits::max_exponent);
      case 1:
        return with_exponent(-Limits::digits - 8, Limits::digits + 8);
      case 2:
        return either_sign(uniform(0, 1));
      case 3:
        return either_sign(uniform(0, std::array{2.0, 6.0, 40.0, 1.2 * log_max}[pick(4)]));
      case 4:
        return near(hard_point());
      default:
        return near(std::floor(std::exp2(uniform(0, Limits::digits))) * (pick(2) ? pi : ln2) / 2);
    }
  }

  Float second(Float x) {
    switch (pick(6)) {
      case 0:
        return near(x);
      case 1:  // An exponent that takes `x` anywhere in the range.
        return uniform(-1.2, 1.05) * log_max / std::log(std::abs(x));
      case 2:
        return either_sign(pick(40));
      case 3:  // On the unit circle, or where exp(x) + exp(y) is 1.
        return near(pick(2) ? std::sqrt(std::abs(1 - x * x)) : std::log(std::abs(std::expm1(x))));
      default:
        return first();
    }
  }

 private:
  using Limits = std::numeric_limits<Float>;
  static constexpr double log_max = Limits::max_exponent * ln2;

  std::size_t pick(std::size_t count) { return engine_() % count; }

  double uniform(double low, double high) {
    return low + (high - low) * std::ldexp(static_cast<double>(engine_()), -64);
  }

  Float either_sign(double x) { return static_cast<Float>(pick(2) ? x : -x); }

  Float with_exponent(int low, int high) {
    const int exponent = low + static_cast<int>(pick(high - low));
    return either_sign(std::ldexp(uniform(1, 2), exponent));
  }

  Float near(double x) {
    const double offset = with_exponent(-Limits::digits - 2, -1);
    return either_sign(x + x * offset);
  }

  /// Where a function has a root or a pole, overflows, underflows, or changes its method.
  double hard_point() {
    const double log_min = (Limits::digits - Limits::min_exponent) * ln2;
    const std::array points{1.0,
                            1.0,
                            0.5,
                            sqrt2,
                            sqrt2 / 2,
                            sqrt2 - 1,
                            1 - sqrt2 / 2,
                            0.75,
                            1.2785,
                            3.0,
                            20.0,
                            0.99903,
                            log_max,
                            log_min,
                            log_max / ln2,
                            log_min / ln2,
                            std::sqrt(log_min),
                            std::sqrt(2 * log_min)};
    return points[pick(points.size())];
  }

  std::mt19937_64 engine_;
};

template <class Float>
Operands sample(std::size_t count, std::uint64_t seed) {
  Sampler<Float> sampler(seed);
  Operands operands;
  for (std::size_t i = 0; i < count; ++i) {
    const Float x = sampler.first();
    operands.x.push_back(x);
    operands.y.push_back(sampler.second(x));
  }
  return operands;
}

}  // namespace

Operands special_operands(fusewise::DType dtype) {
  const auto values =
      dtype == fusewise::float32 ? special_values<float>() : special_values<double>();
  Operands operands;
  for (const double y : values) {
    operands.x.insert(operands.x.end(), values.begin(), values.end());
    operands.y.resize(operands.x.size(), y);
  }
  return operands;
}

Operands random_operands(fusewise::DType dtype, std::size_t count, std::uint64_t seed) {
  return dtype == fusewise::float32 ? sample<float>(count, seed) : sample<double>(count, seed);
}

Operands hard_operands(fusewise::DType dtype, std::size_t count) {
  Operands operands = special_operands(dtype);
  const Operands random = random_operands(dtype, count - operands.x.size(), 1);
  operands.x.insert(operands.x.end(), random.x.begin(), random.x.end());
  operands.y.insert(operands.y.end(), random.y.begin(), random.y.end());
  return operands;
}

}  // namespace reference
