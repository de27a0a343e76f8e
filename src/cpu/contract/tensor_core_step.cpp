// The usual path scales each product in float32, and truncates it by converting it to an int32.
// Near the ends of float32's range, and for infinities and NaN, a rare path works in float64.

#include "cpu/contract/tensor_core_step.hpp"

#include <cmath>

#include "cpu/codegen/print_function.hpp"
#include "cpu/codegen/print_traced.hpp"
#include "ops/definitions.hpp"

namespace fusewise::host {
namespace {

using ir::Value;
using kernel::TensorCoreStep;
using ops::abs, ops::maximum, ops::minimum, ops::trunc;

constexpr FloatFormat single = traits(float32).format;
constexpr int least_normal = 1 - single.bias();

/// Sums of two exponents fit in an int16, and show if either is of zero or of no finite number.
constexpr int of_zero = -2048, of_special = 8192;
/// Between these, no scale or result leaves the normal floats, and a product that does is too
/// small to count.
constexpr int least_usual = -100, greatest_usual = 120;

Value exponent_of(Value x) { return (signed_bits(abs(x)) >> single.fraction_bits) - single.bias(); }

Value two_to_the(Value exponent, DType type) {
  const DTypeTraits& floats = traits(type);
  const Value biased = convert(exponent + floats.format.bias(), integer_dtype(floats.bits, true));
  return reinterpret(biased << floats.format.fraction_bits, type);
}

Value keep_fraction_bits(Value x, int count) {
  return reinterpret(signed_bits(x) & -(std::int64_t{1} << (x.format().fraction_bits - count)),
                     x.type());
}

Value truncated_sum(Value products, Value accumulator, int kept_bits) {
  // The products' sum fits in an int32, but the total may need the sign's bit too.
  const Value total = products + accumulator;
  const Value sign = (products & accumulator) | ((products | accumulator) & total);
  const Value magnitude = unsigned_bits(select(sign < 0, -total, total));
  // Without the first bit that a float32 drops, rounding to nearest truncates.
  const Value truncated = convert(magnitude & ~(magnitude >> (single.fraction_bits + 1)), float32);
  return reinterpret(unsigned_bits(keep_fraction_bits(truncated, kept_bits)) |
                         (unsigned_bits(sign) & single.sign_bit()),
                     float32);
}

Value truncate_to_float32(Value x, int kept_bits) {
  const double quantum = std::ldexp(1.0, least_normal - kept_bits);
  const Value truncated =
      select(abs(x) < std::ldexp(1.0, least_normal), trunc(x * (1 / quantum)) * quantum,
             keep_fraction_bits(x, kept_bits));
  return select(truncated == 0, 0, convert(truncated, float32));
}

class StepPrinter {
 public:
  StepPrinter(LlvmText& text, const MicroKernel& micro, const Typed& left, const Typed& k,
              Typed right)
      : text_(text),
        micro_(micro),
        values_(text.offset(left, text.binary("mul", k, 4))),
        exponents_(text.offset(text.offset(left, micro.plane_offset(1)), text.binary("mul", k, 2))),
        right_(std::move(right)) {}

  void print(std::span<Typed> sums) {
    std::vector<Typed> exponents;
    Typed is_rare = uniform_vector(lanes_, "i1", 0);
    for (int row = 0; row < std::ssize(sums); ++row) {
      const std::vector<Typed> found = print_exponent(row, sums[row]);
      exponents.push_back(found[0]);
      is_rare = text_.binary("or", is_rare, found[1]);
    }
    const std::string step = text_.fresh("step");
    const Typed mask = text_.cast("bitcast", is_rare, integer_type(lanes_));
    text_.branch_rarely(text_.let("i1", "icmp ne {}, 0", mask), step + ".rare", step + ".usual");

    text_.begin_block(step + ".usual");
    const std::vector<Typed> usual = print_usual(exponents, sums);
    text_.line("br label %{}.end", step);
    text_.begin_block(step + ".rare");
    for (int row = 0; row < std::ssize(sums); ++row)
      sums[row] = print_rare(row, exponents[row], sums[row]);
    const std::string rare = text_.block();
    text_.line("br label %{}.end", step);

    text_.begin_block(step + ".end");
    for (std::size_t row = 0; row < sums.size(); ++row) {
      sums[row] = text_.let(micro_.vector(), "phi {} [{}, %{}.usual], [{}, %{}]", micro_.vector(),
                            usual[row].name, step, sums[row].name, rare);
    }
  }

 private:
  /// A pair of positions has their two values and then their exponents.
  static constexpr int words_of_pair = 3;

  Typed left_word(const Typed& plane, int row, int word) {
    const Typed pointer = text_.offset(plane, row * micro_.left_pitch() + 4 * word);
    return text_.splat(text_.load("float", pointer), lanes_);
  }

  Typed right_words(const Typed& pairs, int word) {
    return text_.load(micro_.vector(), text_.offset(pairs, word * micro_.vector_bytes()));
  }

  /// The greatest exponent, and whether it needs the rare path.
  std::vector<Typed> print_exponent(int row, const Typed& accumulator) {
    const std::string halves = vector_type(2 * lanes_, "i16");
    Typed greatest;
    for (int pair = 0; pair < step_.products / 2; ++pair) {
      const Typed sum = text_.binary(
          "add", text_.cast("bitcast", left_word(exponents_, row, pair), halves),
          text_.cast("bitcast", right_words(right_, words_of_pair * pair + 2), halves));
      greatest = pair == 0 ? sum : text_.call(halves, "smax", {greatest, sum});
    }
    const Typed words = text_.cast("bitcast", greatest, vector_type(lanes_, "i32"));
    return print_traced(text_, lanes_, {words, accumulator}, [](const Values& x) -> Values {
      const Value exponent = maximum(maximum(x[0] >> 16, x[0] << 16 >> 16),
                                     select(x[1] == 0, of_zero, exponent_of(x[1])));
      const Value is_tiny = unsigned_bits(exponent - of_zero / 2) < least_usual - of_zero / 2;
      return {exponent, is_tiny | (exponent > greatest_usual)};
    });
  }

  std::vector<Typed> print_usual(std::span<const Typed> exponents, std::span<const Typed> sums) {
    const auto quantum_exponent = [&](Value exponent) {
      return maximum(exponent, least_usual) - step_.aligned_bits;
    };
    std::vector<Typed> scales, totals(sums.size(), uniform_vector(lanes_, "i32", 0));
    for (const Typed& exponent : exponents) {
      scales.push_back(print_traced(text_, lanes_, {exponent}, [&](const Values& x) -> Values {
        return {two_to_the(-quantum_exponent(x[0]), float32)};
      })[0]);
    }
    for (int k = 0; k < step_.products; ++k) {
      const Typed right = right_words(right_, k / 2 * words_of_pair + k % 2);
      for (int row = 0; row < std::ssize(sums); ++row) {
        const Typed product = text_.binary("fmul", left_word(values_, row, k), right);
        const Typed scaled = text_.binary("fmul", product, scales[row]);
        totals[row] =
            text_.binary("add", totals[row], text_.cast("fptosi", scaled, totals[row].type));
      }
    }
    for (std::size_t row = 0; row < sums.size(); ++row) {
      totals[row] =
          print_traced(text_, lanes_, {totals[row], sums[row], scales[row], exponents[row]},
                       [&](const Values& x) -> Values {
                         return {truncated_sum(x[0], convert(x[1] * x[2], int32), step_.kept_bits) *
                                 two_to_the(quantum_exponent(x[3]), float32)};
                       })[0];
    }
    return totals;
  }

  Typed print_rare(int row, const Typed& exponent, const Typed& accumulator) {
    const std::vector<Typed> start =
        print_traced(text_, lanes_, {exponent, accumulator}, [&](const Values& x) -> Values {
          const Value least =
              select(x[1] == 0, ir::constant(int32, TensorCoreStep::least_exponent), least_normal);
          const Value greatest = minimum(maximum(x[0], least), 2 * single.bias());
          const Value scale = two_to_the(step_.aligned_bits - greatest, float64);
          return {scale, trunc(convert(x[1], float64) * scale)};
        });
    const auto add_product = [&](const Typed& k, Carried& total) {
      const Typed word = text_.binary("add", k, text_.binary("lshr", k, 1));
      const Typed a = left_word(text_.offset(values_, text_.binary("mul", k, 4)), row, 0);
      const Typed b =
          right_words(text_.offset(right_, text_.binary("mul", word, micro_.vector_bytes())), 0);
      total = print_traced(text_, lanes_, {a, b, start[0], total[0]}, [](const Values& x) {
        return Values{x[3] + trunc(convert(x[0], float64) * convert(x[1], float64) * x[2])};
      });
    };
    const Carried total =
        print_loop(text_, i64(0), i64(step_.products), 1, {start[1]}, add_product);
    return print_traced(text_, lanes_, {total[0], start[0]}, [&](const Values& x) -> Values {
      return {truncate_to_float32(x[0] / x[1], step_.kept_bits)};
    })[0];
  }

  LlvmText& text_;
  const MicroKernel& micro_;
  int lanes_ = micro_.columns;
  TensorCoreStep step_ = kernel::tensor_core_step(micro_.arithmetic.dtype());
  /// The step in each plane of the first left row.
  Typed values_;
  Typed exponents_;
  Typed right_;
};

}  // namespace

Value operand_exponent(Value x, DType dtype) {
  const Value exponent = exponent_of(x);
  const Value finite = maximum(exponent, 1 - traits(dtype).format.bias());
  return select(x == 0, of_zero, select(exponent > single.bias(), of_special, finite));
}

void print_tensor_core_step(LlvmText& text, const MicroKernel& micro, const Typed& left,
                            const Typed& k, const Typed& right, std::span<Typed> sums) {
  StepPrinter(text, micro, left, k, right).print(sums);
}

}  // namespace fusewise::host
