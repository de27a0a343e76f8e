// The part of a plan's key that says how its tensors lie in memory.

#include <tuple>

#include "core/fail.hpp"
#include "exec/capture.hpp"

namespace fusewise::exec {

void Capture::add_layouts(std::pmr::memory_resource* memory) {
  // The outputs, and then the inputs.
  std::pmr::vector<const TensorData*> tensors(memory);
  tensors.reserve(call.out.size() + call.arguments.size() + leaves.tensors.size());
  for (const Tensor& output : call.out) {
    if (tensors.emplace_back(&output.internals())->is_read_only)
      fail<ValueError>("{}: the output is read-only.", call.operation);
  }
  Values{call.arguments, leaves}.for_each_tensor(
      [&](const TensorData* data) { tensors.push_back(data); });

  // A plan is right at any address of its alignment, but tunes its stores to sectors and lines.
  for (const Tensor& output : call.out) {
    const BitAddress address = output.internals().address();
    key.add(address % (8 * 32) == 0, address % (8 * 64) == 0);
  }
  const BitAddress alignment_mask = 8 * backend.alignment() - 1;
  for (const TensorData* data : tensors) {
    key.add(data != nullptr);
    if (data == nullptr) continue;
    key.add(data->device() == device, data->dtype,
            static_cast<std::uint16_t>(data->address() & alignment_mask));
    key.add_dims(data->layout.shape);
    key.add_dims(data->layout.strides);
  }

  // A plan that is traced must also suit arguments and outputs that lie apart.
  const std::span all(tensors);
  if (call.trace == 0) find_neighbours(all.first(call.out.size()), kernel::output_buffer(0));
  find_neighbours(all.subspan(call.out.size() + call.arguments.size()),
                  kernel::output_buffer(graph_.roots().size()) + call.arguments.size());
  std::ranges::sort(neighbours_, {}, &kernel::FixedDistance::buffer);
  key.add(neighbours_.size());
  for (const kernel::FixedDistance& neighbour : neighbours_) key.add(neighbour);

  if (!call.out.empty()) add_overlaps(tensors, memory);
}

/// Given the layouts, the distance between two tensors says exactly how they overlap.
void Capture::add_overlaps(std::span<const TensorData* const> tensors,
                           std::pmr::memory_resource* memory) {
  std::pmr::vector<Hull> hulls(memory);
  hulls.reserve(tensors.size());
  for (const TensorData* data : tensors) {
    // Stripes only speed up a search among many.
    hulls.push_back(data == nullptr       ? Hull()
                    : tensors.size() > 16 ? data->footprint().hull()
                                          : Hull{data->footprint().range()});
  }
  std::pmr::vector<std::tuple<std::size_t, std::size_t, std::int64_t>> overlaps(memory);
  const auto add_overlap = [&](std::size_t output, std::size_t other) {
    if (other <= output) return;
    const Footprint a = tensors[output]->footprint(), b = tensors[other]->footprint();
    if (a.first_element == b.first_element || overlap(a, b) != Overlap::no) {
      overlaps.emplace_back(output, other, b.first_element - a.first_element);
    }
  };
  for_each_intersection(std::span(hulls).first(call.out.size()), hulls, std::cref(add_overlap));
  std::ranges::sort(overlaps);
  for (const auto& [output, other, distance] : overlaps) key.add(output, other, distance);
}

/// Neighbours interleave. They start within a few elements of each other, or are large and have the
/// same strides, as the slices in a stencil do.
void Capture::find_neighbours(std::span<const TensorData* const> tensors,
                              std::size_t first_buffer) {
  if (tensors.size() < 2) return;
  std::pmr::vector<std::pair<BitAddress, std::size_t>> starts(neighbours_.get_allocator());
  starts.reserve(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (element_count(tensors[i]->layout.shape) > 0) starts.emplace_back(tensors[i]->address(), i);
  }
  std::ranges::sort(starts);
  constexpr BitAddress max_distance = 8 * 64;
  constexpr std::int64_t min_large_size = 1 << 16;
  for (std::size_t head = 0, next = 1; next < starts.size(); ++next) {
    const Footprint own = tensors[starts[next].second]->footprint();
    const Footprint before = tensors[starts[next - 1].second]->footprint();
    const bool are_near =
        starts[next].first - starts[next - 1].first <= max_distance ||
        (element_count(own.shape) >= min_large_size && own.strides == before.strides);
    if (!are_near || !own.range().intersects(before.range())) {
      head = next;
      continue;
    }
    neighbours_.push_back({first_buffer + starts[next].second, first_buffer + starts[head].second,
                           starts[next].first - starts[head].first});
  }
}

}  // namespace fusewise::exec
