#include "torch.hpp"

#include <nanobind/stl/pair.h>

#include <unordered_map>

#include "bindings.hpp"

namespace fusewise::python::torch {
namespace {

constexpr const char* helpers = "fusewise._torch";

/// As `check_modes` last found it. torch has one such mode for all threads.
bool is_forward_mode_on = false;

/// For each storage that is imported, how often we have raised its version. The GIL guards it.
auto& own_writes = *new std::unordered_map<PyObject*, std::weak_ptr<std::int64_t>>;

/// Watches an imported tensor. `resize_` and `share_memory_` move its memory.
class Lender final : public detail::Lender {
 public:
  explicit Lender(nb::handle tensor)
      : tensor_(nb::borrow(tensor)),
        storage_(tensor.attr("untyped_storage")()),
        bytes_(count_bytes()),
        has_version_(!tensor.attr("is_inference")().is(Py_True)) {
    std::weak_ptr<std::int64_t>& shared = own_writes[storage_.ptr()];
    if (own_writes_ = shared.lock(); !own_writes_)
      shared = own_writes_ = std::make_shared<std::int64_t>();
  }

  ~Lender() override {
    const WithGil gil;
    const std::array objects{tensor_.release(), storage_.release()};
    if (!gil) return;
    if (own_writes_.use_count() == 1) own_writes.erase(objects[1].ptr());
    own_writes_.reset();
    for (const nb::handle object : objects) parking([&] { object.dec_ref(); });
  }
  Lender(const Lender&) = delete;
  Lender& operator=(const Lender&) = delete;

  State state() override {
    const WithGil gil;
    if (!gil) throw Error("the interpreter is exiting.");
    if (count_bytes() < bytes_)
      throw ValueError("torch has shrunk or freed the storage of an imported tensor.");
    return {PyLong_AsVoidPtr(tensor_.attr("data_ptr")().ptr()),
            has_version_ ? nb::cast<std::int64_t>(tensor_.attr("_version")) - *own_writes_ : 0};
  }

  void note_write() override {
    const WithGil gil;
    if (!gil || !has_version_) return;
    ++*own_writes_;
    note_writes(nb::make_tuple(tensor_));
  }

 private:
  std::int64_t count_bytes() const { return nb::cast<std::int64_t>(storage_.attr("nbytes")()); }

  nb::object tensor_;
  nb::object storage_;
  std::int64_t bytes_;
  bool has_version_;
  std::shared_ptr<std::int64_t> own_writes_;
};

}  // namespace

void check_plain(nb::handle tensor, bool is_complex) {
  static constinit Imported is_grad_enabled("torch", "is_grad_enabled");
  if (tensor.attr("requires_grad").is(Py_True) && is_grad_enabled().is(Py_True)) {
    throw ValueError(
        "asarray: the tensor requires grad, and fusewise records no gradients. Pass "
        "tensor.detach(), or call fusewise under torch.no_grad() or in a torch.autograd.Function.");
  }
  static constinit Imported refuse_tangent(helpers, "refuse_tangent");
  if (is_forward_mode_on) refuse_tangent(tensor);
  if (parking([&] {
        return tensor.attr("is_neg")().is(Py_True) ||
               (is_complex && tensor.attr("is_conj")().is(Py_True));
      })) {
    throw ValueError(
        "asarray: the tensor's memory does not hold its values, because torch has put off "
        "conjugating or negating them. Pass tensor.resolve_conj().resolve_neg().");
  }
}

void check_modes() {
  static constinit Imported forward_mode(helpers, "FORWARD_MODE");
  static const nb::handle level = nb::str("_current_level").release();
  is_forward_mode_on = nb::cast<int>(forward_mode.get()[level]) >= 0;

  static constinit Imported signs(helpers, "SIGNS_OF_TRACING"), refuse(helpers, "refuse_tracers");
  for (const nb::handle sign : nb::borrow<nb::tuple>(signs.get())) {
    if (!nb::bool_(sign())) continue;
    refuse();
    return;
  }
}

void note_writes(nb::handle tensors) {
  static constinit Imported increment_version("torch._C", "_increment_version");
  parking([&] { increment_version(tensors); });
}

std::shared_ptr<detail::Lender> lender_of(nb::handle tensor) {
  return parking([&] { return std::make_shared<Lender>(tensor); });
}

}  // namespace fusewise::python::torch
