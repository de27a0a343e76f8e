#pragma once

#include <unordered_map>

#include "exec/launches.hpp"

namespace fusewise::exec {

/// Gets the code for the launches of one plan. What the process-wide cache lacks is compiled
/// together, on several threads.
class CodeBatch {
 public:
  void add(const Key& key, const Launch& launch);
  /// The code for each launch, in the order that they were added.
  std::vector<std::shared_ptr<const Code>> finish(const Backend& backend) &&;

 private:
  struct Miss {
    Key key;
    std::string source;
    /// Of the launches that need it.
    std::vector<std::size_t> positions;
  };

  std::vector<std::shared_ptr<const Code>> codes_;
  std::vector<Miss> misses_;
  std::unordered_map<std::string, std::size_t> miss_with_key_;
};

}  // namespace fusewise::exec
