#pragma once

#include <algorithm>
#include <functional>
#include <fusewise/device.hpp>
#include <fusewise/dtype.hpp>
#include <fusewise/scalar.hpp>
#include <fusewise/shape.hpp>
#include <fusewise/subscript.hpp>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace fusewise {

class Expr;

namespace detail {
struct TensorData;
}

/// A shared handle to strided elements on one device. Copies and views share the memory.
class FUSEWISE_API Tensor : public detail::Subscripted<Tensor> {
 public:
  explicit Tensor(std::shared_ptr<const detail::TensorData> data) : data_(std::move(data)) {}
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) = default;
  /// A named tensor is rebound, as a name is in Python.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & = default;
  /// A temporary view is written to: `x(0) = y`. Older expressions keep their values.
  void operator=(const Expr& value) &&;  // NOLINT(misc-unconventional-assign-operator)

  DType dtype() const;
  Device device() const;
  const Shape& shape() const;
  const Strides& strides() const;
  std::size_t ndim() const { return shape().size(); }
  /// The number of elements.
  std::int64_t size() const;
  /// Row-major, without gaps.
  bool is_contiguous() const;
  bool is_read_only() const;

  /// The address of the element at index 0, on the tensor's device.
  const void* data() const;
  /// Throws if the tensor is read-only.
  void* mutable_data() const;
  /// Throws unless `T` is of the tensor's dtype, and const if the tensor is read-only.
  template <class T>
    requires HostNumber<std::remove_const_t<T>>
  T* data() const {
    return static_cast<T*>(checked_data(dtype_of<std::remove_const_t<T>>, !std::is_const_v<T>));
  }
  /// Whether the element at index 0 is the high half of the byte at `data()`. Only for 4-bit
  /// dtypes.
  bool starts_mid_byte() const;

  /// This tensor if it is on `device`, or else a row-major copy there.
  Tensor to(Device device, std::optional<Stream> stream = {}) const;

  /// Makes `stream` wait for the work queued on this tensor's memory, and records it as the
  /// memory's last stream. Call it before your own kernels use `data()`, and again once
  /// they are queued, so that later work and the freeing of the memory wait for them.
  void use_on(Stream stream) const;

  /// One element. Negative indices count from the end; a tensor of one element needs no index.
  Scalar item(const Dims& index = {}, std::optional<Stream> stream = {}) const;
  template <HostNumber T>
  T item(const Dims& index = {}, std::optional<Stream> stream = {}) const {
    return item(index, stream).as<T>();
  }
  void set_item(const Dims& index, Scalar value, std::optional<Stream> stream = {}) const;

  /// The elements in row-major order. `T` is of the tensor's kind or a higher one.
  template <HostNumber T>
  std::vector<T> to_vector(std::optional<Stream> stream = {}) const {
    // A vector of bool has no array to write to.
    using Stored = std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>;
    std::vector<Stored> values(static_cast<std::size_t>(size()));
    copy_to_host(values.data(), dtype_of<T>, stream);
    if constexpr (std::same_as<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }

  /// For the library's own use.
  const detail::TensorData& internals() const { return *data_; }
  std::int64_t use_count() const { return data_.use_count(); }

 private:
  void* checked_data(DType dtype, bool is_written) const;
  void copy_to_host(void* values, DType dtype, std::optional<Stream> stream) const;

  std::shared_ptr<const detail::TensorData> data_;
};

/// A row-major tensor whose elements are not initialised.
FUSEWISE_API Tensor empty(const Shape& shape, DType dtype = float32, Device device = cpu(),
                          std::optional<Stream> stream = {});

struct WrapOptions {
  /// Row-major if absent.
  std::optional<Strides> strides = {};
  /// Held until no tensor, expression or queued kernel uses the memory.
  std::shared_ptr<const void> owner = {};
  /// Called at that same moment. If `wrap` throws, it is not called.
  std::function<void()> deleter = {};
  bool read_only = false;
};

/// A tensor over the caller's memory, without a copy. `data` is the element at index 0.
FUSEWISE_API Tensor wrap(void* data, const Shape& shape, DType dtype, Device device = cpu(),
                         WrapOptions options = {});

/// The same, always read-only.
FUSEWISE_API Tensor wrap(const void* data, const Shape& shape, DType dtype, Device device = cpu(),
                         WrapOptions options = {});

namespace detail {
FUSEWISE_API Tensor wrap_span(const void* data, std::size_t count, const Shape& shape, DType dtype,
                              Device device, WrapOptions options);
}

/// The same for a span, whose type gives the dtype, and which must hold every element. The tensor
/// is a vector unless `shape` says otherwise, and is read-only if the elements are const.
template <class T, std::size_t extent>
  requires HostNumber<std::remove_const_t<T>>
Tensor wrap(std::span<T, extent> elements, const std::optional<Shape>& shape = {},
            Device device = cpu(), WrapOptions options = {}) {
  options.read_only = options.read_only || std::is_const_v<T>;
  return detail::wrap_span(elements.data(), elements.size(),
                           shape.value_or(Shape{std::ssize(elements)}),
                           dtype_of<std::remove_const_t<T>>, device, std::move(options));
}

/// A copy of `count` row-major elements in host memory.
FUSEWISE_API Tensor from_host(const void* values, std::size_t count, const Shape& shape,
                              DType dtype, Device device = cpu(),
                              std::optional<Stream> stream = {});

/// A copy of `values`: a vector, unless `shape` says otherwise.
template <HostNumber T>
Tensor from_vector(const std::vector<T>& values, const std::optional<Shape>& shape = {},
                   Device device = cpu(), std::optional<Stream> stream = {}) {
  const Shape extents = shape.value_or(Shape{static_cast<std::int64_t>(values.size())});
  if constexpr (std::same_as<T, bool>) {
    const std::vector<std::uint8_t> bytes(values.begin(), values.end());
    return from_host(bytes.data(), bytes.size(), extents, bool_, device, stream);
  } else {
    return from_host(values.data(), values.size(), extents, dtype_of<T>, device, stream);
  }
}

/// `tensor` if it is contiguous, or else a row-major copy.
FUSEWISE_API Tensor contiguous(const Tensor& tensor, std::optional<Stream> stream = {});

/// The values as NumPy prints them, with the middle of a large tensor left out.
FUSEWISE_API std::string to_string(const Tensor& tensor);
FUSEWISE_API std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

}  // namespace fusewise
