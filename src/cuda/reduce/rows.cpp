// Fits a row program to rows.cuh.

#include "cuda/reduce/rows.hpp"

#include <fmt/ranges.h>

#include "cuda/codegen/print_program.hpp"
#include "cuda/codegen/skeleton.hpp"
#include "cuda/reduce/row_shape.hpp"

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

class Rows final : public Skeleton {
 public:
  Rows(Loop planned, kernel::Nest nest, const Chip& chip)
      : Skeleton(std::move(planned), "rows", source),
        nest_(std::move(nest)),
        shape_(loop(), nest_, chip) {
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
    return runs_backwards(shape_.parts() > 1 ? static_cast<std::int64_t>(nest_.usual_count()) - 1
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
    const bool has_tail = !shape_.is_across && loop().row_length() % shape_.lanes != 0;
    define("is_across", shape_.is_across);
    define("lanes", shape_.lanes);
    define("width", shape_.width);
    define("steps", shape_.steps);
    define("rows_per_block", shape_.rows_per_block);
    define("max_threads", shape_.max_threads);
    define("min_blocks", shape_.min_blocks);
    define("kept_count", shape_.keeps_values ? std::ssize(nest_.kept()) : 0);
    define("has_shared_partials", shape_.subwarps > 1 || shape_.parts() > 1);
    define("max_partials", shape_.max_partials);
    define("partials_per_thread", shape_.partials_per_thread);
    define("is_looped", shape_.is_looped());
    define("is_split", shape_.parts() > 1);
    define("cluster_blocks", shape_.cluster_blocks);
    define("stack_depth", shape_.stack_depth);
    define("has_partial_tile", shape_.has_partial_tile());
    define("has_tail", has_tail);
    define("used_steps", shape_.used_steps);
    define("row_rank", 1 + static_cast<std::int64_t>(loop().outer_reduced));
    define("first_axis_bits", shape_.axis_bits[0]);
    define("second_axis_bits", shape_.axis_bits[1]);
    define("summed_rows", loop().summed_rows());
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
    for (const kernel::Region& pass : nest_.regions)
      most_accumulators = std::max(most_accumulators, pass.accumulator_count);
    totals_bytes_ = round_up(shape_.rows * shape_.row_lanes() * shape_.accumulator_word_bytes *
                                 static_cast<std::int64_t>(most_accumulators),
                             vector_bytes);
    const std::int64_t parts = shape_.parts();
    const std::int64_t fan_in = std::int64_t{shape_.max_partials} * shape_.partials_per_thread;
    const std::int64_t first_buffer = std::ssize(nest_.regions) * totals_bytes_;
    const std::int64_t second_buffer = first_buffer + parts * totals_bytes_;
    workspace_bytes_ = second_buffer + ceil_divide(parts, fan_in) * totals_bytes_;

    for (std::int64_t pass = 0; pass < std::ssize(nest_.regions); ++pass) {
      stages_.push_back(stage_of_pass(pass, first_buffer));
      while (nest_.regions[pass].accumulator_count > 0 && stages_.back().parts > 1) {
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
    arguments.add("length", shape_.length);
    arguments.add("rows", shape_.rows);
    arguments.add("row_blocks", shape_.row_blocks);
    arguments.add("tiles", shape_.tiles);
    arguments.add("tiles_per_part", shape_.tiles_per_part);
    arguments.add("tiles_per_thread", shape_.tiles_per_thread);
    arguments.add("prefetch_distance", shape_.prefetch_distance);
    arguments.add("totals_bytes", totals_bytes_);

    // The axes that tell rows apart come first, and then those of a row.
    Axes axes;
    Shape extents;
    for (std::size_t axis = 0; axis < loop().rank(); ++axis) {
      if (loop().is_reduced(axis)) continue;
      axes.push_back(static_cast<std::int64_t>(axis));
      extents.push_back(loop().extents[axis] / (axis == loop().inner() ? shape_.lanes : 1));
    }
    arguments.add_array("extents", axes.size(), extents, Arguments::Type::divisor);
    axes.push_back(static_cast<std::int64_t>(loop().row_axis()));
    for (std::size_t axis = loop().outer_reduced; axis-- > 0;)
      axes.push_back(static_cast<std::int64_t>(axis));
    const Shape row = row_extents(loop());
    arguments.add_array("row_extents", row.size(), row);
    arguments.add_strides(loop().operands, axes);
  }

  std::span<const kernel::Slot> slots() const override { return nest_.slots; }

  void print_definitions(CudaText& text) const override {
    const std::size_t count = nest_.regions.size();
    std::vector<std::vector<Cell>> passes;
    for (std::size_t pass = 0; pass < count; ++pass) {
      const kernel::Region& region = nest_.regions[pass];
      passes.push_back({Cell::integer("first_accumulator", region.first_accumulator),
                        Cell::integer("accumulator_count", region.accumulator_count),
                        Cell::flag("is_ordered", region.is_ordered),
                        Cell::integer("row_program", kernel::row_program(pass)),
                        Cell::integer("element_program", kernel::element_program(pass)),
                        Cell::integer("combining_program", kernel::combining_program(pass))});
    }
    text.add_table("Pass", "passes", passes);

    const auto [deciding_pass, usual_count, slot] =
        nest_.fallback.value_or(kernel::Fallback{count, count, 0});
    const auto constant = [&](std::string_view name, std::size_t value) {
      text.add("constexpr int {} = {};\n", name, value);
    };
    constant("row_lanes", shape_.row_lanes());
    constant("operand_ports", nest_.operand_ports);
    constant("first_kept_port", nest_.port_of(nest_.first_kept));
    constant("decision_port", nest_.port_of(slot));
    constant("pass_count", count);
    constant("usual_count", usual_count);
    constant("deciding_pass", deciding_pass);
    constant("last_program", kernel::last_row_program(count, false));
    constant("last_fallback_program", kernel::last_row_program(count, true));
    constant("deciding_program", kernel::deciding_program(count));

    std::string identities;
    for (const kernel::Slot& accumulator : nest_.accumulators())
      identities += fmt::format("{:#x}, ", accumulator.identity);
    text.add(R"(#define FW_CLUSTER {}
using AccumulatorWord = u{};
using KeptWord = u{};

FW_INLINE AccumulatorWord identity_of(int accumulator) {{
  constexpr AccumulatorWord identities[] = {{{}0}};
  return identities[accumulator];
}}
)",
             shape_.cluster_blocks > 1 ? "__cluster_dims__(cluster_blocks, 1, 1)" : "",
             8 * shape_.accumulator_word_bytes, 8 * shape_.kept_word_bytes, identities);
  }

  void print_programs(CudaText& text, std::span<const ir::Program> programs) const override {
    text.add("\ntemplate <int number>\nstruct Program;\n");
    for (std::size_t number = 0; number < programs.size(); ++number) {
      const ir::Program& program = programs[number];
      std::uint32_t kept_loads = 0, kept_stores = 0;
      for (std::size_t i = 0; shape_.keeps_values && i < nest_.kept().size(); ++i) {
        if (program.loads(nest_.port_of(nest_.first_kept + i))) kept_loads |= 1U << i;
        if (program.stores_to(nest_.port_of(nest_.first_kept + i))) kept_stores |= 1U << i;
      }
      text.add("\nnamespace program{} {{\n", number);
      print_program(text, program);
      text.add(R"(}}

template <>
struct Program<{0}> : program{0}::Code {{
  using Operands = Ids<{1}>;
  static constexpr u32 kept_loads = {2}, kept_stores = {3};
}};
)",
               number, fmt::join(operands_of(program), ", "), kept_loads, kept_stores);
    }
  }

  std::vector<std::size_t> operands_of(const ir::Program& program) const {
    std::vector<std::size_t> ids;
    for (std::size_t id = 0, port = 0; id < loop().operands.size(); ++id) {
      const int fields = loop().operands[id].fields;
      if (program.stores_to(port) || program.loads(port, fields)) ids.push_back(id);
      port += fields;
    }
    return ids;
  }

  kernel::Nest nest_;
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
