// Fits a row program to rows.cuh.

#include "cuda/reduce/rows.hpp"

#include "cuda/reduce/row_skeleton.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Loop;
using kernel::Operand;

// Each builds on those before it.
// clang-format off
constexpr std::string_view source =
#include "cluster.cuh.inc"
#include "tree.cuh.inc"
#include "block_reduce.cuh.inc"
#include "row_sums.cuh.inc"
#include "row_tile.cuh.inc"
#include "rows.cuh.inc"
    ;
// clang-format on

/// What one launch of a split row program does. Offsets count bytes of the workspace.
struct Stage {
  std::int64_t pass = 0;
  /// If not 0, it combines this many partial results of each row, rather than read the operands.
  std::int64_t count = 0;
  std::int64_t source = 0;
  /// How many partial results of each row it leaves.
  std::int64_t parts = 1;
  std::int64_t destination = 0;
  /// Its last block, if it runs backwards.
  std::int64_t first_block = 0;
};

class Rows final : public RowSkeleton {
 public:
  Rows(Loop planned, kernel::Nest own, const Chip& chip)
      : RowSkeleton(std::move(planned), std::move(own), "rows", source),
        shape_(loop(), nest(), chip) {
    define_class();
    if (shape_.parts() > 1) {
      plan_stages();
    } else {
      stages_.push_back(stage_of_pass(0, 0));
    }
    add_arguments();
    for (const Operand& operand : loop().operands) {
      const int levels = std::countr_zero(static_cast<unsigned>(operand.summed_rows));
      summed_bytes_ += static_cast<int>(levels * shape_.tiles * shape_.tile_length() *
                                        shape_.rows_per_block * operand.bits / 8);
    }
  }

  kernel::Keeping keeping() const override {
    return shape_.keeps_values ? kernel::Keeping::all_values : kernel::Keeping::nothing;
  }
  std::int64_t workspace_bytes() const override { return workspace_bytes_; }
  bool ends_backwards() const override {
    return runs_backwards(shape_.parts() > 1 ? static_cast<std::int64_t>(nest().usual_count()) - 1
                                             : 0);
  }
  int sharing_class() const override {
    return shape_.cluster_blocks == 1 && loop().summed_rows() == 1 ? threads() : 0;
  }

  void launch(const kernel::Code& code, std::span<const std::uint64_t> words,
              Stream stream) const override {
    launch_with(code, words, stream, {.threads = threads(), .shared_bytes = summed_bytes_});
  }

 private:
  int threads() const override { return shape_.threads(); }
  std::size_t stage_count() const override { return stages_.size(); }
  std::int64_t parts_in_stage(std::size_t stage) const override { return stages_[stage].parts; }

  /// Each pass over the operands starts where the last ended, in memory that L2 still holds.
  bool runs_backwards(std::int64_t pass) const {
    return shape_.cluster_blocks == 1 && loop().runs_backwards == (pass % 2 == 0);
  }

  Stage stage_of_pass(std::int64_t pass, std::int64_t destination) const {
    const std::int64_t parts = shape_.parts();
    return {.pass = pass,
            .parts = parts,
            .destination = destination,
            .first_block = runs_backwards(pass) ? shape_.row_blocks * parts - 1 : 0};
  }

  void define_class() {
    define_tiling(shape_);
    define("max_threads", shape_.max_threads);
    define("min_blocks", shape_.min_blocks);
    define("kept_count", shape_.keeps_values ? std::ssize(nest().kept()) : 0);
    define("has_shared_partials", shape_.subwarps > 1 || shape_.parts() > 1);
    define("max_partials", shape_.max_partials);
    define("partials_per_thread", shape_.partials_per_thread);
    define("is_looped", shape_.is_looped());
    define("is_split", shape_.parts() > 1);
    define("cluster_blocks", shape_.cluster_blocks);
    define("has_partial_tile", shape_.has_partial_tile());
    define("used_steps", shape_.used_steps);
    define("has_gaps", shape_.has_gaps);
    for (const Operand& operand : loop().operands) {
      const bool is_streamed = operand.role == kernel::Role::load && operand.bits >= 8 &&
                               is_bulk_in_rows(loop(), operand);
      // Threads that lie less than a word apart keep too few bytes in flight.
      const bool is_sparse = !shape_.is_across && shape_.is_looped() &&
                             shape_.lanes * std::abs(operand.strides.back()) * operand.bits < 32;
      add_operand({.access = shape_.access_of(loop(), operand),
                   .is_prefetched = is_streamed && (shape_.cluster_blocks > 1 || is_sparse ||
                                                    loop().summed_rows() > 1),
                   .packs_steps = shape_.packs_steps(loop(), operand)},
                  shape_.lanes);
    }
  }

  /// The workspace holds each pass's totals, and then two buffers that the stages write in turn.
  void plan_stages() {
    std::size_t most_accumulators = 1;
    for (const kernel::Region& pass : nest().regions)
      most_accumulators = std::max(most_accumulators, pass.accumulator_count);
    totals_bytes_ = round_up(shape_.rows * shape_.row_lanes() * shape_.accumulator_word_bytes *
                                 static_cast<std::int64_t>(most_accumulators),
                             vector_bytes);
    const std::int64_t parts = shape_.parts();
    const std::int64_t fan_in = std::int64_t{shape_.max_partials} * shape_.partials_per_thread;
    const std::int64_t first_buffer = std::ssize(nest().regions) * totals_bytes_;
    const std::int64_t second_buffer = first_buffer + parts * totals_bytes_;
    workspace_bytes_ = second_buffer + ceil_divide(parts, fan_in) * totals_bytes_;

    for (std::int64_t pass = 0; pass < std::ssize(nest().regions); ++pass) {
      stages_.push_back(stage_of_pass(pass, first_buffer));
      while (nest().regions[pass].accumulator_count > 0 && stages_.back().parts > 1) {
        const Stage last = stages_.back();
        const std::int64_t left = ceil_divide(last.parts, fan_in);
        const std::int64_t free_buffer =
            last.destination == first_buffer ? second_buffer : first_buffer;
        stages_.push_back({pass, last.parts, last.destination, left,
                           left == 1 ? pass * totals_bytes_ : free_buffer});
      }
    }
  }

  void add_arguments() {
    Arguments& arguments = define_launch(shape_.row_blocks * shape_.cluster_blocks, loop().size());
    arguments.add_for_each_stage<Stage>("stage_pass", stages_, &Stage::pass);
    arguments.add_for_each_stage<Stage>("stage_count", stages_, &Stage::count);
    arguments.add_for_each_stage<Stage>("stage_source", stages_, &Stage::source);
    arguments.add_for_each_stage<Stage>("stage_parts", stages_, &Stage::parts);
    arguments.add_for_each_stage<Stage>("stage_destination", stages_, &Stage::destination);
    arguments.add_for_each_stage<Stage>("stage_first_block", stages_, &Stage::first_block);
    arguments.add("tiles_per_part", shape_.tiles_per_part);
    arguments.add("tiles_per_thread", shape_.tiles_per_thread);
    arguments.add("prefetch_distance", shape_.prefetch_distance);
    arguments.add("totals_bytes", totals_bytes_);
    add_row_arguments(arguments, shape_);
  }

  void print_definitions(CudaText& text) const override {
    print_passes(text, shape_);
    const std::size_t count = nest().regions.size();
    const auto [deciding_pass, usual_count, slot] =
        nest().fallback.value_or(kernel::Fallback{count, count, 0});
    const auto constant = [&](std::string_view name, std::size_t value) {
      text.add("constexpr int {} = {};\n", name, value);
    };
    constant("first_kept_port", nest().port_of(nest().first_kept));
    constant("decision_port", nest().port_of(slot));
    constant("pass_count", count);
    constant("usual_count", usual_count);
    constant("deciding_pass", deciding_pass);
    constant("last_fallback_program", kernel::last_row_program(count, true));
    constant("deciding_program", kernel::deciding_program(count));
    text.add("#define FW_CLUSTER {}\nusing KeptWord = u{};\n",
             shape_.cluster_blocks > 1 ? "__cluster_dims__(cluster_blocks, 1, 1)" : "",
             8 * shape_.kept_word_bytes);
  }

  RowShape shape_;
  std::vector<Stage> stages_;
  /// The workspace starts with this much for the final totals of each pass.
  std::int64_t totals_bytes_ = 0;
  std::int64_t workspace_bytes_ = 0;
  /// Of the shared memory in row_sums.cuh.
  int summed_bytes_ = 0;
};

}  // namespace

std::unique_ptr<kernel::Schedule> schedule_rows(Loop loop, const kernel::Nest& nest,
                                                const Chip& chip) {
  return std::make_unique<Rows>(std::move(loop), nest, chip);
}

}  // namespace fusewise::gpu
