// Fits attention to attention_wgmma.cuh or attention_multistage.cuh.

#include "cuda/attend/attention.hpp"

#include <numeric>

#include "cuda/attend/attention_source.hpp"
#include "cuda/attend/operands.hpp"
#include "cuda/attend/staged_skeleton.hpp"
#include "kernel/batches.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Attention;
using kernel::Operand;
using kernel::Part;

class AttentionSkeleton final : public StagedSkeleton {
 public:
  AttentionSkeleton(kernel::Loop planned, const Attention& attention, const AttentionTiling& tiling)
      : StagedSkeleton(std::move(planned), attention, attention_name(tiling),
                       attention_source(tiling)),
        tiling_(tiling),
        lanes_(std::gcd(attention.value_size, tiling.is_split ? 16 / tiling.sum_bytes : 8)) {
    if (tiling.claims_tiles) add_stage(Task::reset_counter, 1, 1);
    add_stage(Task::attend, tiling.blocks);
    if (tiling.is_split) {
      add_stage(Task::finish_split,
                ceil_divide(rows() * attention.value_size / lanes_, finishing_threads()),
                finishing_threads());
    }
    define_layout_class();
    add_operands();
    add_arguments();
  }

  std::int64_t workspace_bytes() const override { return tiling_.workspace_bytes; }

  void add_class(Key& key) const override {
    Skeleton::add_class(key);
    key.add(tiling_.multiplier, tiling_.routes);
    for (const Part part : {Part::query, Part::key, Part::value}) key.add(lanes_of(parts(), part));
  }

  void launch(const kernel::Code& code, std::span<const std::uint64_t> words,
              Stream stream) const override {
    const auto launch_batch = [&](std::span<const std::uint64_t> moved) {
      TensorMaps maps{};
      for (std::size_t i = 0; i < tiling_.routes.size(); ++i) {
        if (tiling_.routes[i] == RowRoute::tma) maps[i] = make_map(kernel::all_parts[i], moved);
      }
      launch_with(code, moved, stream, {tiling_.threads, tiling_.shared_bytes, maps});
    };
    kernel::for_each_outer_batch(loop(), parts().batch_axis(), words, std::cref(launch_batch));
  }

 private:
  std::int64_t rows() const { return tiling_.lines * tiling_.packed_heads * parts().queries(); }

  /// No launch may have more threads than the kernel is compiled for.
  int finishing_threads() const { return std::min(tiling_.threads, 128); }

  void print_definitions(CudaText& text) const override {
    print_attention_definitions(text, parts(), tiling_);
  }
  void print_programs(CudaText& text, std::span<const ir::Program> programs) const override {
    print_attention_programs(text, parts(), tiling_, programs);
  }

  void define_layout_class() {
    const std::int64_t rows = parts().queries() * tiling_.packed_heads;
    define("row_groups", tiling_.row_groups);
    define("group_rows", tiling_.group_rows);
    define("packed_heads", tiling_.packed_heads);
    // Of a warp's 16. Only threads that multiply on their own gain from fewer than 8.
    const bool uses_mma = tiling_.multiplier == Multiplier::tensor_cores;
    define("used_rows", rows > 8 ? 16 : rows > 2 || uses_mma ? 8 : 2);
    define("column_parts", tiling_.column_parts);
    define("loader_warpgroups", tiling_.loader_warpgroups);
    define("stages", tiling_.stages);
    define("is_split", tiling_.is_split);
    define("has_one_chunk", parts().chunks() == 1);
    define("has_shared_totals", tiling_.has_shared_totals);
    define("lanes", lanes_);
  }

  void add_operands() {
    const auto add = [&](std::span<const Operand> operands, std::size_t axis, int lanes,
                         std::int64_t extent) {
      for (const Operand& operand : operands)
        add_operand(classify(parts(), operand, axis, lanes, extent), lanes);
    };
    const std::size_t features = parts().feature_axis();
    add(parts().epilogue(), features, lanes_, attention().value_size);
    add(std::span(loop().operands).subspan(attention().epilogue_operands, attention().lse_stores),
        features, 1, 1);
    for (const Part part : kernel::all_parts) {
      if (part <= Part::value) {
        add(parts().operands_of(part), features, lanes_of(parts(), part),
            attention().size_of(part));
      } else {
        const bool takes_pairs =
            part == Part::key_word || part == Part::mask || part == Part::score;
        add(parts().operands_of(part), parts().key_axis(), takes_pairs ? 2 : 1, parts().keys());
      }
    }
  }

  void add_arguments() {
    Arguments& arguments = define_launch(1, std::max({tiling_.tiles, rows(), parts().keys()}));
    arguments.add("keys", parts().keys());
    arguments.add("rows", rows());
    arguments.add("tiles", tiling_.tiles);
    arguments.add("claims_tiles", tiling_.claims_tiles ? 1 : 0);
    add_tasks(arguments);

    constexpr auto divisor = Arguments::Type::divisor;
    const std::int64_t packs = parts().group() / tiling_.packed_heads;
    arguments.add("queries", parts().queries(), divisor);
    arguments.add("group", parts().group(), divisor);
    arguments.add("packs", packs, divisor);
    arguments.add("key_heads", parts().key_heads(), divisor);

    const std::int64_t head_bytes = parts().keys() * bit_width(attention().dtype) / 8 *
                                    (attention().head_size + attention().value_size);
    const std::int64_t height =
        std::min(std::max<std::int64_t>(band_bytes / head_bytes, 1) * packs, tiling_.lines);
    arguments.add("whole_bands", tiling_.lines / height);
    arguments.add("chunk_tiles", tiling_.lines * tiling_.query_tiles, divisor);
    arguments.add("band_tiles", height * tiling_.query_tiles, divisor);
    // Of a whole band, and of what is left after those.
    arguments.add_array("band_heights", 2,
                        Dims{height, std::max<std::int64_t>(tiling_.lines % height, 1)}, divisor);
    add_strides(arguments, parts());
  }

  CUtensorMap make_map(Part part, std::span<const std::uint64_t> words) const {
    const bool is_query = part == Part::query;
    const std::int64_t rows =
        is_query ? std::min<std::int64_t>(tiling_.group_queries(), parts().queries())
                 : attention().block_keys();
    return map_of(parts(), part, words, is_query ? tiling_.packed_heads : 1, rows);
  }

  AttentionTiling tiling_;
  /// Of the epilogue.
  int lanes_;
};

}  // namespace

std::unique_ptr<kernel::Schedule> schedule_attention(kernel::Loop loop, const Attention& attention,
                                                     const Chip& chip, Multiplier multiplier) {
  const AttentionTiling tiling({loop, attention}, chip, multiplier);
  return std::make_unique<AttentionSkeleton>(std::move(loop), attention, tiling);
}

}  // namespace fusewise::gpu
