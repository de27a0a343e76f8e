#pragma once

// A safetensors file is a 64-bit length, a JSON header of that length, and the tensors' bytes.

#include <fusewise/dtype.hpp>
#include <fusewise/shape.hpp>
#include <map>
#include <string>
#include <string_view>

namespace fusewise::io {

struct SafetensorsEntry {
  DType dtype = float32;
  Shape shape;
  /// Its bytes, counted from the end of the header.
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

struct SafetensorsHeader {
  std::map<std::string, SafetensorsEntry> entries;
  std::map<std::string, std::string> metadata;
};

/// Checks the form of each entry, but not its offsets. Each error begins with `source`.
SafetensorsHeader parse_safetensors_header(std::string_view json, std::string_view source);

std::string format_safetensors_header(const SafetensorsHeader& header);

/// "the tensor 'name'", fit for a message.
std::string describe_tensor(std::string_view name);

}  // namespace fusewise::io
