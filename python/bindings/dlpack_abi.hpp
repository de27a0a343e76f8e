#pragma once

// The binary layout of DLPack 1.3. Distributions still ship a dlpack.h from before versioned
// tensors and the exchange table.

#include <Python.h>

#include <cstdint>

namespace fusewise::python::abi {

struct Version {
  std::uint32_t major;
  std::uint32_t minor;
};

/// `DLTensor`
struct Description {
  void* data;
  struct {
    std::int32_t device_type;
    std::int32_t device_id;
  } device;
  std::int32_t ndim;
  struct {
    std::uint8_t code;
    std::uint8_t bits;
    std::uint16_t lanes;
  } dtype;
  std::int64_t* shape;
  std::int64_t* strides;
  std::uint64_t byte_offset;
};

/// `DLManagedTensor`
struct LegacyTensor {
  static constexpr const char* capsule_name = "dltensor";
  static constexpr const char* used_capsule_name = "used_dltensor";

  Description dl_tensor;
  void* manager_ctx;
  void (*deleter)(LegacyTensor*);
};

/// `DLManagedTensorVersioned`
struct VersionedTensor {
  static constexpr const char* capsule_name = "dltensor_versioned";
  static constexpr const char* used_capsule_name = "used_dltensor_versioned";

  Version version;
  void* manager_ctx;
  void (*deleter)(VersionedTensor*);
  std::uint64_t flags;
  Description dl_tensor;
};

/// `DLPackExchangeAPI`. No function synchronises; each returns 0, or sets a Python exception.
struct ExchangeTable {
  static constexpr const char* capsule_name = "dlpack_exchange_api";

  Version version;
  const void* older_table;
  const void* allocate;
  int (*share)(PyObject* array, VersionedTensor** result);
  const void* adopt;
  /// May be null. The description lasts only until Python code runs again.
  int (*describe)(PyObject* array, Description* result);
  int (*current_stream)(std::int32_t device_type, std::int32_t device_id, void** result);
};

/// In `__dlpack__(stream=)`, 0 is ambiguous, so CUDA's legacy default stream is 1.
inline constexpr std::intptr_t default_stream_code = 1;
inline constexpr std::intptr_t no_stream_code = -1;

}  // namespace fusewise::python::abi
