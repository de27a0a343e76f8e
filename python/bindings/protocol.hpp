#pragma once

// What DLPack's Python protocol adds to dlpack.h.

#include <dlpack/dlpack.h>

#include <cstdint>
#include <fusewise/dlpack.hpp>
#include <utility>

namespace fusewise::python {

/// The `max_version` that we ask of producers.
inline constexpr std::pair dlpack_version(detail::dlpack::major_version,
                                          detail::dlpack::minor_version);
static_assert(DLPACK_MAJOR_VERSION == dlpack_version.first);

template <class Managed>
inline constexpr const char* capsule_name =
    detail::dlpack::Versioned<Managed> ? "dltensor_versioned" : "dltensor";
template <class Managed>
inline constexpr const char* used_capsule_name =
    detail::dlpack::Versioned<Managed> ? "used_dltensor_versioned" : "used_dltensor";
inline constexpr const char* exchange_capsule_name = "dlpack_exchange_api";

/// In `__dlpack__(stream=)`, 0 is ambiguous, so CUDA's legacy default stream is 1.
inline constexpr std::intptr_t default_stream_code = 1;
inline constexpr std::intptr_t no_stream_code = -1;

}  // namespace fusewise::python
