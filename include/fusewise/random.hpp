#pragma once

#include <fusewise/fills.hpp>
#include <optional>
#include <variant>

/// Random fills. A value depends on the seed, the sequence and the element's row-major index
/// alone: not on the device, the layout, or the slice that is evaluated. See docs/random.md.
namespace fusewise::random {

// The seed and the sequence are integers, or 0-d integer tensors, taken modulo 2^64. Parameters are
// numbers, or tensors that broadcast to the shape; only numbers are checked. The parts of a complex
// element are drawn independently, with the same parameters.

struct UniformOptions {
  Expr seed;
  Expr sequence = 0;
  Expr low = 0;
  Expr high = 1;
  DType dtype = float32;
  std::optional<Device> device = {};
  /// Truncates toward zero to multiples of 2^-bits, for test data whose sums are exact.
  std::optional<int> bits = {};
};

/// In [low, high), even after rounding to the dtype.
FUSEWISE_API Expr uniform(const Shape& shape, const UniformOptions& options);

struct NormalOptions {
  Expr seed;
  Expr sequence = 0;
  Expr mean = 0;
  Expr stddev = 1;
  DType dtype = float32;
  std::optional<Device> device = {};
  std::optional<int> bits = {};
};

/// Always finite: it saturates at the dtype's limits. An integer dtype gets the nearest integer.
FUSEWISE_API Expr normal(const Shape& shape, const NormalOptions& options);

struct IntegersOptions {
  Expr seed;
  Expr sequence = 0;
  Expr low = 0;
  Expr high;
  /// Whether `high` itself may be drawn.
  bool endpoint = false;
  DType dtype = int64;
  std::optional<Device> device = {};
};

FUSEWISE_API Expr integers(const Shape& shape, const IntegersOptions& options);

struct BernoulliOptions {
  Expr seed;
  Expr sequence = 0;
  Expr p = 0.5;
  DType dtype = bool_;
  std::optional<Device> device = {};
};

/// 1 with probability `p`, rounded to a multiple of 2^-32, and otherwise 0.
FUSEWISE_API Expr bernoulli(const Shape& shape, const BernoulliOptions& options);

struct DropoutOptions {
  Expr seed;
  Expr sequence = 0;
  Expr p = 0.5;
};

/// 0 where `bernoulli` with these options is 1, and elsewhere `x * (1 / (1 - p))`.
FUSEWISE_API Expr dropout(const Expr& x, const DropoutOptions& options);

struct Uniform {
  double low = 0;
  double high = 1;
  std::optional<int> bits = {};
};
struct Normal {
  double mean = 0;
  double stddev = 1;
  std::optional<int> bits = {};
};
struct Identity {};
struct Sequential {
  Scalar start = 0;
  Scalar step = 1;
  Fastest fastest = Fastest::last_index;
};
struct Constant {
  Scalar value = 0;
};

/// A fill that is chosen at run time.
using Distribution = std::variant<Uniform, Normal, Identity, Sequential, Constant>;

struct SampleOptions {
  Expr seed;
  Expr sequence = 0;
  DType dtype = float32;
  std::optional<Device> device = {};
};

FUSEWISE_API Expr sample(const Distribution& distribution, const Shape& shape,
                         const SampleOptions& options);

}  // namespace fusewise::random
