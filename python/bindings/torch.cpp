#include "torch.hpp"

#include <nanobind/stl/pair.h>

#include <unordered_map>

#include "bindings.hpp"

namespace fusewise::python::torch {
namespace {

constexpr const char* helpers = "fusewise._torch";

/// As `is_tracing` last found it. torch has one such mode for all threads.
bool is_forward_mode_on = false;

/// For each storage that is imported, how often we have raised its version. The GIL guards it.
auto& own_writes = *new std::unordered_map<PyObject*, std::weak_ptr<std::int64_t>>;

/// A name that is quick to look up, and is never released.
nb::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

void check_no_tangent(nb::handle tensor) {
  static constinit Imported refuse_tangent(helpers, "refuse_tangent");
  if (is_forward_mode_on) refuse_tangent(tensor);
}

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

bool wants_gradient(nb::handle tensor) {
  static constinit Imported is_grad_enabled("torch", "is_grad_enabled");
  static const nb::handle requires_grad = interned("requires_grad");
  return tensor.attr(requires_grad).is(Py_True) && is_grad_enabled().is(Py_True);
}

nb::object resolved(nb::handle tensor) {
  static const nb::handle is_sparse = interned("is_sparse");
  static const std::array tests{interned("is_neg"), interned("is_conj"),
                                interned("_is_zerotensor")};
  static constinit Imported resolve(helpers, "resolve");
  check_no_tangent(tensor);
  return parking([&] {
    const auto holds = [&](nb::handle test) { return tensor.attr(test)().is(Py_True); };
    const bool is_plain = !tensor.attr(is_sparse).is(Py_True) && std::ranges::none_of(tests, holds);
    return is_plain ? nb::borrow(tensor) : resolve(tensor);
  });
}

void check_values(nb::handle tensor, bool is_complex) {
  check_no_tangent(tensor);
  if (parking([&] {
        return tensor.attr("is_neg")().is(Py_True) ||
               (is_complex && tensor.attr("is_conj")().is(Py_True));
      })) {
    throw ValueError(
        "asarray: the tensor's memory does not hold its values, because torch has put off "
        "conjugating or negating them. Pass tensor.resolve_conj().resolve_neg().");
  }
}

bool is_tracing() {
  static constinit Imported forward_mode(helpers, "FORWARD_MODE");
  static const nb::handle level = nb::str("_current_level").release();
  is_forward_mode_on = nb::cast<int>(forward_mode.get()[level]) >= 0;

  static constinit Imported signs(helpers, "SIGNS_OF_TRACING"), has_tracer(helpers, "has_tracer");
  for (const nb::handle sign : nb::borrow<nb::tuple>(signs.get())) {
    if (nb::bool_(sign())) return has_tracer().is(Py_True);
  }
  return false;
}

void check_modes() {
  if (!is_tracing()) return;
  throw Error(
      "torch is tracing (make_fx, export, compile or a FakeTensorMode), and would not record "
      "fusewise's kernels. Put the formula in a function under fuse.");
}

void note_writes(nb::handle tensors) {
  static constinit Imported increment_version("torch._C", "_increment_version");
  parking([&] { increment_version(tensors); });
}

std::shared_ptr<detail::Lender> lender_of(nb::handle tensor) {
  return parking([&] { return std::make_shared<Lender>(tensor); });
}

}  // namespace fusewise::python::torch
