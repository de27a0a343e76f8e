#pragma once

// Expressions with two meanings: the library's `Expr`, and a plain function from index to number.

#include <map>
#include <sstream>
#include <variant>

#include "oracle/memory.hpp"
#include "oracle/rules.hpp"

namespace fusewise::oracle {

struct Element {
  Number number;
  /// Only of a term that `keeps_bits`.
  Bits bits = 0;
  /// Only of a term that `is_untyped`: what it would be if computed with 64 bits throughout.
  Number precise = {};
};

struct TermData;
using Term = std::shared_ptr<const TermData>;

/// A view of a tensor is again a tensor, so that both kinds of view are tested.
using Built = std::variant<Tensor, Expr>;

struct TermData {
  std::string text;
  DType dtype = float32;
  Shape shape;
  std::function<Element(const Dims& index)> at;
  std::vector<Term> operands = {};
  std::function<Built(const std::vector<Built>& operands)> build = {};
  /// Whether it only moves the bits of inputs about.
  bool keeps_bits = false;
  bool is_weak = false;
  /// Whether it is float32 or complex64 although no tensor of floats went into it.
  bool is_untyped = false;
};

/// An element of `term` as a consumer that works in `dtype` sees it.
Number number_as(const Term& term, const Element& element, DType dtype, CastOptions options = {});
/// Whether a result of `dtype` from these operands `is_untyped`.
bool is_untyped(DType dtype, const std::vector<Term>& operands);

/// The library's side of `term`. At first `known` holds that of each input and scalar.
Expr to_expr(const Term& term, std::map<Term, Built>& known);

/// What storing one element of `term`, broadcast if need be, as `dtype` writes.
Bits stored_bits(const Term& term, const Dims& index, DType dtype);

Term input(const std::string& name, const Placement& placement);
Term scalar(const Scalar& value);
Term weak(const Term& x);

/// The dtype that the operands promote to, if they have one.
std::optional<DType> common_dtype(const Rule& rule, const std::vector<Term>& operands);
Term apply(const Rule& rule, const std::vector<Term>& operands);
Term astype(const Term& x, DType dtype, CastOptions options = {});
Term bitcast(const Term& x, DType dtype);

// Axes are not negative here, and indices are in range.
Term slice(const Term& x, std::size_t axis, std::int64_t start, std::int64_t length,
           std::int64_t step);
Term select(const Term& x, std::size_t axis, std::int64_t position);
Term flip(const Term& x, std::size_t axis);
Term permute_dims(const Term& x, const Axes& axes);
Term broadcast_to(const Term& x, const Shape& shape);
Term reshape(const Term& x, const Shape& shape);
Term expand_dims(const Term& x, std::size_t axis);
Term squeeze(const Term& x, std::size_t axis);
Term sliding_window(const Term& x, std::size_t axis, std::int64_t size, std::int64_t step,
                    std::int64_t dilation);
/// Of the last two axes.
Term diagonal(const Term& x, std::int64_t offset);

Term concat(const std::vector<Term>& parts, std::size_t axis);
Term stack(const std::vector<Term>& parts, std::size_t axis);
Term pad(const Term& x, const Dims& before, const Dims& after, bool value);
/// For a mode that repeats elements.
Term pad(const Term& x, const Dims& before, const Dims& after, PadMode mode);
Term roll(const Term& x, std::int64_t shift, std::size_t axis);

Dims with_axis(const Dims& dims, std::size_t axis, std::int64_t value);
Dims without_axis(const Dims& dims, std::size_t axis);

/// The index of the element that broadcasting puts at `index`.
Dims unbroadcast(const Dims& index, const Shape& shape);

const Operation& operation_named(std::string_view name);
Expr as_expr(const Built& built);

/// `name(a, b, ...)`, with terms shown by their text.
template <class... Values>
std::string call_text(std::string_view name, const std::vector<Term>& terms,
                      const Values&... values) {
  std::ostringstream text;
  text << name << '(';
  for (const Term& term : terms) text << (&term == terms.data() ? "" : ", ") << term->text;
  ((text << ", " << values), ...);
  return text.str() + ')';
}

}  // namespace fusewise::oracle
