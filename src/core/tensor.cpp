// Making tensors, and what they know without running a kernel.

#include <cstdlib>

#include "core/fail.hpp"
#include "core/tensor_data.hpp"

namespace fusewise {
namespace {

void check_strides(const Shape& shape, const Strides& strides, DType dtype) {
  if (strides.size() != shape.size()) {
    fail<ValueError>("wrap: the shape {} needs {} strides, not {}.", to_string(shape), shape.size(),
                     to_string(strides));
  }
  double bits = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    bits += std::abs(static_cast<double>(strides[axis])) * static_cast<double>(shape[axis]) *
            traits(dtype).bits;
  }
  if (bits > static_cast<double>(max_size)) {
    fail<ValueError>("wrap: shape {} with strides {} spans more than any memory.", to_string(shape),
                     to_string(strides));
  }
}

void check_pointer(const void* data, DType dtype, Device device) {
  if (data == nullptr) fail<ValueError>("wrap: the pointer is null, but the tensor has elements.");
  const auto alignment = static_cast<std::uintptr_t>(ceil_divide(bit_width(real_dtype(dtype)), 8));
  // Mapped checkpoints put tensors at any address, which only the CPU can load from.
  if (device != cpu() && reinterpret_cast<std::uintptr_t>(data) % alignment != 0) {
    fail<ValueError>("wrap: {} on a GPU needs an address aligned to {} bytes, and {} is not.",
                     to_string(dtype), alignment, data);
  }
}

Tensor wrap_memory(void* data, const Shape& shape, DType dtype, Device device,
                   WrapOptions options) {
  check_shape("wrap", shape);
  const Strides strides = options.strides ? *options.strides : row_major_strides(shape);
  check_strides(shape, strides, dtype);
  if (element_count(shape) != 0) check_pointer(data, dtype, device);

  Runtime& runtime = runtime_of(device);
  Memory memory{.base = static_cast<std::byte*>(data), .owner = std::move(options.owner)};
  if (options.deleter) {
    // Points at the runtime because a null owner means that there is nothing to release.
    memory.owner = {&runtime, [deleter = std::move(options.deleter),
                               owner = memory.owner](const void* /*unused*/) { deleter(); }};
  }
  return Tensor(
      std::make_shared<TensorData>(TensorData{std::make_shared<Storage>(runtime, std::move(memory)),
                                              dtype, options.read_only, Layout{shape, strides}}));
}

}  // namespace

DType Tensor::dtype() const { return data_->dtype; }
Device Tensor::device() const { return data_->device(); }
const Shape& Tensor::shape() const { return data_->layout.shape; }
const Strides& Tensor::strides() const { return data_->layout.strides; }
std::int64_t Tensor::size() const { return element_count(shape()); }
bool Tensor::is_contiguous() const { return is_row_major(data_->layout); }
bool Tensor::is_read_only() const { return data_->is_read_only; }
bool Tensor::starts_mid_byte() const { return data_->address() % 8 != 0; }

const void* Tensor::data() const {
  data_->storage->note_access();
  return data_->storage->memory().base + (data_->layout.offset * bit_width(dtype()) >> 3);
}

void* Tensor::mutable_data() const {
  if (is_read_only()) fail<ValueError>("mutable_data: the tensor is read-only. Use data().");
  return const_cast<void*>(data());
}

void* Tensor::checked_data(DType wanted, bool is_written) const {
  if (wanted != dtype()) {
    fail<TypeError>("data: the tensor holds {}, not {}. Convert it with astype.",
                    to_string(dtype()), to_string(wanted));
  }
  if (is_written && is_read_only())
    fail<ValueError>("data: the tensor is read-only. Ask for const elements: data<const T>().");
  return const_cast<void*>(data());
}

void Tensor::use_on(Stream stream) const {
  data_->storage->runtime().submit(stream, std::array{data_->storage.get()}, [] {});
}

void detail::mark_imported(const Tensor& tensor, std::shared_ptr<Lender> lender) {
  Memory& memory = tensor.internals().storage->memory();
  memory.is_imported = true;
  memory.lender = std::move(lender);
}

void detail::follow_lender(const Tensor& tensor) { tensor.internals().storage->follow_lender(); }

void detail::expose(const Tensor& tensor) { tensor.internals().storage->expose(); }

void detail::mark_blank(const Tensor& tensor) { tensor.internals().storage->is_blank = true; }

bool detail::is_blank(const Tensor& tensor) {
  const std::shared_ptr<Storage>& storage = tensor.internals().storage;
  return storage->is_blank && storage->is_tracked() && tensor.use_count() == 1 &&
         storage.use_count() == 1;
}

bool detail::have_one_storage(const Tensor& a, const Tensor& b) {
  return a.internals().storage == b.internals().storage;
}

std::shared_ptr<void> detail::lend(const Tensor& tensor, std::optional<Stream> stream) {
  const std::shared_ptr<Storage>& storage = tensor.internals().storage;
  if (stream) storage->runtime().add_consumer(*storage, *stream);
  return {storage.get(), [storage, stream](void* /*unused*/) {
            storage->runtime().remove_consumer(storage, stream);
          }};
}

Tensor with_layout(const Tensor& tensor, const Layout& layout) {
  const TensorData& data = tensor.internals();
  return Tensor(std::make_shared<TensorData>(
      TensorData{data.storage, data.dtype, data.is_read_only, layout}));
}

Tensor allocate_dense(const Shape& shape, const Strides& strides, DType dtype, Device device,
                      Stream stream) {
  const auto bytes = static_cast<std::size_t>(byte_count(shape, dtype));
  return Tensor(std::make_shared<TensorData>(
      TensorData{runtime_of(device).allocate(bytes, stream), dtype, false, {shape, strides}}));
}

Tensor empty(const Shape& shape, DType dtype, Device device, std::optional<Stream> stream) {
  check_shape("empty", shape);
  return allocate_dense(shape, row_major_strides(shape), dtype, device, resolve(stream, device));
}

Tensor wrap(void* data, const Shape& shape, DType dtype, Device device, WrapOptions options) {
  return wrap_memory(data, shape, dtype, device, std::move(options));
}

Tensor wrap(const void* data, const Shape& shape, DType dtype, Device device, WrapOptions options) {
  options.read_only = true;
  return wrap_memory(const_cast<void*>(data), shape, dtype, device, std::move(options));
}

Tensor detail::wrap_span(const void* data, std::size_t count, const Shape& shape, DType dtype,
                         Device device, WrapOptions options) {
  check_shape("wrap", shape);
  const Strides strides = options.strides ? *options.strides : row_major_strides(shape);
  check_strides(shape, strides, dtype);
  const BitRange range = Footprint{0, traits(dtype).bits, shape, strides}.range();
  const auto held = static_cast<std::int64_t>(count);
  const bool fits = options.strides ? element_count(shape) == 0 ||
                                          (range.begin >= 0 && range.end <= held * bit_width(dtype))
                                    : element_count(shape) == held;
  if (!fits) {
    fail<ValueError>("wrap: a span of {} elements does not make shape {} with strides {}.", count,
                     to_string(shape), to_string(strides));
  }
  return wrap_memory(const_cast<void*>(data), shape, dtype, device, std::move(options));
}

}  // namespace fusewise
