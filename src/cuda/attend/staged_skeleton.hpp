#pragma once

#include "cuda/attend/common_source.hpp"
#include "cuda/codegen/skeleton.hpp"

namespace fusewise::gpu {

/// What attention's two skeletons share. A run is a few launches of one kernel, each with a `Task`.
class StagedSkeleton : public Skeleton {
 protected:
  StagedSkeleton(kernel::Loop planned, const kernel::Attention& attention, std::string_view name,
                 std::string_view source)
      : Skeleton(std::move(planned), name, source), attention_(attention) {
    slots_.fill({bit_width(attention.compute_dtype())});
    // It matters only to the programs that take two keys at a time.
    define("has_odd_keys", parts().keys() % 2 != 0 && (attention.has(kernel::Part::mask) ||
                                                       attention.has(kernel::Part::score)));
  }

  const kernel::Attention& attention() const { return attention_; }
  kernel::AttentionLoop parts() const { return {loop(), attention_}; }

  /// Without `threads`, it has those of the launch, and its shared memory.
  void add_stage(std::int64_t task, std::int64_t blocks, std::optional<int> threads = {}) {
    stages_.push_back({task, blocks, threads});
  }
  void add_tasks(Arguments& arguments) const {
    arguments.add_for_each_stage<Stage>("task", stages_, &Stage::task);
  }

 private:
  struct Stage {
    std::int64_t task;
    std::int64_t blocks;
    std::optional<int> threads;
  };

  std::size_t stage_count() const final { return stages_.size(); }
  std::int64_t parts_in_stage(std::size_t stage) const final { return stages_[stage].blocks; }
  LaunchOptions options_in_stage(std::size_t stage, const LaunchOptions& options) const final {
    const std::optional<int> threads = stages_[stage].threads;
    return threads ? LaunchOptions{*threads, 0, options.tensor_maps} : options;
  }
  std::span<const kernel::Slot> slots() const final { return slots_; }

  kernel::Attention attention_;
  std::array<kernel::Slot, kernel::Attention::own_ports> slots_ = {};
  std::vector<Stage> stages_;
};

}  // namespace fusewise::gpu
