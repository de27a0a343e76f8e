#pragma once

#include <list>
#include <unordered_map>

#include "core/fork_safe_mutex.hpp"
#include "core/key.hpp"

namespace fusewise {

/// Keeps the most recently used objects, up to a total weight. Any thread may call it.
template <class T>
class LruCache {
 public:
  explicit LruCache(std::size_t capacity) : capacity_(capacity) {}

  std::shared_ptr<const T> find(const Key& key) {
    const std::scoped_lock lock(fork_safe_mutex<LruCache>());
    const auto found = index_.find(key.bytes());
    if (found == index_.end()) return nullptr;
    recent_first_.splice(recent_first_.begin(), recent_first_, found->second);
    return found->second->object;
  }

  /// It replaces any object with this key. One that outweighs the whole cache is not kept.
  void insert(const Key& key, std::shared_ptr<const T> object, std::size_t weight = 1) {
    if (weight > capacity_) return;
    std::list<Entry> added{{std::string(key.bytes()), std::move(object), weight}};
    std::list<Entry> evicted;  // Freed after the lock is.
    const std::scoped_lock lock(fork_safe_mutex<LruCache>());
    const auto evict = [&](typename std::list<Entry>::iterator entry) {
      weight_ -= entry->weight;
      index_.erase(entry->key);
      evicted.splice(evicted.end(), recent_first_, entry);
    };
    if (const auto found = index_.find(key.bytes()); found != index_.end()) evict(found->second);
    index_.emplace(added.front().key, added.begin());
    recent_first_.splice(recent_first_.begin(), added);
    for (weight_ += weight; weight_ > capacity_;) evict(std::prev(recent_first_.end()));
  }

  std::size_t size() {
    const std::scoped_lock lock(fork_safe_mutex<LruCache>());
    return index_.size();
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const T> object;
    std::size_t weight;
  };

  std::size_t capacity_;
  std::size_t weight_ = 0;
  std::list<Entry> recent_first_;
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> index_;
};

}  // namespace fusewise
