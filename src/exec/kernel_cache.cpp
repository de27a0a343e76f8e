#include "exec/kernel_cache.hpp"

#include <future>

#include "core/fork_safe_mutex.hpp"
#include "core/lru_cache.hpp"
#include "core/stack.hpp"

namespace fusewise::exec {
namespace {

// Never destroyed, like the devices: other threads and static tensors may outlive `main`.
LruCache<Code>& cache() {
  static auto& instance = *new LruCache<Code>(2048);
  return instance;
}

std::atomic<std::int64_t> compiled = 0;

void remember(const Key& key, const std::shared_ptr<const Code>& code) {
  ++compiled;
  cache().insert(key, code);
}

/// Plans that compile side by side, as a model's regions do, share many of their kernels.
std::shared_ptr<const Code> compile_once(const Key& key, const std::string& source,
                                         const Backend& backend) {
  static auto& locks = *new std::array<ResetByFork, 512>;
  const std::scoped_lock lock(locks[std::hash<std::string_view>()(key.bytes()) % locks.size()]);
  std::shared_ptr<const Code> code = cache().find(key);
  if (!code) remember(key, code = backend.compile(source));
  return code;
}

}  // namespace

void CodeBatch::add(const Key& key, const Launch& launch) {
  std::shared_ptr<const Code>& code = codes_.emplace_back(cache().find(key));
  if (code) return;
  if (const auto* call = dynamic_cast<const LibraryCall*>(&launch.schedule()))
    return remember(key, code = call->configure());
  const auto [entry, is_new] = miss_with_key_.try_emplace(std::string(key.bytes()), misses_.size());
  if (is_new) misses_.push_back({key, launch.source(), {}});
  misses_[entry->second].positions.push_back(codes_.size() - 1);
}

std::vector<std::shared_ptr<const Code>> CodeBatch::finish(const Backend& backend) && {
  std::atomic<std::size_t> next = 0;
  const auto compile_some = [&] {
    for (std::size_t i = next++; i < misses_.size(); i = next++) {
      const std::shared_ptr<const Code> code =
          compile_once(misses_[i].key, misses_[i].source, backend);
      for (const std::size_t position : misses_[i].positions) codes_[position] = code;
    }
  };
  // These threads end with the batch, so a fork finds none. One that cannot start is deferred.
  std::vector<std::future<void>> helpers;
  for (int i = 1; i < std::ssize(misses_) && i < host_thread_count(); ++i)
    helpers.push_back(std::async([&] { with_deep_stack(compile_some); }));
  compile_some();
  for (std::future<void>& helper : helpers) helper.get();
  return std::move(codes_);
}

}  // namespace fusewise::exec

fusewise::CacheStats fusewise::cache_stats() {
  return {exec::compiled, static_cast<std::int64_t>(exec::cache().size())};
}
