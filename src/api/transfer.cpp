// Moving elements between devices, and to and from the host's own types.

#include <fusewise/views.hpp>

#include "api/eval.hpp"
#include "api/lineage.hpp"
#include "core/fail.hpp"
#include "core/scalar_bits.hpp"
#include "core/tensor_data.hpp"

namespace fusewise {
namespace {

/// Copies a dense tensor's bytes to or from the host, and waits.
void copy_now(const Tensor& tensor, void* to, const void* from, std::optional<Stream> chosen) {
  const auto bytes = static_cast<std::size_t>(byte_count(tensor.shape(), tensor.dtype()));
  if (bytes == 0) return;
  Storage* storage = tensor.internals().storage.get();
  Runtime& runtime = storage->runtime();
  const Stream stream = resolve(chosen, runtime.device());
  runtime.check_may_wait(stream);
  runtime.submit(stream, {&storage, 1}, [] {});
  runtime.copy(to, from, bytes, stream);
  runtime.synchronize(stream);
}

Tensor select_element(std::string_view operation, Tensor tensor, const Dims& index) {
  if (index.empty() && tensor.size() == 1) return reshape(tensor, {});
  if (index.size() != tensor.ndim()) {
    fail<IndexError>("{}: one element of shape {} needs {} indices, not {}.", operation,
                     to_string(tensor.shape()), tensor.ndim(), to_string(index));
  }
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    if (index[axis] < -tensor.shape()[axis] || index[axis] >= tensor.shape()[axis]) {
      fail<IndexError>("{}: index {} is out of range for shape {}.", operation, to_string(index),
                       to_string(tensor.shape()));
    }
  }
  for (const std::int64_t position : index) tensor = select(tensor, 0, position);
  return tensor;
}

/// Contiguous, and starting on a whole byte.
Tensor packed(const Tensor& tensor, std::optional<Stream> stream) {
  return tensor.starts_mid_byte() ? eval(tensor, {.stream = stream}) : contiguous(tensor, stream);
}

}  // namespace

Tensor contiguous(const Tensor& tensor, std::optional<Stream> stream) {
  return tensor.is_contiguous() ? tensor : copy_of(tensor, stream);
}

Tensor from_host(const void* values, std::size_t count, const Shape& shape, DType dtype,
                 Device device, std::optional<Stream> stream) {
  check_shape("from_host", shape);
  if (std::cmp_not_equal(count, element_count(shape))) {
    fail<ValueError>("shape {} has {} elements, but {} values were given.", to_string(shape),
                     element_count(shape), count);
  }
  if (values == nullptr && count != 0) fail<ValueError>("from_host: the pointer is null.");
  Tensor tensor = empty(shape, dtype, device, stream);
  copy_now(tensor, tensor.mutable_data(), values, stream);
  return tensor;
}

Tensor Tensor::to(Device target, std::optional<Stream> stream) const {
  if (target == device()) return *this;
  if (device() == cpu()) {
    const Tensor source = packed(*this, stream);
    Tensor result = from_host(source.data(), static_cast<std::size_t>(size()), shape(), dtype(),
                              target, stream);
    note_assignment(result, source);
    return result;
  }
  // A stream belongs to one GPU: between two, it is the source's.
  if (target != cpu()) return to(cpu(), stream).to(target);
  const Tensor source = packed(*this, stream);
  Tensor result = empty(shape(), dtype());
  copy_now(source, result.mutable_data(), source.data(), stream);
  note_assignment(result, source);
  return result;
}

void Tensor::copy_to_host(void* values, DType host_dtype, std::optional<Stream> stream) const {
  if (kind_of(host_dtype) < kind_of(dtype())) {
    fail<TypeError>("to_vector: a {} tensor does not fit a vector of {}. Convert it with astype.",
                    to_string(dtype()), to_string(host_dtype));
  }
  if (host_dtype == dtype() && is_contiguous()) {
    copy_now(*this, values, data(), stream);
  } else {
    eval(to(cpu(), stream), {.out = wrap(values, shape(), host_dtype)});
  }
}

Scalar Tensor::item(const Dims& index, std::optional<Stream> stream) const {
  const DType wide = widest_dtype(dtype());
  std::complex<double> room;
  select_element("item", *this, index).copy_to_host(&room, wide, stream);
  return read_scalar(&room, wide);
}

void Tensor::set_item(const Dims& index, Scalar value, std::optional<Stream> stream) const {
  update_in_place(select_element("set_item", *this, index), value, stream);
}

}  // namespace fusewise
