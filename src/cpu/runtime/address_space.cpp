#include "cpu/runtime/address_space.hpp"

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>

#include "core/fail.hpp"
#include "cpu/backend.hpp"

namespace fusewise::host {
namespace {

constexpr std::size_t compile_bytes = 32 << 20;
/// Of those, what LLVM maps for code. The rest it takes from malloc.
constexpr std::size_t code_bytes = 2 << 20, spare_bytes = 8 * code_bytes;

void* map(std::size_t bytes) {
  return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

bool unmap(void* pages, std::size_t bytes) {
  return pages != MAP_FAILED && munmap(pages, bytes) == 0;
}

bool can_map(std::size_t bytes) { return unmap(map(bytes), bytes); }

bool can_allocate(std::size_t bytes) {
  void* volatile block = std::malloc(bytes);  // Or the compiler would assume that it can.
  const bool succeeded = block != nullptr;
  std::free(block);
  return succeeded;
}

}  // namespace

void check_memory_to_compile() {
  // Once memory has run out, malloc may keep all that is freed, and leave no pages for code.
  static std::atomic<void*> spare = map(spare_bytes);
  if (can_map(compile_bytes)) return;
  runtime().trim();
  if (can_allocate(compile_bytes)) {
    if (can_map(code_bytes) || unmap(spare.exchange(MAP_FAILED), spare_bytes)) return;
  }
  fail<MemoryError>("out of memory on cpu: no room to compile a kernel.");
}

}  // namespace fusewise::host
