#pragma once

// What the file formats share. Each `operation` is for errors.

#include <sys/stat.h>

#include <filesystem>
#include <fusewise/tensor.hpp>
#include <memory>
#include <span>
#include <string_view>
#include <system_error>

namespace fusewise::io {

/// The start of a piece of a file, fit to quote in a message.
std::string printable(std::string_view text, std::size_t limit);

/// Closes a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  ~Descriptor();
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  operator int() const { return number_; }

 private:
  int number_;
};

/// A regular file that is open for reading, so that no rename can change it.
class InputFile {
 public:
  /// A contiguous tensor, and where its bytes start in the file.
  struct Placement {
    Tensor tensor;
    std::int64_t offset;
  };

  InputFile(std::string_view operation, std::filesystem::path path);

  std::int64_t size() const { return status_.st_size; }
  /// Fewer bytes if the file ends sooner.
  std::string read(std::int64_t offset, std::int64_t count) const;
  /// Fills tensors of one device, on several threads, and waits. Throws if the file has changed
  /// since it was opened.
  void read(std::span<const Placement> placements, std::optional<Stream> stream) const;
  /// The bytes, read as they are touched. Writing to them changes only this process's copy.
  std::shared_ptr<char> map() const;

 private:
  void read_exactly(void* to, std::int64_t offset, std::int64_t count) const;
  [[noreturn]] void fail_to_read(std::error_code error) const;
  [[noreturn]] void fail_as_changed() const;

  std::string_view operation_;
  std::filesystem::path path_;
  Descriptor file_;
  struct stat status_{};
};

/// Writes beside `path`, and `commit` renames to it. So `path` holds either all that was written or
/// what it held before, even after a power cut.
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
  /// Throws unless the old file, if there is one, may be replaced.
  std::optional<struct stat> inspect_old_file() const;
  void check(bool succeeded) const;
  [[noreturn]] void fail_to_write(std::string_view cause, std::error_code error) const;

  std::string_view operation_;
  std::filesystem::path path_;
  std::optional<struct stat> old_;
  std::filesystem::path target_;
  /// Empty once it is renamed.
  std::filesystem::path temporary_;
  Descriptor file_;
};

}  // namespace fusewise::io
