#pragma once

#include <fusewise/tensor.hpp>
#include <memory>
#include <optional>

namespace fusewise {

namespace detail {
struct Node;
}

/// An immutable recipe for a tensor. Building one checks shapes and dtypes and computes nothing.
/// It keeps its inputs alive, and has the value that they had when it was built.
class [[nodiscard]] FUSEWISE_API Expr : public detail::Subscripted<Expr> {
 public:
  Expr(const Tensor& tensor);
  Expr(Scalar scalar);
  template <HostNumber T>
  Expr(T number) : Expr(Scalar(number)) {}
  explicit Expr(std::shared_ptr<const detail::Node> node) : node_(std::move(node)) {}
  Expr(const Expr&) = default;
  Expr(Expr&&) = default;
  Expr& operator=(const Expr&) & = default;
  Expr& operator=(Expr&&) & = default;

  DType dtype() const;
  const Shape& shape() const;
  std::size_t ndim() const { return shape().size(); }
  std::int64_t size() const;
  /// Absent if nothing in the expression lives on a device.
  std::optional<Device> device() const;

  /// For the library's own use.
  const std::shared_ptr<const detail::Node>& internals() const { return node_; }

 private:
  std::shared_ptr<const detail::Node> node_;
};

/// A 0-d value that promotes like a host scalar, so that a scalar can live on the device without
/// changing a result's dtype.
FUSEWISE_API Expr weak(const Expr& scalar);

struct CastOptions {
  /// By default, nearest-even to floats and toward zero to integers.
  std::optional<Rounding> rounding = {};
  /// Clamp to the dtype's finite range. From a float to an integer, it always does.
  bool saturate = false;
};

/// Converts with one rounding, straight from the source dtype.
FUSEWISE_API Expr astype(const Expr& x, DType dtype, CastOptions options = {});

/// The same bits as another dtype. Between widths the last axis grows or shrinks, and the first
/// narrow element is the lowest bits of a wide one.
FUSEWISE_API Expr bitcast(const Expr& x, DType dtype);

/// The shape, dtype and device; not the values.
FUSEWISE_API std::string to_string(const Expr& expr);
FUSEWISE_API std::ostream& operator<<(std::ostream& stream, const Expr& expr);

}  // namespace fusewise
