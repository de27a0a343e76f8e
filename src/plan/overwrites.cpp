#include "plan/overwrites.hpp"

namespace fusewise::kernel {
namespace {

struct Access {
  const KernelDraft* kernel;
  const Operand* operand;

  Footprint footprint() const {
    for (const Window& window : kernel->windows) {
      if (&window.memory == operand) return window.footprint();
    }
    return kernel->loop.footprint_of(*operand);
  }
};

Access access_of(const ExposedRead& read) {
  const auto [vertex, kernel, position, is_window] = read;
  return {kernel, is_window ? &kernel->windows[position].memory : &kernel->loop.operands[position]};
}

}  // namespace

std::vector<Handle> find_overwritten(const Draft& draft,
                                     const std::pmr::vector<ExposedRead>& reads) {
  std::pmr::memory_resource* arena = reads.get_allocator().resource();
  std::pmr::vector<Access> writes(arena);
  std::pmr::vector<Hull> written(arena), read(arena);
  for (const KernelDraft& kernel : draft.kernels) {
    kernel.for_each_access([&](const Operand& operand, const Footprint& footprint) {
      if (!operand.is_written() || !draft.buffers[operand.buffer].address) return;
      writes.push_back({&kernel, &operand});
      written.push_back(footprint.hull());
    });
  }
  if (writes.empty()) return {};
  read.reserve(reads.size());
  for (const ExposedRead& load : reads) read.push_back(access_of(load).footprint().hull());

  std::vector<Handle> overwritten;
  const auto check = [&](std::size_t i, std::size_t j) {
    const Access store = writes[i], load = access_of(reads[j]);
    // Scatters run last, so only they can read what one has written.
    if (store.operand->role == Role::scatter && !load.kernel->loop.scatters) return;
    const bool is_in_place = load.kernel == store.kernel &&
                             load.operand->address == store.operand->address &&
                             moves_in_step(load.kernel->loop, *load.operand, *store.operand);
    if (!is_in_place && overlap(load.footprint(), store.footprint()) != Overlap::no) {
      overwritten.push_back(reads[j].vertex);
    }
  };
  for_each_intersection(written, read, std::cref(check));
  return overwritten;
}

}  // namespace fusewise::kernel
