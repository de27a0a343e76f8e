#include "plan/kernel_cache.hpp"

#include <list>
#include <unordered_map>

#include "core/fork_safe_mutex.hpp"

namespace fusewise::kernel {
namespace {

class KernelCache {
 public:
  std::shared_ptr<const Code> find(std::string_view key) {
    const std::scoped_lock lock(fork_safe_mutex<KernelCache>());
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    recent_first_.splice(recent_first_.begin(), recent_first_, found->second);
    return found->second->code;
  }

  void insert(std::string_view key, std::shared_ptr<const Code> code) {
    std::list<Entry> evicted;  // Freed after the lock is.
    const std::scoped_lock lock(fork_safe_mutex<KernelCache>());
    ++misses_;
    if (index_.contains(key)) return;
    recent_first_.push_front({std::string(key), std::move(code)});
    index_.emplace(recent_first_.front().key, recent_first_.begin());
    if (index_.size() <= capacity) return;
    index_.erase(recent_first_.back().key);
    evicted.splice(evicted.end(), recent_first_, std::prev(recent_first_.end()));
  }

  CacheStats stats() {
    const std::scoped_lock lock(fork_safe_mutex<KernelCache>());
    return {misses_, std::ssize(index_)};
  }

 private:
  static constexpr std::size_t capacity = 2048;

  struct Entry {
    std::string key;
    std::shared_ptr<const Code> code;
  };

  std::list<Entry> recent_first_;
  std::unordered_map<std::string_view, std::list<Entry>::iterator> index_;
  std::int64_t misses_ = 0;
};

// Never destroyed, like the devices: other threads and static tensors may outlive `main`.
KernelCache& cache() {
  static auto& instance = *new KernelCache;
  return instance;
}

}  // namespace

std::shared_ptr<const Code> find_or_build(
    const Key& key, const std::function<std::shared_ptr<const Code>()>& build) {
  if (std::shared_ptr<const Code> code = cache().find(key.bytes())) return code;
  // No lock is held meanwhile, so threads compile in parallel; two may compile the same kernel.
  std::shared_ptr<const Code> code = build();
  cache().insert(key.bytes(), code);
  return code;
}

}  // namespace fusewise::kernel

fusewise::CacheStats fusewise::cache_stats() { return kernel::cache().stats(); }
