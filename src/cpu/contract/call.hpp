#pragma once

#include <cstddef>

#include "cpu/codegen/jit.hpp"
#include "cpu/codegen/print_function.hpp"

namespace fusewise::host {

/// The arguments of the functions that pack and multiply. Each reads those that it needs.
struct Call {
  /// For each operand: its address at this batch, and its steps along its lines and along K.
  const std::uint64_t* addresses = nullptr;
  const std::int64_t* line_steps = nullptr;
  const std::int64_t* k_steps = nullptr;
  const std::uint64_t* scalars = nullptr;

  /// The part of a factor to work on. A tile function's lines are its columns.
  std::int64_t first_line = 0;
  std::int64_t lines = 0;
  std::int64_t first_k = 0;
  std::int64_t k = 0;
  /// How far ahead a right factor is prefetched.
  std::int64_t lines_ahead = 0;
  std::int64_t k_ahead = 0;

  /// The packed matrices, at `first_line` and `first_k`.
  std::uintptr_t left = 0;
  std::uintptr_t right = 0;
  std::int64_t panel_bytes = 0;

  /// The accumulators start as `resumed`, and end in `results` with `totals` added. All three have
  /// rows `pitch` bytes apart, and 0 stands for zeros.
  std::uintptr_t resumed = 0;
  std::uintptr_t totals = 0;
  std::uintptr_t results = 0;
  std::int64_t pitch = 0;
  /// A float32 for each row, and for each column. Those of later chunks follow: the left ones at
  /// once, and the right ones so many bytes apart.
  std::uintptr_t left_scales = 0;
  std::uintptr_t right_scales = 0;
  std::int64_t scales_pitch = 0;

  PrefetchQueue queue;
  /// A tile function takes so many entries for every few words along K. It is even.
  static constexpr int words_per_prefetch = 4, max_prefetches = 8;
  std::int64_t prefetches = 2;
  /// A survey sets it to 1, and never clears it.
  std::int64_t has_tiny_values = 0;
};

using CallFunction = void(Call* call);

template <class T>
T* pointer_to(std::uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

inline Typed field_pointer(LlvmText& text, std::size_t offset) {
  return text.offset({"ptr", "%call"}, static_cast<std::int64_t>(offset));
}

/// As an i64.
inline Typed load_field(LlvmText& text, std::size_t offset) {
  return text.load("i64", field_pointer(text, offset));
}

inline void print_call_function(LlvmText& text, std::size_t number,
                                const std::function<void()>& print_body) {
  text.begin_block("entry");
  print_body();
  end_function(text, number, "ptr %call");
}

}  // namespace fusewise::host
