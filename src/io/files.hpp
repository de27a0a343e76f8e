#pragma once

#include <filesystem>
#include <initializer_list>
#include <string_view>

namespace fusewise::io {

/// Writes `pieces` beside `path` and then renames them to it, so that `path` holds either all of
/// them or what it held before. `operation` is for errors.
void replace_file(std::string_view operation, const std::filesystem::path& path,
                  std::initializer_list<std::string_view> pieces);

}  // namespace fusewise::io
