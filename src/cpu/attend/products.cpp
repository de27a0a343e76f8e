#include "cpu/attend/products.hpp"

#include <cstring>

#include "cpu/attend/functions.hpp"
#include "cpu/attend/print_streaming.hpp"
#include "cpu/contract/packing.hpp"
#include "cpu/contract/tile.hpp"

namespace fusewise::host {

namespace functions = attention_functions;
using kernel::Part;

void print_packing(LlvmText& text, std::size_t number, const MicroKernel& micro, DType dtype) {
  constexpr std::size_t line_axis = 0, k_axis = 1;
  const int bits = traits(dtype).bits;
  std::array rows{
      kernel::Operand{.bits = bits, .strides = Strides::filled(2, kernel::max_head_size)}};
  const bool has_contiguous_k = number == functions::read_queries || number == functions::read_keys;
  const bool is_left = number == functions::read_queries || number == functions::read_transposed;
  rows[0].strides[has_contiguous_k ? k_axis : line_axis] = 1;
  const Reading reading(rows, 0, line_axis, k_axis, is_left);
  const ir::Program copy{{{.primitive = ir::Primitive::load, .type = integer_dtype(bits, false)}},
                         {},
                         {{1, 0}},
                         {},
                         {}};
  (reading.is_left ? print_left_packing : print_right_packing)(text, number, micro,
                                                               {reading, rows, copy, dtype, 0});
}

void print_products(LlvmText& text, const kernel::Attention& attention,
                    const AttentionBlocking& blocking, const PartKernels& kernels) {
  print_packing(text, functions::read_queries, blocking.micro, attention.dtype);
  for (const auto& [part, number] :
       {std::pair(Part::key, functions::read_keys), {Part::value, functions::read_values}}) {
    if (blocking.has_few_rows) {
      print_streaming(text, number, attention, blocking, part, kernels.locator(part).row_bytes());
    } else {
      print_packing(text, number, blocking.micro, attention.dtype);
    }
  }
  if (!blocking.has_few_rows) print_tile_functions(text, functions::first_tile, blocking.micro);
}

void Products::pack_queries(const TileRows& tile) const {
  const Rows& queries = context_.buffers.queries;
  const std::int64_t element = traits(context_.attention.dtype).bits / 8;
  const auto pack = [&](const Plane& plane, std::int64_t row) {
    const Rows rows = context_.stage.read(Part::query, plane);
    Call call{.addresses = &rows.address,
              .line_steps = &rows.pitch,
              .k_steps = &element,
              .lines = plane.rows,
              .k = plane.columns,
              .left = queries[row],
              .queue = {}};
    context_.head.invoke(functions::read_queries, call);
  };
  tile.for_each_plane(context_.attention.head_size, AttentionBuffers::stage_rows, pack);
  // Stale bits could be subnormals, which some processors take a hundred times as long over.
  const std::int64_t spare = round_up(tile.size(), context_.blocking.strip_rows) - tile.size();
  std::memset(pointer_to<void>(queries[tile.size()]), 0, spare * queries.pitch);
}

}  // namespace fusewise::host
