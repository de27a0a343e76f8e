// Distributions, as expressions over the standard variates of ops/random.hpp.

#include "ops/random.hpp"

#include <cmath>
#include <fusewise/operations.hpp>
#include <fusewise/random.hpp>

#include "api/checks.hpp"
#include "api/random_stream.hpp"
#include "core/fail.hpp"
#include "core/scalar_bits.hpp"
#include "graph/build.hpp"

namespace fusewise::random {
namespace {

using ops::RandomPart;

constexpr double infinity = std::numeric_limits<double>::infinity();

using Values = std::span<const Scalar>;

/// The greatest finite value of a float dtype.
double greatest_float(DType dtype) {
  const FloatFormat format = traits(dtype).format;
  const std::uint64_t one = 1ULL << format.fraction_bits;
  return std::ldexp(
      static_cast<double>(one + format.max_finite() % one),
      static_cast<int>(format.max_finite() / one) - format.bias() - format.fraction_bits);
}

Expr stream_number(std::string_view operation, std::string_view name, const Expr& number) {
  if (number.ndim() != 0 || kind_of(number.dtype()) != Kind::integer) {
    fail<TypeError>("{}: the {} is an integer or a 0-d integer tensor, not {} of shape {}.",
                    operation, name, to_string(number.dtype()), to_string(number.shape()));
  }
  return astype(number, uint64);
}

/// One call: its stream of random bits, and the checks of its parameters.
class Source {
 public:
  template <class Options>
  Source(std::string_view operation, const Shape& shape, const Options& options)
      : operation_(operation),
        shape_(shape),
        dtype_(options.dtype),
        device_(options.device),
        seed_(stream_number(operation, "seed", options.seed)),
        sequence_(stream_number(operation, "sequence", options.sequence)) {
    check_shape(operation, shape);
  }

  /// The float type of the standard variates.
  DType compute_dtype() const { return bit_width(real_dtype(dtype_)) == 64 ? float64 : float32; }

  Expr draw(const ops::Definition& definition, DType type,
            RandomPart part = RandomPart::whole) const {
    const Expr index = index_node(shape_, device_, ops::elements_per_block(type, part));
    return compute_node({&definition, static_cast<std::uint32_t>(part), {int64, uint64, uint64}},
                        type, {index, sequence_, seed_});
  }

  /// From `first` to `last`, both included.
  Expr draw_integers(const Expr& first, const Expr& last) const {
    const DType type = bit_width(dtype_) == 64 ? uint64 : uint32;
    const Expr low = astype(first, type);
    const Expr offset =
        compute_node({&ops::random_integer_definition, 0, {int64, uint64, uint64, type}}, type,
                     {index_node(shape_, device_), sequence_, seed_, astype(last, type) - low});
    return astype(low + offset, dtype_);
  }

  /// The fill whose real elements, or whose two parts, are `transform` of standard variates.
  Expr fill(const ops::Definition& definition, std::optional<int> bits,
            const std::function<Expr(const Expr&)>& transform) const {
    const DType type = compute_dtype();
    const auto part = [&](RandomPart which) {
      return keep_bits(transform(draw(definition, type, which)), bits);
    };
    if (!is_complex(dtype_)) return part(RandomPart::whole);
    return compute_node({&ops::complex_from_parts_definition, 0, {type, type}}, dtype_,
                        {part(RandomPart::real), part(RandomPart::imag)});
  }

  /// A real parameter as float64. It must lie in [least, most].
  Expr real(std::string_view name, const Expr& parameter, double least, double most) const {
    check_parameter(name, parameter, Kind::floating);
    const auto check = [=, operation = operation_, dtype = dtype_](Values values) {
      if (exact_value(values[0]) >= least && exact_value(values[0]) <= most) return;
      fail<ValueError>("{}: {} is {}; for {} it must be from {} to {}.", operation, name,
                       to_string(values[0]), to_string(dtype), least, most);
    };
    Expr wide = astype(parameter, float64);
    if (check_scalars({{parameter}, check})) return wide;
    return checked_parameter(wide, (wide >= least) & (wide <= most));
  }

  void check_parameter(std::string_view name, const Expr& parameter, Kind highest) const {
    if (kind_of(parameter.dtype()) > highest) {
      fail<TypeError>("{}: {} must be {}, not {}.", operation_, name,
                      highest == Kind::integer ? "an integer" : "real",
                      to_string(parameter.dtype()));
    }
    check_broadcasts_to(operation_, parameter.shape(), shape_);
  }

  /// Checks the dtype of `uniform` or `normal`, and that it has as many bits.
  void check_numeric(std::optional<int> bits) const {
    if (dtype_ == bool_) fail<TypeError>("{}: does not draw bool. Use bernoulli.", operation_);
    if (dtype_ == float8_e8m0fnu) {
      fail<TypeError>("{}: does not draw {}. Draw float32, and convert with astype.", operation_,
                      to_string(dtype_));
    }
    const int most = kind_of(dtype_) == Kind::integer ? bit_width(dtype_)
                                                      : traits(dtype_).format.fraction_bits + 1;
    if (bits && (*bits < 0 || *bits > most)) {
      fail<ValueError>("{}: bits is {}; for {} it must be from 0 to {}.", operation_, *bits,
                       to_string(dtype_), most);
    }
  }

 private:
  static Expr keep_bits(const Expr& x, std::optional<int> bits) {
    if (!bits || kind_of(x.dtype()) == Kind::integer) return x;
    // Larger values are whole already, and scaling them might overflow.
    const Expr is_small = abs(astype(x, traits(x.dtype()).compute)) < 0x1p53;
    return astype(where(is_small, trunc(x * std::ldexp(1.0, *bits)) * std::ldexp(1.0, -*bits), x),
                  x.dtype());
  }

  std::string_view operation_;
  Shape shape_;
  DType dtype_;
  std::optional<Device> device_;
  Expr seed_;
  Expr sequence_;
};

/// `low`, once it is known that the range holds integers and that `dtype` holds those.
Expr checked_low(std::string_view operation, const Expr& low, const Expr& high, bool endpoint,
                 DType dtype) {
  const auto check = [=](Values values) {
    const long double least = std::ceil(exact_value(values[0])), bound = exact_value(values[1]);
    const long double greatest = endpoint ? bound : std::ceil(bound) - 1;
    if (least <= greatest && least >= integer_min(dtype) && greatest <= integer_max(dtype)) return;
    const std::string range =
        fmt::format("[{}, {}{}", to_string(values[0]), to_string(values[1]), endpoint ? ']' : ')');
    if (!(least <= greatest)) {
      fail<ValueError>("{}: there is no integer in {}. Make low less than high.", operation, range);
    }
    fail<ValueError>("{}: {} does not fit {}, which holds {} to {}.", operation, range,
                     to_string(dtype), integer_min(dtype), integer_max(dtype));
  };
  if (check_scalars({{low, high}, check})) return low;

  // Rounding outward never makes a valid range empty.
  const Expr least = ceil(astype(low, float64, {.rounding = Rounding::down}));
  const Expr bound = ceil(astype(high, float64, {.rounding = Rounding::up}));
  const double most = static_cast<double>(integer_max(dtype)) + (endpoint ? 0 : 1);
  return checked_parameter(low, (endpoint ? least <= bound : least < bound) &
                                    (least >= static_cast<double>(integer_min(dtype))) &
                                    (bound <= most));
}

/// The integers that are not below `low` and are below `high`.
Expr uniform_integers(const Source& source, const UniformOptions& options) {
  source.check_parameter("low", options.low, Kind::floating);
  source.check_parameter("high", options.high, Kind::floating);
  const Expr low = checked_low("uniform", options.low, options.high, false, options.dtype);
  const DType wide = options.dtype == uint64 ? uint64 : int64;
  const auto ceiling = [&](const Expr& x) { return astype(x, wide, {.rounding = Rounding::up}); };
  return source.draw_integers(ceiling(low), ceiling(options.high) - 1);
}

Expr draw_bernoulli(const Source& source, const Expr& probability) {
  const Expr p = source.real("p", probability, 0, 1);
  const Expr threshold = astype(p * 0x1p32, uint64, {.rounding = Rounding::nearest_even});
  // The threshold may be 2^32, but comparing 32-bit words is faster.
  const Expr word = source.draw(ops::random_word_definition, uint32);
  return logical_or(word<astype(threshold, uint32), threshold> UINT32_MAX);
}

}  // namespace

Stream::Stream(std::string_view operation, const Expr& seed, const Expr& sequence)
    : operation_(operation),
      seed_(stream_number(operation, "seed", seed)),
      sequence_(stream_number(operation, "sequence", sequence)) {}

Expr Stream::word_at(const Expr& index) const {
  return compute_node({&ops::random_word_definition, 0, {int64, uint64, uint64}}, uint32,
                      {index, sequence_, seed_});
}

Expr Stream::probability(std::string_view name, const Expr& p) const {
  return Source(operation_, {}, SampleOptions{seed_, sequence_}).real(name, p, 0, 1);
}

Expr uniform(const Shape& shape, const UniformOptions& options) {
  const Source source("uniform", shape, options);
  source.check_numeric(options.bits);
  if (kind_of(options.dtype) == Kind::integer) return uniform_integers(source, options);

  const DType part = real_dtype(options.dtype), type = source.compute_dtype();
  const double most = greatest_float(part);
  Expr low = source.real("low", options.low, -most, most);
  const Expr high = source.real("high", options.high, -most, most);
  const auto check_order = [](Values values) {
    if (exact_value(values[0]) <= exact_value(values[1])) return;
    fail<ValueError>("uniform: low is {}, which is above high, {}.", to_string(values[0]),
                     to_string(values[1]));
  };
  if (!check_scalars({{options.low, options.high}, check_order}))
    low = checked_parameter(low, low <= high);
  // `last` is below `high` even as a comparison with the result would round it.
  const Expr first = astype(low, part, {.rounding = Rounding::up});
  const Expr last = astype(nextafter(astype(high, part), -infinity), part,
                           {.rounding = Rounding::down, .saturate = true});
  const Expr half_width = astype(high * 0.5 - low * 0.5, type);
  return source.fill(ops::random_uniform_definition, options.bits, [&](const Expr& variate) {
    return astype(maximum(minimum(fma(variate, half_width, astype(low, type)), last), first), part);
  });
}

Expr normal(const Shape& shape, const NormalOptions& options) {
  const Source source("normal", shape, options);
  source.check_numeric(options.bits);
  const DType part = real_dtype(options.dtype), type = source.compute_dtype();
  const double most = greatest_float(kind_of(part) == Kind::integer ? type : part);
  const Expr mean = astype(source.real("mean", options.mean, -most, most), type);
  const Expr stddev = astype(source.real("stddev", options.stddev, 0, most), type);
  return source.fill(ops::random_normal_definition, options.bits, [&](const Expr& variate) {
    return astype(clip(fma(variate, stddev, mean), -most, most), part,
                  {.rounding = Rounding::nearest_even});
  });
}

Expr integers(const Shape& shape, const IntegersOptions& options) {
  const Source source("integers", shape, options);
  if (kind_of(options.dtype) != Kind::integer) {
    fail<TypeError>("integers: draws integer dtypes, not {}. Convert the result with astype.",
                    to_string(options.dtype));
  }
  source.check_parameter("low", options.low, Kind::integer);
  source.check_parameter("high", options.high, Kind::integer);
  return source.draw_integers(
      checked_low("integers", options.low, options.high, options.endpoint, options.dtype),
      astype(options.high, uint64) - (options.endpoint ? 0 : 1));
}

Expr bernoulli(const Shape& shape, const BernoulliOptions& options) {
  return astype(draw_bernoulli(Source("bernoulli", shape, options), options.p), options.dtype);
}

Expr dropout(const Expr& x, const DropoutOptions& options) {
  if (kind_of(x.dtype()) < Kind::floating) {
    fail<TypeError>("dropout: takes floats and complex numbers, not {}. Convert with astype.",
                    to_string(x.dtype()));
  }
  const Source source("dropout", x.shape(),
                      SampleOptions{options.seed, options.sequence, x.dtype(), x.device()});
  const Expr is_dropped = draw_bernoulli(source, options.p);
  const Expr scale = astype(1 / (1 - astype(options.p, float64)), source.compute_dtype());
  // A 16-bit product takes the dtype of x without being rounded to it, as with any weak scalar.
  if (scale.ndim() == 0) return where(is_dropped, 0, x * weak(scale));
  return astype(where(is_dropped, 0, x * scale), read_dtype(x.dtype()));
}

Expr sample(const Distribution& distribution, const Shape& shape, const SampleOptions& options) {
  const auto& [seed, sequence, dtype, device] = options;
  if (const auto* range = std::get_if<Uniform>(&distribution)) {
    return uniform(shape, {seed, sequence, range->low, range->high, dtype, device, range->bits});
  }
  if (const auto* bell = std::get_if<Normal>(&distribution)) {
    return normal(shape, {seed, sequence, bell->mean, bell->stddev, dtype, device, bell->bits});
  }
  if (const auto* steps = std::get_if<Sequential>(&distribution)) {
    return sequential(shape, steps->start, steps->step, steps->fastest, {dtype, device});
  }
  if (const auto* constant = std::get_if<Constant>(&distribution))
    return full(shape, constant->value, {dtype, device});
  return identity(shape, {dtype, device});
}

}  // namespace fusewise::random
