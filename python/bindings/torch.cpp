#include "torch.hpp"

#include <nanobind/stl/pair.h>

#include "bindings.hpp"

namespace fusewise::python::torch {
namespace {

constexpr const char* helpers = "fusewise._torch";

class Lender final : public detail::Lender {
 public:
  explicit Lender(nb::object object) : object_(hold(std::move(object))) {}

  State state() override {
    const WithGil gil;
    if (!gil) throw Error("the interpreter is exiting.");
    const auto [address, version] =
        nb::cast<std::pair<std::uintptr_t, std::int64_t>>(call("state"));
    return {reinterpret_cast<void*>(address), version};
  }

  void note_write() override {
    if (const WithGil gil; gil) call("note_write");
  }

 private:
  nb::object call(const char* method) const {
    return parking([&] { return nb::handle(object_.get()).attr(method)(); });
  }

  std::shared_ptr<PyObject> object_;
};

}  // namespace

void check_plain(nb::handle tensor, bool is_complex) {
  static constinit Imported is_grad_enabled("torch", "is_grad_enabled");
  if (tensor.attr("requires_grad").is(Py_True) && is_grad_enabled().is(Py_True)) {
    throw ValueError(
        "asarray: the tensor requires grad, and fusewise records no gradients. Pass "
        "tensor.detach(), or call fusewise under torch.no_grad() or in a torch.autograd.Function.");
  }
  if (parking([&] {
        return tensor.attr("is_neg")().is(Py_True) ||
               (is_complex && tensor.attr("is_conj")().is(Py_True));
      })) {
    throw ValueError(
        "asarray: the tensor's memory does not hold its values, because torch has put off "
        "conjugating or negating them. Pass tensor.resolve_conj().resolve_neg().");
  }
}

void refuse_tracers() {
  static constinit Imported signs(helpers, "SIGNS_OF_TRACING"), refuse(helpers, "refuse_tracers");
  for (const nb::handle sign : nb::borrow<nb::tuple>(signs.get())) {
    if (!nb::bool_(sign())) continue;
    refuse();
    return;
  }
}

void note_writes(const nb::list& tensors) {
  static constinit Imported increment_version(helpers, "increment_version");
  parking([&] { increment_version(tensors); });
}

std::shared_ptr<detail::Lender> lender_of(nb::handle tensor) {
  static constinit Imported type(helpers, "Lender");
  return std::make_shared<Lender>(parking([&] { return type(tensor); }));
}

}  // namespace fusewise::python::torch
