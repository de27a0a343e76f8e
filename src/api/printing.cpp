// Tensors and expressions as text.

#include <algorithm>
#include <cmath>
#include <fusewise/detail/variable.hpp>
#include <fusewise/joins.hpp>
#include <fusewise/views.hpp>
#include <ostream>

#include "core/dtype_traits.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"

namespace fusewise {
namespace {

constexpr std::int64_t most_shown_in_full = 1000;
constexpr std::size_t line_width = 80;

/// The fewest digits that tell `x` from its neighbours in `dtype`.
std::string float_text(double x, DType dtype) {
  if (std::isnan(x)) return "nan";
  if (dtype == float64 || std::isinf(x) || x == 0) return fmt::format("{}", x);
  if (dtype == float32) return fmt::format("{}", static_cast<float>(x));
  const FloatFormat format = traits(dtype).format;
  // Just below a power of two, floats lie closer together.
  const int exponent = std::max(std::ilogb(std::nextafter(x, 0.0)), 1 - format.bias());
  const double half_gap = std::ldexp(0.5, exponent - format.fraction_bits);
  if (x == std::trunc(x) && std::abs(x) < 1e5) return fmt::format("{}", x);
  for (int digits = 1;; ++digits) {
    const double scale = std::pow(10.0, digits - 1 - std::floor(std::log10(std::abs(x))));
    if (std::abs(std::rint(x * scale) / scale - x) < half_gap)
      return fmt::format("{:.{}g}", x, digits);
  }
}

std::string element_text(const Scalar& element, DType dtype) {
  switch (traits(dtype).kind) {
    case Kind::boolean:
      return element.as<bool>() ? "True" : "False";
    case Kind::integer:
      return to_string(element);
    case Kind::floating: {
      const std::string text = float_text(element.as<double>(), dtype);
      return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
    }
    default: {
      const auto z = element.as<std::complex<double>>();
      const std::string imag = float_text(z.imag(), real_dtype(dtype));
      return float_text(z.real(), real_dtype(dtype)) + (imag.starts_with('-') ? "" : "+") + imag +
             "j";
    }
  }
}

/// How many positions to show at each end of an axis.
std::int64_t edge_of(const Shape& shape) {
  if (element_count(shape) <= most_shown_in_full) return most_shown_in_full;
  return shape.size() <= 4 ? 3 : 1;
}

class Printer {
 public:
  explicit Printer(const Tensor& tensor) : Printer(tensor, "Tensor(", tensor.shape()) {}
  /// `ends` has the elements to show of `expr`, and one for each gap.
  Printer(const Tensor& ends, const Expr& expr) : Printer(ends, "Expr(", expr.shape()) {
    shows_shape_ = true;
  }

  std::string print() {
    if (tensor_.size() == 0) {
      text_ += "[]";
    } else {
      collect({});
      write(0);
    }
    if (shows_shape_ || (tensor_.size() == 0 && tensor_.ndim() > 1))
      text_ += ", shape=" + to_string(shape_);
    text_ += fmt::format(", dtype={}", to_string(tensor_.dtype()));
    if (tensor_.device() != cpu()) text_ += ", device=" + to_string(tensor_.device());
    return text_ + ")";
  }

 private:
  static constexpr std::int64_t gap = -1;

  Printer(const Tensor& tensor, std::string_view opening, const Shape& shape)
      : tensor_(tensor), opening_(opening), shape_(shape) {}

  /// The positions to show along an axis, with `gap` for those left out.
  std::vector<std::int64_t> positions(std::size_t axis) const {
    const std::int64_t extent = tensor_.shape()[axis];
    std::vector<std::int64_t> shown;
    for (std::int64_t position = 0; position < extent; ++position) {
      const bool skips = position == edge_ && extent > 2 * edge_;
      shown.push_back(skips ? gap : position);
      if (skips) position = extent - edge_ - 1;
    }
    return shown;
  }

  /// Reads only the elements that are shown, so the size of the tensor does not matter.
  void collect(Dims index) {
    if (index.size() == tensor_.ndim()) {
      elements_.push_back(element_text(tensor_.item(index), tensor_.dtype()));
      column_width_ = std::max(column_width_, elements_.back().size());
      return;
    }
    index.push_back(0);
    for (const std::int64_t position : positions(index.size() - 1)) {
      index.back() = position;
      shows_shape_ |= position == gap;
      if (position != gap) collect(index);
    }
  }

  void write(std::size_t axis) {
    if (axis == tensor_.ndim()) {
      text_ += fmt::format("{:>{}}", elements_[written_++], column_width_);
      return;
    }
    text_ += '[';
    for (const std::int64_t position : positions(axis)) {
      if (position != 0) separate(axis);
      if (position == gap) {
        text_ += "...";
      } else {
        write(axis + 1);
      }
    }
    text_ += ']';
  }

  /// Rows go on lines of their own, and matrices have a blank line between them.
  void separate(std::size_t axis) {
    std::size_t breaks = std::min<std::size_t>(tensor_.ndim() - axis - 1, 2);
    const std::size_t column = text_.size() - (text_.rfind('\n') + 1);
    if (breaks == 0 && column + column_width_ + 3 > line_width) breaks = 1;
    text_ += ',' + std::string(breaks, '\n') +
             std::string(breaks == 0 ? 1 : opening_.size() + axis + 1, ' ');
  }

  const Tensor& tensor_;
  std::string_view opening_;
  Shape shape_;
  std::int64_t edge_ = edge_of(shape_);
  bool shows_shape_ = false;
  std::vector<std::string> elements_;
  std::size_t column_width_ = 0;
  std::size_t written_ = 0;
  std::string text_{opening_};
};

}  // namespace

std::string to_string(const Tensor& tensor) { return Printer(tensor).print(); }

std::string detail::values_to_string(const Expr& x) {
  constexpr std::int64_t most_computed_in_full = 1 << 24;
  const std::int64_t edge = edge_of(x.shape());
  Expr ends = x;
  for (std::int64_t axis = 0; axis < std::ssize(x.shape()); ++axis) {
    if (ends.size() > most_computed_in_full && x.shape()[axis] > 2 * edge + 1)
      ends = concat({slice(ends, axis, {0, edge + 1}), slice(ends, axis, {-edge})}, axis);
  }
  note_read(ends);
  return Printer(eval(ends), x).print();
}

std::ostream& operator<<(std::ostream& stream, const Scalar& scalar) {
  return stream << to_string(scalar);
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  return stream << to_string(tensor);
}

}  // namespace fusewise
