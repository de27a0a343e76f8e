// Fits a row program to rows.cuh.

#include "cuda/reduce/rows.hpp"

#include <fmt/format.h>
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
#include "rows.cuh.inc"
    ;
// clang-format on

/// The twin of the kernel's.
struct Stage {
  std::int64_t pass = 0;
  std::int64_t count = 0;
  std::int64_t source = 0;
  std::int64_t parts = 1;
  std::int64_t destination = 0;
};

class Rows final : public Skeleton {
 public:
  Rows(Loop planned, kernel::Nest nest, const Chip& chip)
      : Skeleton(std::move(planned), "rows", source),
        nest_(std::move(nest)),
        shape_(loop(), nest_, chip) {
    define_class();
    if (shape_.parts() > 1) plan_stages();
    pass_geometry();
  }

  kernel::Keeping keeping() const override {
    return shape_.keeps_values ? kernel::Keeping::all_values : kernel::Keeping::nothing;
  }
  std::int64_t workspace_bytes() const override { return workspace_bytes_; }
  int sharing_class() const override { return shape_.cluster_blocks == 1 ? threads() : 0; }

 private:
  int threads() const override { return shape_.threads(); }
  std::size_t stage_count() const override { return std::max<std::size_t>(stages_.size(), 1); }

  std::int64_t add_stage(std::size_t number, Words& arguments) const override {
    const Stage stage = stages_.empty() ? Stage() : stages_[number];
    if (workspace_bytes_ == 0) arguments.push_back(0);
    for (const std::int64_t value :
         {stage.pass, stage.count, stage.source, stage.parts, stage.destination}) {
      arguments.push_back(static_cast<std::uint64_t>(value));
    }
    return shape_.row_blocks * stage.parts * shape_.cluster_blocks;
  }

  void define_class() {
    const bool has_tail = !shape_.is_across && shape_.length % shape_.lanes != 0;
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
    for (const Operand& operand : loop().operands) {
      const bool is_streamed = operand.role == kernel::Role::load && operand.bits >= 8 &&
                               is_bulk_in_rows(loop(), operand);
      // Threads that lie less than a word apart keep too few bytes in flight.
      const bool is_sparse = !shape_.is_across && shape_.is_looped() &&
                             shape_.lanes * std::abs(operand.strides.back()) * operand.bits < 32;
      add_operand({.access = shape_.access_of(loop(), operand),
                   .group = is_streamed && (shape_.cluster_blocks > 1 || is_sparse)});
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
      stages_.push_back({.pass = pass, .parts = parts, .destination = first_buffer});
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

  void pass_geometry() {
    set_grid(shape_.row_blocks, loop().size());
    for (const std::int64_t value :
         {shape_.length, shape_.rows, shape_.row_blocks, shape_.tiles, shape_.tiles_per_part,
          shape_.tiles_per_thread, shape_.prefetch_distance, totals_bytes_}) {
      pass(value);
    }
    Axes axes;
    for (std::size_t axis = 0; axis < loop().rank(); ++axis) {
      if (axis == loop().reduced) continue;
      axes.push_back(static_cast<std::int64_t>(axis));
      pass_divisor(loop().extents[axis] / (axis == loop().inner() ? shape_.lanes : 1));
    }
    axes.push_back(static_cast<std::int64_t>(loop().row_axis()));
    for (const Operand& operand : loop().operands) {
      for (const std::size_t axis : axes) pass(operand.strides[axis]);
    }
  }

  std::span<const kernel::Slot> slots() const override { return nest_.slots; }

  std::string print_definitions() const override {
    std::string table, identities;
    for (const kernel::Region& pass : nest_.regions) {
      table += fmt::format("{{{}, {}, {}}}, ", pass.first_accumulator, pass.accumulator_count,
                           pass.is_ordered);
    }
    for (const kernel::Slot& accumulator : nest_.accumulators())
      identities += fmt::format("{:#x}, ", accumulator.identity);
    const std::size_t count = nest_.regions.size();
    const auto [deciding_pass, usual_count, slot] =
        nest_.fallback.value_or(kernel::Fallback{count, count, 0});
    return fmt::format(R"(#define FW_CLUSTER {}
using AccumulatorWord = u{};
using KeptWord = u{};
constexpr int row_lanes = {}, operand_ports = {}, first_kept_port = {}, pass_count = {};
constexpr int deciding_pass = {}, usual_count = {}, decision_port = {};
constexpr Pass passes[] = {{{}}};

FW_INLINE AccumulatorWord identity_of(int accumulator) {{
  constexpr AccumulatorWord identities[] = {{{}0}};
  return identities[accumulator];
}}
)",
                       shape_.cluster_blocks > 1 ? "__cluster_dims__(cluster_blocks, 1, 1)" : "",
                       8 * shape_.accumulator_word_bytes, 8 * shape_.kept_word_bytes,
                       shape_.row_lanes(), nest_.operand_ports, nest_.port_of(nest_.first_kept),
                       count, deciding_pass, usual_count, nest_.port_of(slot), table, identities);
  }

  std::string print_programs(std::span<const ir::Program> programs) const override {
    std::string text;
    for (std::size_t number = 0; number < programs.size(); ++number) {
      const ir::Program& program = programs[number];
      std::uint32_t kept_loads = 0, kept_stores = 0;
      for (std::size_t i = 0; shape_.keeps_values && i < nest_.kept().size(); ++i) {
        if (program.loads(nest_.port_of(nest_.first_kept + i))) kept_loads |= 1U << i;
        if (program.stores_to(nest_.port_of(nest_.first_kept + i))) kept_stores |= 1U << i;
      }
      text += fmt::format(R"(
namespace program{0} {{
{1}}}

template <>
struct Program<{0}> {{
  using Operands = Ids<{2}>;
  static constexpr u32 kept_loads = {3}, kept_stores = {4};
  static FW_INLINE void run(Port* ports, const u64* scalars, Faults& faults, bool exists) {{
    program{0}::compute(ports, scalars, faults, exists);
  }}
}};
)",
                          number, print_program(program), fmt::join(operands_of(program), ", "),
                          kept_loads, kept_stores);
    }
    return text;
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
  std::int64_t totals_bytes_ = 0;
  std::int64_t workspace_bytes_ = 0;
};

}  // namespace

std::unique_ptr<kernel::Schedule> schedule_rows(Loop loop, const kernel::Nest& nest,
                                                const Chip& chip) {
  return std::make_unique<Rows>(std::move(loop), nest, chip);
}

}  // namespace fusewise::gpu
