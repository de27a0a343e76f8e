#pragma once

#include "bindings.hpp"

namespace fusewise::python {

/// Any operand, or Python numbers in lists, which have no device yet.
struct Listed {
  nb::handle object;

  bool is_list() const { return is_list_or_tuple(object) || PyRange_Check(object.ptr()); }

  /// Lists get NumPy's dtype, and are copied to `device`. With `extent`, they are indices, and are
  /// checked against it first.
  Expr on(std::optional<Device> device, std::optional<std::int64_t> extent = {}) const {
    if (!is_list()) return load<Expr>(object);
    static constinit Imported from_list("fusewise._creation", "indices_from_list");
    return load<Expr>(from_list(object, device, extent));
  }
};

/// A list goes to the device of the other.
inline std::pair<Expr, Expr> on_one_device(Listed first, Listed second) {
  if (first.is_list() && !second.is_list()) {
    const Expr other = second.on({});
    return {first.on(other.device()), other};
  }
  const Expr other = first.on({});
  return {other, second.on(other.device())};
}

template <>
struct Converter<Listed> {
  static constexpr auto name =
      Converter<Expr>::name + nb::detail::const_name(" | collections.abc.Sequence[object]");
  static bool accepts(nb::handle object) noexcept {
    return Listed{object}.is_list() || Converter<Expr>::accepts(object);
  }
  static Listed load(nb::handle object) { return {object}; }
};

}  // namespace fusewise::python
