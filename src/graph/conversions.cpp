// Nodes that change a dtype.

#include "core/fail.hpp"
#include "core/scalar_bits.hpp"
#include "graph/build.hpp"
#include "graph/patterns.hpp"
#include "graph/promotion.hpp"
#include "ops/casts.hpp"
#include "ops/catalogue.hpp"

namespace fusewise {
namespace {

Node::Compute cast_from(DType source, CastOptions options = {}) {
  // Nibbles convert quickest from their own bits.
  const DType read = bit_width(source) == 4 ? source : traits(source).compute;
  return {&ops::astype_definition, ops::astype_options(options), {read}};
}

Expr bitcast_last_axis(const Expr& x, DType dtype) {
  const int from = bit_width(x.dtype()), to = bit_width(dtype);
  const std::string widths = fmt::format("bitcast: {} has {} bits and {} has {}",
                                         to_string(x.dtype()), from, to_string(dtype), to);
  if (x.dtype() == bool_ || dtype == bool_)
    fail<TypeError>("{}, and a bool keeps its width. Go through uint8.", widths);
  if (x.ndim() == 0) {
    fail<TypeError>(
        "{}, and a 0-d value has no last axis to resize. To convert values, use astype.", widths);
  }
  Shape shape = x.shape();
  if (to > from && shape.back() % (to / from) != 0) {
    fail<ValueError>("{}, so the last axis of shape {} must be a multiple of {}.", widths,
                     to_string(shape), to / from);
  }
  shape.back() = to > from ? shape.back() / (to / from) : shape.back() * (from / to);
  check_shape("bitcast", shape);
  return make_node(Node::Bitcast{}, dtype, shape, {x}, {.keeps_bits = true, .is_untyped = false});
}

}  // namespace

Expr astype(const Expr& x, DType dtype, CastOptions options) {
  if (is_complex(x.dtype()) && !is_complex(dtype) && dtype != bool_) {
    fail<TypeError>("astype: {} to {} would drop the imaginary part. Take real(x) or abs(x) first.",
                    to_string(x.dtype()), to_string(dtype));
  }
  Node::Compute cast = cast_from(source_dtype(x, dtype), options);
  // This is a comparison with zero, and sees what any other would.
  if (dtype == bool_ && is_half(x.dtype())) cast.operand_dtypes[0] = x.dtype();
  return compute_node(cast, dtype, {x});
}

bool is_rounded(const Node& node) {
  const auto moved = [](const Node* own) -> const Node& {
    while (!own->keeps_bits && (is_view(*own) || own->as<Node::Barrier>()))
      own = &node_of(own->inputs[0]);
    return *own;
  };
  const auto rounds = [](const Node& own) {
    return own.keeps_bits || traits(own.dtype).compute == own.dtype ||
           own.applies(ops::astype_definition);
  };
  const Node& source = moved(&node);
  const auto part_rounds = [&](const Expr& part) { return rounds(moved(&node_of(part))); };
  return rounds(source) ||
         (source.as<Node::Concat>() != nullptr && std::ranges::all_of(source.inputs, part_rounds));
}

Expr promote_to(const Expr& x, DType dtype) {
  return compute_node({&ops::row(ops::Code::positive).definition, 0, {traits(dtype).compute}},
                      dtype, {x});
}

Expr as_computed(const Expr& x) {
  const bool is_narrow = kind_of(x.dtype()) == Kind::floating && bit_width(x.dtype()) < 32;
  return is_narrow ? promote_to(x, float32) : x;
}

Expr bitcast(const Expr& x, DType dtype) {
  if (bit_width(x.dtype()) != bit_width(dtype)) return bitcast_last_axis(x, dtype);
  const bool keeps_bits = node_of(x).keeps_bits;
  return compute_node(
      {&ops::bitcast_definition, keeps_bits ? ops::bitcast_keeps_bits : 0, {x.dtype()}}, dtype, {x},
      {.keeps_bits = keeps_bits});
}

Expr weak(const Expr& scalar) {
  if (node_of(scalar).is_weak) return scalar;
  if (scalar.ndim() != 0) {
    fail<ValueError>("weak: takes a 0-d value, not one of shape {}. Reshape it to ().",
                     to_string(scalar.shape()));
  }
  // As wide as a host scalar, so that arithmetic between scalars is the same wherever they live.
  return compute_node(cast_from(scalar.dtype()), widest_dtype(scalar.dtype()), {scalar},
                      {.is_weak = true});
}

Expr adopt_scalar(std::string_view operation, const Expr& x, DType dtype) {
  if (kind_of(x.dtype()) > kind_of(dtype)) {
    fail<TypeError>("{}: a {} scalar cannot become {}. Convert it with astype.", operation,
                    to_string(x.dtype()), to_string(dtype));
  }
  if (const Scalar* scalar = node_of(x).as<Scalar>()) check_fits(operation, *scalar, dtype);
  if (traits(dtype).compute != dtype) return astype(x, dtype);
  // Bound as `dtype` itself, a traced integer is checked against it at each run.
  return compute_node(cast_from(dtype), dtype, {x}, {.is_untyped = widen(dtype) != dtype});
}

}  // namespace fusewise
