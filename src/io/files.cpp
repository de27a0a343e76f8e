#include "io/files.hpp"

#include <cerrno>
#include <fstream>
#include <random>
#include <system_error>

#include "core/fail.hpp"

namespace fusewise::io {

namespace fs = std::filesystem;

void replace_file(std::string_view operation, const fs::path& path,
                  std::initializer_list<std::string_view> pieces) {
  std::error_code ignored;
  const fs::file_status old = fs::status(path, ignored);
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    fail<FileError>("{}: cannot write {}: it is not a regular file.", operation, path.string());
  }
  // A rename would replace a symbolic link, not the file that it names.
  const fs::path target = fs::exists(old) ? fs::canonical(path, ignored) : path;
  const fs::path temporary =
      target.parent_path() / fmt::format(".fusewise-{:08x}.tmp", std::random_device()());

  std::ofstream file(temporary, std::ios::binary);
  if (fs::exists(old)) fs::permissions(temporary, old.permissions(), ignored);
  for (const std::string_view piece : pieces) file << piece;
  if (file) file.close();
  std::error_code error(file ? 0 : errno, std::generic_category());
  if (file) fs::rename(temporary, target, error);
  if (!file || error) {
    fs::remove(temporary, ignored);
    fail<FileError>("{}: cannot write {}: {}.", operation, path.string(), error.message());
  }
}

}  // namespace fusewise::io
