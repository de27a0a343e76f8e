#pragma once

// What the file formats share. Each `operation` is for errors.

#include <filesystem>
#include <fstream>
#include <fusewise/tensor.hpp>
#include <memory>
#include <span>
#include <string_view>
#include <system_error>

namespace fusewise::io {

[[noreturn]] void fail_to_read(std::string_view operation, const std::filesystem::path& path,
                               const std::error_code& error);

/// The start of a piece of a file, fit to quote in a message.
std::string printable(std::string_view text, std::size_t limit);

/// A file's bytes, read as they are touched. Writing to them changes only this process's copy.
struct MappedFile {
  MappedFile(std::string_view operation, const std::filesystem::path& path);

  std::span<char> bytes;
  /// Unmaps them.
  std::shared_ptr<const void> owner;
};

/// Writes beside `path`, and `commit` renames to it. So `path` holds either all that was written or
/// what it held before.
class FileReplacement {
 public:
  FileReplacement(std::string_view operation, const std::filesystem::path& path);
  ~FileReplacement();
  FileReplacement(const FileReplacement&) = delete;
  FileReplacement& operator=(const FileReplacement&) = delete;

  void write(std::string_view bytes);
  /// The elements in row-major order, from any device.
  void write(const Tensor& tensor, std::optional<Stream> stream);
  void commit();

 private:
  void check_stream() const;
  [[noreturn]] void fail_to_write(std::string_view cause, std::error_code error) const;

  std::string_view operation_;
  std::filesystem::path path_;
  std::filesystem::path target_;
  /// Empty once it is renamed.
  std::filesystem::path temporary_;
  std::ofstream file_;
};

}  // namespace fusewise::io
