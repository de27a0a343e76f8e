#include "exec/kernel_cache.hpp"

#include "core/lru_cache.hpp"

namespace fusewise::exec {
namespace {

// Never destroyed, like the devices: other threads and static tensors may outlive `main`.
LruCache<Code>& cache() {
  static auto& instance = *new LruCache<Code>(2048);
  return instance;
}

std::atomic<std::int64_t> misses = 0;

}  // namespace

std::shared_ptr<const Code> find_code(const Key& key, const Launch& launch) {
  if (std::shared_ptr<const Code> code = cache().find(key)) return code;
  // No lock is held meanwhile, so threads compile in parallel; two may compile the same kernel.
  std::shared_ptr<const Code> code = launch.build();
  ++misses;
  cache().insert(key, code);
  return code;
}

}  // namespace fusewise::exec

fusewise::CacheStats fusewise::cache_stats() {
  return {exec::misses, static_cast<std::int64_t>(exec::cache().size())};
}
