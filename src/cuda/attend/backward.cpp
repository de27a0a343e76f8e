// Fits attention's backward pass to backward_wgmma.cuh or backward_multistage.cuh.

#include "cuda/attend/attention.hpp"
#include "cuda/attend/backward_source.hpp"
#include "cuda/attend/operands.hpp"
#include "cuda/attend/staged_skeleton.hpp"
#include "kernel/batches.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Attention;
using kernel::Operand;
using kernel::Part;

/// For the `Progress` of backward_finite.cuh.
constexpr int counter_bytes = 256;

class BackwardSkeleton final : public StagedSkeleton {
 public:
  BackwardSkeleton(kernel::Loop planned, const Attention& attention, const BackwardTiling& tiling)
      : StagedSkeleton(std::move(planned), attention, backward_name(tiling),
                       backward_source(tiling)),
        tiling_(tiling) {
    define("tile_rows", tiling.tile_rows);
    add_operands();
    add_arguments();
  }

  std::int64_t workspace_bytes() const override { return tiling_.uses_wgmma ? counter_bytes : 0; }

  void add_class(Key& key) const override {
    Skeleton::add_class(key);
    key.add(tiling_.multiplier);
    if (attention().has_gradient(Part::score)) key.add(gradient_lanes(parts(), Part::score));
    for (const BackwardTiling::Pass& pass : tiling_.passes)
      key.add(pass.block_columns, pass.stages, pass.row_stages);
  }

  void launch(const kernel::Code& code, std::span<const std::uint64_t> words,
              Stream stream) const override {
    const auto launch_batch = [&](std::span<const std::uint64_t> moved) {
      if (!tiling_.uses_wgmma)
        return launch_with(code, moved, stream, {tiling_.threads, tiling_.shared_bytes});
      TensorMaps maps{};
      for (std::size_t i = 0; i < maps.size(); ++i)
        maps[i] = map_of(parts(), kernel::all_parts[i], moved, 1, tiling_.box_rows());
      launch_with(code, moved, stream, {tiling_.threads, tiling_.shared_bytes, maps});
    };
    kernel::for_each_outer_batch(loop(), parts().batch_axis(), words, std::cref(launch_batch));
  }

 private:
  void print_definitions(CudaText& text) const override {
    print_backward_definitions(text, attention(), tiling_);
  }
  void print_programs(CudaText& text, std::span<const ir::Program> programs) const override {
    print_backward_programs(text, parts(), programs);
  }

  void add_operands() {
    const auto add = [&](Part part, std::span<const Operand> operands, int lanes) {
      const std::size_t axis = is_matrix(part) ? parts().feature_axis() : parts().key_axis();
      const std::int64_t extent = is_matrix(part) ? attention().size_of(part) : parts().keys();
      for (const Operand& operand : operands)
        add_operand(classify(parts(), operand, axis, lanes, extent), lanes);
    };
    for (const Part part : kernel::gradient_parts)
      add(part, parts().stores_of(part), gradient_lanes(parts(), part));
    for (const Part part : kernel::all_parts)
      add(part, parts().operands_of(part), part == Part::mask || part == Part::score ? 2 : 1);
  }

  void add_arguments() {
    std::array<std::int64_t, BackwardTiling::max_passes> ends{};
    std::int64_t blocks = 0;
    for (std::size_t i = 0; i < tiling_.passes.size(); ++i)
      ends[i] = blocks += tiling_.passes[i].blocks;
    if (tiling_.uses_wgmma) add_stage(Task::reset_counter, 1, 1);
    add_stage(Task::attend, blocks);
    if (tiling_.uses_wgmma && attention().may_mask()) add_stage(Task::redo, blocks);

    const std::int64_t heads = parts().batches() * parts().key_heads();
    const std::int64_t head_bytes = std::max(parts().keys(), parts().group() * parts().queries()) *
                                    bit_width(attention().dtype) / 8 *
                                    (attention().head_size + attention().value_size);
    const std::int64_t bands =
        ceil_divide(heads, std::max<std::int64_t>(band_bytes / head_bytes, 1));
    Arguments& arguments = define_launch(1, std::max(parts().queries(), parts().keys()));
    arguments.add("keys", parts().keys());
    arguments.add("queries", parts().queries());
    arguments.add("group", parts().group());
    arguments.add("key_heads", parts().key_heads());
    arguments.add("all_key_heads", heads);
    arguments.add("band_heads", ceil_divide(heads, bands));
    arguments.add_array("pass_ends", ends.size(), ends);
    add_tasks(arguments);
    add_strides(arguments, parts());
  }

  BackwardTiling tiling_;
};

}  // namespace

std::unique_ptr<kernel::Schedule> schedule_attention_backward(kernel::Loop loop,
                                                              const Attention& attention,
                                                              const Chip& chip,
                                                              Multiplier multiplier) {
  const BackwardTiling tiling({loop, attention}, chip, multiplier);
  return std::make_unique<BackwardSkeleton>(std::move(loop), attention, tiling);
}

}  // namespace fusewise::gpu
