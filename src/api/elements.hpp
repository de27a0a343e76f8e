#pragma once

#include "api/patches.hpp"

namespace fusewise {

using detail::Elements;

/// What a variable and its views share. Without memory, it is a base value and the assignments that
/// have been made to parts of it.
class detail::Elements {
 public:
  /// An assignment to a view. The value has the view's shape, and the elements' dtype.
  struct Write {
    ViewChain view;
    Layout layout;
    Expr value;
  };

  /// `layout` says which views are the same elements, and which reshapes are views at all.
  Elements(Expr base, const Layout& layout) : base_(std::move(base)), layout_(layout) {}

  std::optional<Layout> layout_of(const ViewChain& view) const { return view.of(layout_); }
  std::int64_t revision() const { return revision_; }
  std::optional<Device> device() const { return memory_ ? memory_->device() : device_; }

  /// Absent until `move_to`.
  std::optional<Tensor> memory_of(const ViewChain& view) const;
  /// `memory` is row-major, and holds the present value. This counts as a write.
  void move_to(Tensor memory);

  Expr read(const ViewChain& view);
  /// Only without memory. Nothing is computed.
  void write(const ViewChain& view, const Expr& value);
  /// Disjoint writes that make the first base into the present value.
  std::vector<Write> changes();

  /// By the clock of a trace.
  std::optional<std::int64_t> first_written;
  std::int64_t last_read = 0;

 private:
  /// The write to just these elements; null if no write reaches any, and absent otherwise.
  std::optional<Write*> find_write(const Layout& layout);
  /// The writes, if they are all boxes, and not too many.
  std::optional<std::vector<Patch>> patches() const;
  /// Whether it is cheaper to treat by itself than with all the elements.
  bool is_small(const Box& box) const;
  /// Reads a view without the rest of the elements, if it can.
  std::optional<Expr> read_part(const View& view) const;
  /// Takes the elements of a new write out of the others, if it can.
  bool cut_writes_around(const ViewChain& view, const Expr& value);
  void merge_writes();

  Expr base_;
  Layout layout_;
  std::optional<Device> device_ = base_.device();
  /// Whether `base_` is no longer the value that it was made with.
  bool has_new_base_ = false;
  /// They are disjoint.
  std::vector<Write> writes_;
  /// `base_` with `writes_` in it, once that has been asked for.
  std::optional<Expr> whole_;
  std::optional<Tensor> memory_;
  std::int64_t revision_ = 0;
};

}  // namespace fusewise
