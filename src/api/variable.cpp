#include <fusewise/detail/variable.hpp>

#include "api/lineage.hpp"
#include "api/remembering.hpp"
#include "api/trace.hpp"
#include "core/fail.hpp"

namespace fusewise::detail {
namespace {

const ViewChain no_view;

/// Stands for a value that has changed. The old one would keep its inputs alive.
Expr placeholder(const Shape& shape, DType dtype) { return astype(index_node(shape, {}), dtype); }

void write_now(const Tensor& target, const Expr& value) {
  if (Trace* trace = Trace::current()) return trace->write_now(target, value);
  note_read(value);
  update_in_place(target, value);
}

}  // namespace

Variable::Variable(Tensor tensor) : own_(std::move(tensor)) {}

Variable::Variable(Expr expr)
    : own_(std::move(expr)),
      trace_(TraceScope::current_id()),
      is_constant_(node_of(std::get<Expr>(own_)).is_weak) {}

Variable Variable::argument(const Expr& parameter) {
  Trace& trace = *Trace::current();
  const std::size_t position = node_of(parameter).as<Node::Parameter>()->position;
  const Tensor& example = std::get<Tensor>(trace.examples[position]);
  Variable variable(parameter);
  variable.elements_ = trace.arguments[position] =
      std::make_shared<Elements>(parameter, Layout{example.shape(), example.strides()});
  return variable;
}

Variable Variable::constant(Expr expr) {
  Variable variable(std::move(expr));
  variable.is_constant_ = true;
  return variable;
}

DType Variable::dtype() const {
  return std::visit([](const auto& own) { return own.dtype(); }, own_);
}

const Shape& Variable::shape() const {
  return std::visit([](const auto& own) -> const Shape& { return own.shape(); }, own_);
}

std::optional<Device> Variable::device() const {
  if (elements_) return elements_->device();
  return std::visit([](const auto& own) { return std::optional<Device>(own.device()); }, own_);
}

std::int64_t Variable::revision() const { return elements_ ? elements_->revision() : 0; }

std::optional<Tensor> Variable::memory() const {
  if (const Tensor* own = tensor()) return *own;
  return elements_ ? elements_->memory_of(view_ ? *view_ : no_view) : std::nullopt;
}

Expr Variable::value() const {
  if (const Tensor* own = tensor()) return *own;
  if (!elements_) return std::get<Expr>(own_);
  if (Trace* trace = Trace::current(); trace != nullptr) elements_->last_read = ++trace->clock;
  if (revision() == 0) return std::get<Expr>(own_);
  return elements_->read(view_ ? *view_ : no_view);
}

const std::shared_ptr<Elements>& Variable::share_elements() {
  if (!elements_) {
    elements_ = std::make_shared<Elements>(std::get<Expr>(own_),
                                           Layout{shape(), row_major_strides(shape())});
  }
  return elements_;
}

Variable Variable::view(const std::function<Expr(const Expr&)>& make_view) {
  if (is_constant_) return constant(make_view(value()));
  const Expr positions = make_view(index_node(shape(), {}));
  auto chain = std::make_shared<ViewChain>((view_ ? *view_ : no_view).then(ViewChain(positions)));
  // As for a tensor, a reshape that strides cannot follow is a copy.
  if (!share_elements()->layout_of(*chain)) return Variable(make_view(value()));

  // A view of elements that have changed is found afresh each time, so it holds only its type.
  const bool is_current = revision() == 0;
  Variable result(is_current ? make_view(std::get<Expr>(own_))
                             : placeholder(positions.shape(), dtype()));
  result.elements_ = elements_;
  result.view_ = std::move(chain);
  result.trace_ = trace_;
  return result;
}

void Variable::assign(const Expr& value) {
  if (is_constant_)
    fail<TypeError>("assign: a scalar, or an immutable array, cannot be assigned to.");
  if (const std::optional<Tensor> target = memory()) return write_now(*target, value);

  Elements& elements = *share_elements();
  const ViewChain& view = view_ ? *view_ : no_view;
  Trace* const trace = Trace::current();
  const bool follows_value = !device() || (device() == cpu() && !can_run_on(value, cpu()) &&
                                           node_of(elements.read({})).is_movable);
  std::optional<Device> place = follows_value ? value.device() : device();
  // A fill stays free of any device only while its history is short.
  constexpr std::int64_t max_lazy_writes = 256;
  if (!place && trace == nullptr && (revision() >= max_lazy_writes || is_from_loop(value))) {
    place = cpu();
  }
  // With no memory to read, or in a plan, a later evaluation gives what this one would.
  if (!place || (trace != nullptr && trace->id == trace_)) {
    const bool must_read_now = value.device() && trace != nullptr && trace->has_untracked_import;
    elements.write(view, must_read_now ? trace->read_now(value, *place) : value);
    if (trace != nullptr && !elements.first_written) elements.first_written = ++trace->clock;
  } else {
    const Expr whole = elements.read({});
    const Tensor room = empty(whole.shape(), whole.dtype(), *place);
    if (!view.is_empty()) write_now(room, whole);
    write_now(with_layout(room, elements.layout_of(view).value()), value);
    elements.move_to(room);
  }
  if (revision() != 0) own_ = placeholder(shape(), dtype());
}

bool Variable::needs_review() const {
  const Expr* own = std::get_if<Expr>(&own_);
  return own != nullptr && fusewise::needs_review(*own);
}

void Variable::review() { own_ = reviewed(std::get<Expr>(own_)); }

void Variable::give_memory(std::optional<Device> fallback) {
  const std::optional<Device> place = device() ? device() : fallback;
  if (is_constant_ || !place || memory()) return;
  Elements& elements = *share_elements();
  const Expr whole = elements.read({});
  Trace* const trace = Trace::current();
  const Tensor value = trace != nullptr && trace->requires_grad
                           ? trace->evaluate_now(whole, *place)
                           : eval(whole, {.out = empty(whole.shape(), whole.dtype(), *place)});
  note_replacement(value, whole);
  elements.move_to(value);
  own_ = placeholder(shape(), dtype());
}

}  // namespace fusewise::detail
