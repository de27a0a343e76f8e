#pragma once

#include <optional>
#include <span>
#include <vector>

#include "kernel/formula.hpp"
#include "kernel/ports.hpp"

namespace fusewise::kernel {

ir::Value read_port(DType type, std::size_t port);
/// `x` as `dtype` holds it. An element that is there already keeps its bits.
ops::Element coerce(const ops::Element& x, DType dtype);

/// Traces the terms of one copy of a formula into this thread's builder, each at most once.
class Tracer {
 public:
  Tracer(const Formula& formula, const PortMap& ports, int copy);

  /// Traces a term, after whatever it needs. Tracing a store records it.
  const ops::Element& trace(std::size_t term);
  /// Supplies a term's value instead. A reduction can only be given.
  void give(std::size_t term, const ops::Element& element) { elements_[term] = element; }

 private:
  ops::Element read(const Formula::Term& term) const;
  ir::Value read_index(PortMap::Entry entry) const;
  ops::Element compute(const Formula::Term& term);
  ops::Element store(const Formula::Term& term);

  std::span<const Formula::Term> terms_;
  std::span<const PortMap::Entry> entries_;
  int copies_;
  std::vector<std::optional<ops::Element>> elements_;
};

}  // namespace fusewise::kernel
