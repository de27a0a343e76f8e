// Updates in place, and the copies that keep the values of older expressions.

#include <fusewise/views.hpp>

#include "api/eval.hpp"
#include "api/lineage.hpp"
#include "graph/node.hpp"

namespace fusewise {
namespace {

using Reader = Input::Reader;

BitRange range_of(const Reader* reader) { return reader->tensor.internals().footprint().range(); }

/// With an extent of 1 along each axis that is broadcast.
Tensor distinct_elements(const Tensor& tensor) {
  Layout layout = tensor.internals().layout;
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.strides[axis] == 0) layout.shape[axis] = 1;
  }
  return with_layout(tensor, layout);
}

/// One copy of `range` serves them all, each with the strides that it has.
void copy_together(std::span<Reader* const> readers, BitRange range, Stream stream) {
  const Tensor& first = readers[0]->tensor;
  const BitAddress base = bit_address(first.internals().storage->memory().base);
  const std::int64_t first_byte = range.begin / 8, bytes = ceil_divide(range.end, 8) - first_byte;
  const Tensor source(std::make_shared<TensorData>(
      TensorData{first.internals().storage, uint8, true, {{bytes}, {1}, first_byte - base / 8}}));
  for (const Reader* reader : readers) reader->tensor.use_on(stream);

  // The copy keeps the alignment of the elements.
  const std::int64_t padding = first_byte % 16;
  const Tensor room = empty({padding + bytes}, uint8, first.device(), stream);
  eval(source, {.out = slice(room, 0, {padding}), .stream = stream});
  for (Reader* reader : readers) {
    TensorData data = reader->tensor.internals();
    const BitAddress distance = data.address() - (first_byte - padding) * 8;
    const int bits = bit_width(data.dtype);
    if (distance % bits != 0) continue;  // A complex number is aligned only to its parts.
    data.layout.offset = distance / bits;
    data.storage = room.internals().storage;
    reader->copy = Tensor(std::make_shared<TensorData>(std::move(data)));
  }
}

/// Readers whose ranges run into each other get no more memory than their hull has.
void copy_cluster(std::span<Reader* const> readers, BitRange hull, Stream stream) {
  std::int64_t bits = 0;
  for (const Reader* reader : readers) {
    const Tensor& tensor = reader->tensor;
    bits = std::min(bits + distinct_elements(tensor).size() * bit_width(tensor.dtype()), max_size);
  }
  if (bits >= hull.end - hull.begin) copy_together(readers, hull, stream);
  for (Reader* reader : readers) {
    if (reader->copy) continue;
    const Tensor& tensor = reader->tensor;
    reader->copy = broadcast_to(
        eval(distinct_elements(tensor), {.stream = stream, .order = Order::keep}), tensor.shape());
  }
}

void make_copies(std::span<Reader> readers, Stream stream) {
  std::vector<Reader*> sorted;
  for (Reader& reader : readers) {
    reader.lender_state = reader.tensor.internals().storage->follow_lender();
    sorted.push_back(&reader);
  }
  std::ranges::sort(sorted, {}, [](const Reader* reader) { return range_of(reader).begin; });
  for (std::span rest(sorted); !rest.empty();) {
    BitRange hull = range_of(rest[0]);
    std::size_t count = 1;
    for (; count < rest.size() && range_of(rest[count]).begin < hull.end &&
           rest[count]->tensor.device() == rest[0]->tensor.device();
         ++count) {
      hull.end = std::max(hull.end, range_of(rest[count]).end);
    }
    copy_cluster(rest.first(count), hull, stream);
    rest = rest.subspan(count);
  }
}

/// As when Python assigns the result of `x[i] += y` back to `x[i]`.
bool is_already_there(const Tensor& target, const Expr& value) {
  const Input* input = node_of(value).as_input();
  if (input == nullptr || target.is_read_only()) return false;
  const TensorData &from = input->tensor().internals(), &to = target.internals();
  return from.address() == to.address() && from.dtype == to.dtype &&
         from.layout.shape == to.layout.shape && from.layout.strides == to.layout.strides;
}

}  // namespace

void preserve_readers(const Tensor& target, std::span<const Expr> exempt, Stream stream) {
  std::vector<const Input*> own;
  for (const auto& [input, is_private] : find_inputs(exempt)) {
    if (is_private) own.push_back(input);
  }
  std::ranges::sort(own);
  std::vector<Reader> readers = Input::find_readers(target, own);
  if (readers.empty()) return;
  make_copies(readers, stream);
  Input::redirect(target, readers);
}

void update_in_place(const Tensor& target, const Expr& value, std::optional<Stream> stream,
                     Bindings bindings) {
  if (is_already_there(target, value)) return;
  preserve_readers(target, {&value, 1}, resolve(stream, target.device()));
  evaluate({&value, 1}, {.out = target, .stream = stream}, bindings);
  note_assignment(target, value);
}

}  // namespace fusewise
