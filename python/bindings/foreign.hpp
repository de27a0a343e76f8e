#pragma once

// Other libraries' arrays and streams.

#include "casters.hpp"
#include "protocol.hpp"

namespace fusewise::python {

/// Whether `object` is a tensor of ours or another library's array.
bool is_array(nb::handle object) noexcept;

/// The current streams of the libraries whose GPU arrays we have imported.
std::vector<Stream> libraries_streams(Device device);

/// The stream of a call that names none: the thread's current one, unless that is the default and
/// one of `theirs` is another.
Stream default_stream(Device device, std::span<const Stream> theirs);

struct Import {
  Tensor tensor;
  /// Whether the producer made a copy, so that a write would not reach its array.
  bool is_copy = false;
};

/// How to deal with one library's arrays. What differs by library is in fusewise/_libraries.py.
class Library {
 public:
  /// The library of a foreign array, or null for any other object.
  static const Library* of(nb::handle object);

  /// A tensor that keeps the array's memory alive, ordered after the library's work on it.
  Import import(nb::handle array, bool may_copy) const;
  /// The same, for an operand or an output.
  Tensor share(nb::handle array) const;

  /// A cheaper tensor, for use only while `array` lives and only on the library's current stream.
  /// As with the library's own kernels, that stream's order protects the memory. The caller must
  /// ask torch whether it is tracing or wants a gradient, and call `note_writes` if it writes.
  std::optional<Tensor> borrow(nb::handle array) const;
  /// The same for an array that needs no checks, as when the library has just allocated it.
  Tensor borrow_new(nb::handle array) const;
  void note_writes(const nb::list& arrays) const;

  /// Absent if the library has no such notion.
  std::optional<Stream> current_stream(Device device) const;

  bool is_numpy() const { return is_numpy_; }
  bool is_torch() const { return is_torch_; }
  /// Whether its arrays only stand for others while torch traces, and so have no memory.
  bool is_fake() const { return is_fake_; }
  bool is_immutable() const { return is_immutable_; }
  /// The `Adapter` of _libraries.py.
  nb::handle adapter() const { return adapter_; }

 private:
  Library(nb::handle type, nb::object adapter);

  Import import_numpy(nb::handle array) const;
  Import import_through_table(nb::handle array) const;
  Import import_through_capsule(nb::handle array, bool may_copy) const;
  Tensor describe(nb::handle array) const;

  nb::object adapter_;
  /// Absent in a library that has only `__dlpack__`.
  const DLPackExchangeAPI* table_ = nullptr;
  nb::object stream_getter_;
  bool is_immutable_;
  bool is_torch_;
  bool is_numpy_;
  bool is_fake_;
};

/// Takes over the tensor in a capsule that `__dlpack__` returned.
Import consume_capsule(nb::handle capsule, bool read_only = false);

}  // namespace fusewise::python
