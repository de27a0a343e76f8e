#pragma once

#include <fusewise/export.hpp>
#include <stdexcept>
#include <string>
#include <system_error>

namespace fusewise {

/// The base of every fusewise exception. Errors are thrown before any output is written, but for
/// those that a GPU kernel finds.
class FUSEWISE_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A shape, value or memory layout that the call cannot take.
class FUSEWISE_API ValueError : public Error {
 public:
  using Error::Error;
};

/// A dtype that the call cannot take.
class FUSEWISE_API TypeError : public Error {
 public:
  using Error::Error;
};

/// An index or axis out of range.
class FUSEWISE_API IndexError : public Error {
 public:
  using Error::Error;
};

/// Host or device memory ran out.
class FUSEWISE_API MemoryError : public Error {
 public:
  using Error::Error;
};

/// A file could not be opened, read or written.
class FUSEWISE_API FileError : public Error {
 public:
  FileError(const std::string& message, std::error_code code) : Error(message), code_(code) {}

  /// The system's reason, such as `std::errc::no_such_file_or_directory`.
  std::error_code code() const { return code_; }

 private:
  std::error_code code_;
};

}  // namespace fusewise
