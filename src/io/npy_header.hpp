#pragma once

// The header of a .npy file, as numpy.lib.format specifies it.

#include <fusewise/dtype.hpp>
#include <fusewise/shape.hpp>
#include <string>

#include "io/files.hpp"

namespace fusewise::io {

struct NpyHeader {
  DType dtype = float32;
  Shape shape;
  bool is_fortran_order = false;
  bool has_foreign_byte_order = false;
  /// Where the elements start in the file.
  std::int64_t data_offset = 0;
};

/// `name` is for errors.
NpyHeader read_npy_header(const InputFile& file, const std::string& name);

/// All that comes before row-major data in this machine's byte order.
std::string format_npy_header(DType dtype, const Shape& shape);

}  // namespace fusewise::io
