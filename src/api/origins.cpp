#include "api/origins.hpp"

#include <fusewise/eval.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/reductions.hpp>

#include "core/fail.hpp"
#include "graph/build.hpp"

namespace fusewise {
namespace {

using Source = Origin::Source;

/// A source keeps its memory alive, and a loop may read a new one at every step.
constexpr std::size_t max_sources = 16;

/// The sum of a bijection of each element, salted with its position. So it always shows a change
/// to one element, and almost always any other.
Expr fingerprint_of(const Expr& x) {
  if (is_complex(x.dtype())) return fingerprint_of(real(x)) * 3 + fingerprint_of(imag(x));
  const Expr bits = kind_of(x.dtype()) == Kind::floating
                        ? bitcast(x, integer_dtype(bit_width(x.dtype()), false))
                        : x;
  constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15;
  const Expr salted =
      (astype(bits, uint64) + (astype(index_node(x.shape(), {}), uint64) << 32)) * golden_ratio;
  return sum(salted ^ (salted >> 29));
}

bool have_same_elements(const TensorData& a, const TensorData& b) {
  return a.address() == b.address() && a.dtype == b.dtype && a.layout.shape == b.layout.shape &&
         a.layout.strides == b.layout.strides;
}

/// An in-place operator leaves its readers a copy, which nothing else can reach. Throws if another
/// write has been seen.
bool is_copied(const Source& source) { return &source.input.tensor() != &source.input.original(); }

bool can_change(const Source& source) {
  const std::shared_ptr<Storage>& storage = source.input.original().internals().storage;
  return !is_copied(source) && (storage.use_count() > 1 || !storage->is_tracked());
}

}  // namespace

std::shared_ptr<const Origin> origin_of(std::span<const Tensor> tensors, std::uint8_t rounds) {
  std::vector<std::shared_ptr<const Source>> older;
  for (const Tensor& tensor : tensors) {
    if (const auto& origin = tensor.internals().storage->origin) {
      std::ranges::copy_if(origin->sources, std::back_inserter(older),
                           [](const auto& source) { return can_change(*source); });
    }
  }
  const auto find = [](const auto& sources, const Tensor& tensor) {
    return std::ranges::find_if(sources, [&](const auto& source) {
      return have_same_elements(source->input.original().internals(), tensor.internals());
    });
  };

  auto origin = std::make_shared<Origin>(Origin{{}, rounds});
  auto& sources = origin->sources;
  for (const Tensor& tensor : tensors) {
    if (sources.size() == max_sources) break;
    if (tensor.internals().storage->origin || find(sources, tensor) != sources.end()) continue;
    // Its own handle lets `can_change` count the others.
    const Tensor watched = with_layout(tensor, tensor.internals().layout);
    const auto known = find(older, tensor);
    sources.push_back(known != older.end()
                          ? *known
                          : std::make_shared<Source>(watched, eval(fingerprint_of(tensor))));
  }
  for (const auto& source : older) {
    if (sources.size() < max_sources && std::ranges::count(sources, source) == 0)
      sources.push_back(source);
  }
  return origin;
}

void check_origins(std::span<const TensorData* const> tensors, Stream stream) {
  std::vector<const Source*> checked;
  for (const TensorData* data : tensors) {
    if (!data->storage->origin) continue;
    for (const auto& source : data->storage->origin->sources) {
      const Tensor& tensor = source->input.original();
      if (is_copied(*source) || tensor.internals().storage->is_tracked() ||
          std::ranges::count(checked, source.get()) != 0) {
        continue;
      }
      checked.push_back(source.get());
      const Tensor is_same =
          eval(fingerprint_of(tensor) == source->fingerprint, {.stream = stream});
      if (is_same.item({}, stream).as<bool>()) continue;
      fail<ValueError>(
          "an expression was built, over many steps, on a {} tensor of shape {} that another "
          "library has since overwritten. For its old value, evaluate the expression before that "
          "write, or import the array with copy=True. To run a formula again on the new values, "
          "build it in a function under fuse or prepare.",
          to_string(tensor.dtype()), to_string(tensor.shape()));
    }
  }
}

}  // namespace fusewise
