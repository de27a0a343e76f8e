#pragma once

// Conversions to and from DLPack, without a copy. They are templates over the structs of whichever
// dlpack.h the program includes, so any version of it will do.
//
// DLPack's structs carry no stream. After an import, `Tensor::use_on` with the producer's stream
// orders fusewise behind the producer; before an export, it orders the consumer behind fusewise.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <fusewise/error.hpp>
#include <fusewise/tensor.hpp>
#include <string>
#include <utility>

namespace fusewise {
namespace detail::dlpack {

inline constexpr std::uint32_t major_version = 1;
/// The first with 8-bit floats.
inline constexpr std::uint32_t minor_version = 1;

inline constexpr std::uint64_t read_only_flag = 1;
inline constexpr std::uint64_t padded_flag = 4;

inline constexpr int cpu_code = 1;
inline constexpr int cuda_code = 2;
inline constexpr int pinned_code = 3;
inline constexpr int managed_code = 13;

struct Encoding {
  DType dtype;
  std::uint8_t code;
  std::uint8_t bits;
};

inline constexpr auto encodings = std::to_array<Encoding>({
    {float32, 2, 32}, {bfloat16, 4, 16},      {float16, 2, 16},     {float64, 2, 64},
    {int8, 0, 8},     {int16, 0, 16},         {int32, 0, 32},       {int64, 0, 64},
    {uint8, 1, 8},    {uint16, 1, 16},        {uint32, 1, 32},      {uint64, 1, 64},
    {bool_, 6, 8},    {complex64, 5, 64},     {complex128, 5, 128}, {int4, 0, 4},
    {uint4, 1, 4},    {float8_e4m3fn, 10, 8}, {float8_e5m2, 12, 8}, {float8_e8m0fnu, 14, 8},
});

inline DType decode_dtype(int code, int bits, int lanes) {
  for (const Encoding& encoding : encodings) {
    if (encoding.code == code && encoding.bits == bits && lanes == 1) return encoding.dtype;
  }
  throw TypeError("from_dlpack: fusewise has no dtype with type code " + std::to_string(code) +
                  ", " + std::to_string(bits) + " bits and " + std::to_string(lanes) +
                  " lanes. Convert the array to another dtype first.");
}

inline Device decode_device(int code, int index) {
  if (code == cpu_code || code == pinned_code) return cpu();
  if (code == cuda_code || code == managed_code) return cuda(index);
  throw ValueError("from_dlpack: device type " + std::to_string(code) +
                   " is neither the CPU nor CUDA. Move the array to one of those first.");
}

inline int device_code(Device device) {
  return device.type == DeviceType::cpu ? cpu_code : cuda_code;
}

template <class Managed>
concept Versioned = requires(Managed managed) { managed.version; };

/// Checks that a managed tensor can be read, and tells whether it may only be read.
template <class Managed>
bool check_read_only(const Managed& managed) {
  if constexpr (Versioned<Managed>) {
    if (managed.version.major != major_version) {
      throw ValueError("from_dlpack: the tensor is of DLPack " +
                       std::to_string(managed.version.major) + ", and fusewise reads DLPack 1.");
    }
    if ((managed.flags & padded_flag) != 0 && managed.dl_tensor.dtype.bits < 8) {
      throw TypeError("from_dlpack: 4-bit elements must be packed two to a byte, not padded.");
    }
    return (managed.flags & read_only_flag) != 0;
  } else {
    return false;
  }
}

}  // namespace detail::dlpack

/// A tensor over the memory that a `DLTensor` describes. `options` may give it an owner.
template <class DLTensor>
Tensor wrap_dlpack(const DLTensor& described, WrapOptions options = {}) {
  const DType dtype = detail::dlpack::decode_dtype(described.dtype.code, described.dtype.bits,
                                                   described.dtype.lanes);
  const Device device =
      detail::dlpack::decode_device(described.device.device_type, described.device.device_id);
  if (described.ndim < 0) {
    throw ValueError("from_dlpack: the rank is " + std::to_string(described.ndim) + ".");
  }
  const auto rank = static_cast<std::size_t>(described.ndim);
  const Shape shape(std::span<const std::int64_t>(described.shape, rank));
  if (described.strides != nullptr) {
    options.strides.emplace(std::span<const std::int64_t>(described.strides, rank));
  }
  void* const data = static_cast<std::byte*>(described.data) + described.byte_offset;
  return wrap(data, shape, dtype, device, std::move(options));
}

/// Takes over a `DLManagedTensorVersioned` or a `DLManagedTensor`, and calls its deleter once no
/// tensor, expression or queued kernel uses the memory. If this throws, the caller still owns it.
template <class Managed>
Tensor from_dlpack(Managed* managed) {
  const bool read_only = detail::dlpack::check_read_only(*managed);
  const auto release = [managed] {
    if (managed->deleter != nullptr) managed->deleter(managed);
  };
  return wrap_dlpack(managed->dl_tensor, {.deleter = release, .read_only = read_only});
}

/// A new `DLManagedTensorVersioned` or `DLManagedTensor`, which keeps the memory alive until its
/// deleter is called.
template <class Managed>
Managed* to_dlpack(const Tensor& tensor) {
  if (!detail::dlpack::Versioned<Managed> && tensor.is_read_only()) {
    throw ValueError(
        "to_dlpack: DLPack before 1.0 cannot mark a tensor as read-only. Export a copy, or use "
        "the versioned struct.");
  }
  if (tensor.starts_mid_byte()) {
    throw ValueError("to_dlpack: a 4-bit tensor must start at a whole byte. Export a copy.");
  }
  struct Export {
    Tensor tensor;
    Shape shape = tensor.shape();
    Strides strides = tensor.strides();
    Managed managed = {};
  };
  auto* const context = new Export{tensor};
  Managed& managed = context->managed;
  managed.manager_ctx = context;
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  if constexpr (detail::dlpack::Versioned<Managed>) {
    managed.version = {detail::dlpack::major_version, detail::dlpack::minor_version};
    managed.flags = tensor.is_read_only() ? detail::dlpack::read_only_flag : 0;
  }

  auto& described = managed.dl_tensor;
  using DeviceCode = decltype(described.device.device_type);
  const auto encoding = *std::ranges::find(detail::dlpack::encodings, tensor.dtype(),
                                           &detail::dlpack::Encoding::dtype);
  described.data = tensor.size() == 0 ? nullptr : const_cast<void*>(tensor.data());
  described.device = {static_cast<DeviceCode>(detail::dlpack::device_code(tensor.device())),
                      tensor.device().index};
  described.ndim = static_cast<std::int32_t>(tensor.ndim());
  described.dtype = {encoding.code, encoding.bits, 1};
  described.shape = context->shape.begin();
  described.strides = context->strides.begin();
  return &managed;
}

}  // namespace fusewise
