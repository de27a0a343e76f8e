#include <algorithm>
#include <fusewise/npy.hpp>
#include <fusewise/views.hpp>

#include "core/dtype_traits.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "io/files.hpp"
#include "io/npy_header.hpp"

namespace fusewise {
namespace {

/// In floating point, which no header can overflow, and which is exact for any file's size.
double promised_bytes(const io::NpyHeader& header) {
  double bytes = traits(header.dtype).bits / 8.0;
  for (const std::int64_t extent : header.shape) bytes *= static_cast<double>(extent);
  return bytes;
}

void swap_byte_order(std::span<char> data, DType dtype) {
  const int width = traits(real_dtype(dtype)).bits / 8;
  for (auto part = data.begin(); part != data.end(); part += width)
    std::reverse(part, part + width);
}

Tensor reverse_axes(const Tensor& tensor) {
  Axes axes;
  for (auto axis = std::ssize(tensor.shape()); axis-- > 0;) axes.push_back(axis);
  return permute_dims(tensor, axes);
}

}  // namespace

Tensor load_npy(const std::filesystem::path& path) {
  const std::string name = path.string();
  const io::InputFile file("load_npy", path);
  const io::NpyHeader header = io::read_npy_header(file, name);
  const std::int64_t available = file.size() - header.data_offset;
  const double promised = promised_bytes(header);
  if (promised > static_cast<double>(available)) {
    fail<ValueError>(
        "load_npy: {} is truncated: its header promises {} bytes for {} of shape {}, and {} "
        "follow.",
        name, promised, to_string(header.dtype), to_string(header.shape), available);
  }
  check_shape(fmt::format("load_npy: {}", name), header.shape);

  Shape stored_shape = header.shape;
  if (header.is_fortran_order) std::ranges::reverse(stored_shape);
  const Tensor tensor = empty(stored_shape, header.dtype);
  file.read(std::array{io::InputFile::Placement{tensor, header.data_offset}}, {});
  if (header.has_foreign_byte_order) {
    swap_byte_order({static_cast<char*>(tensor.mutable_data()), static_cast<std::size_t>(promised)},
                    header.dtype);
  }
  return header.is_fortran_order ? reverse_axes(tensor) : tensor;
}

void save_npy(const std::filesystem::path& path, const Tensor& tensor,
              std::optional<Stream> stream) {
  const std::string header = io::format_npy_header(tensor.dtype(), tensor.shape());
  io::FileReplacement file("save_npy", path);
  file.write(header);
  file.write(tensor, stream);
  file.commit();
}

}  // namespace fusewise
