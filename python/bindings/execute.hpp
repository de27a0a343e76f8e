#pragma once

#include "bindings.hpp"
#include "foreign.hpp"

namespace fusewise::python {

/// Calls `work` without the GIL, with `stream` or else `default_stream(device)` as the current
/// stream. Every binding that may compile, launch or wait goes through here.
template <class Work>
auto execute(Device device, std::optional<Stream> stream, Work&& work) {
  struct Restore {
    Stream previous = current_stream();
    ~Restore() { set_current_stream(previous); }
  } const restore;
  set_current_stream(stream ? *stream : default_stream(device));
  const nb::gil_scoped_release unlocked;
  return work();
}

/// Where work on these expressions and outputs runs.
inline Device device_of(std::span<const Expr> exprs, std::span<const Tensor> out = {}) {
  if (!out.empty()) return out.front().device();
  for (const Expr& expr : exprs) {
    if (const auto device = expr.device(); device && *device != cpu()) return *device;
  }
  return cpu();
}

inline Tensor evaluate(const Expr& expr, OneOrMore<Tensor> out = {}) {
  return execute(device_of({&expr, 1}, out), {},
                 [&] { return eval(expr, {.out = std::move(out)}); });
}

}  // namespace fusewise::python
