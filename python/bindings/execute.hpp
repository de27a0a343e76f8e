#pragma once

#include "bindings.hpp"
#include "foreign.hpp"

namespace fusewise::python {

/// While it lives, `stream` or else `default_stream(device)` is the current stream, and work on
/// imported memory is ordered with its library's stream.
class OnStream {
 public:
  OnStream(Device device, std::optional<Stream> stream)
      : device_(device), previous_(current_stream(device)), theirs_(libraries_streams(device)) {
    set_current_stream(stream ? *stream : default_stream(device, theirs_), device);
  }
  ~OnStream() { set_current_stream(previous_, device_); }
  OnStream(const OnStream&) = delete;
  OnStream& operator=(const OnStream&) = delete;

 private:
  Device device_;
  Stream previous_;
  std::vector<Stream> theirs_;
  detail::LenderStreams ordering_{theirs_};
};

/// Calls `work` on a stream and without the GIL. Every binding that may compile, launch or wait
/// goes through here.
template <class Work>
auto execute(Device device, std::optional<Stream> stream, Work&& work) {
  std::optional<OnStream> on_stream;
  if (device != cpu()) on_stream.emplace(device, stream);
  const WithoutGil unlocked;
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

/// The same for `x` and the arrays that index it.
inline Device device_of(const Expr& x, std::span<const Expr> indices) {
  const Device own = device_of({&x, 1});
  return own != cpu() ? own : device_of(indices);
}

/// The memory of an expression object, or else its value in a new tensor. With `shares`, it is
/// given memory if it can have any.
Tensor evaluated(const ExprObject& object, bool shares = false);

/// Assigns `value` to `target`. It was made of `operand` and of the items of `key`. Nothing needs
/// the old values of those that are temporaries.
void assign(detail::Variable& target, const Expr& value, nb::handle operand,
            nb::handle key = nb::none());

/// For the stub, of `__iadd__` given "add".
inline std::string in_place_signature(const std::string& name) {
  return std::string("def __i").append(name).append(
      "__(self, other: fusewise._typing.Operand, /) -> typing.Self");
}

/// The result of an in-place operator, where `combine` makes the new value.
nb::object update(nb::handle self, nb::handle other,
                  const std::function<Expr(Expr, Expr)>& combine);

}  // namespace fusewise::python
