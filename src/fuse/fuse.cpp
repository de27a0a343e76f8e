#include "fuse/fuse.hpp"

#include <ranges>

#include "fuse/attempts.hpp"
#include "fuse/early_puts.hpp"
#include "fuse/ordering.hpp"
#include "fuse/scratch.hpp"
#include "fuse/stages.hpp"
#include "rewrite/passes.hpp"

namespace fusewise::fuse {
namespace {

/// `whole`, but for another graph and its buffers.
Request request_for(const Graph& graph, std::span<const Buffer> buffers, const Request& whole) {
  return {graph,         buffers,         whole.given,           whole.neighbours,
          whole.backend, whole.precision, whole.callers_outputs, whole.computes_scalars};
}

std::optional<Kernels> fuse_stage(const Request& request) {
  const std::span inputs = request.buffers.subspan(output_buffer(request.graph.roots().size()));
  const auto has_contiguous_rows = [&](std::size_t position) {
    return inputs[position].layout.strides.back() == 1;
  };
  const std::optional<Graph> summing = rewrite::sum_columns_with_rows(
      request.graph, {.max_summed_row_bytes = request.backend.max_summed_row_bytes(),
                      .has_contiguous_rows = std::cref(has_contiguous_rows),
                      .min_summed_size = request.backend.min_summed_size()});
  return find_kernels(request_for(summing ? *summing : request.graph, request.buffers, request));
}

/// Joins the kernels of stages, the last stage first, into those of one plan.
class Linker {
 public:
  Linker(const Request& request, std::vector<Temporary> shared) : request_(request) {
    all_.temporaries = std::move(shared);
    for (Temporary& temporary : all_.temporaries)
      temporary.last_read_at_level = std::numeric_limits<int>::max();
    all_.sequence.distances.assign(request.neighbours.begin(), request.neighbours.end());
  }

  void prepend(const Stage& stage, Kernels own) {
    const ScratchLayout scratch = lay_out_scratch(own.temporaries);
    const int first_level = next_level_;
    for (Kernel& kernel : std::views::reverse(own.sequence.kernels)) {
      kernel.level += first_level;
      next_level_ = std::max(next_level_, kernel.level + 1);
      for_each_operand(kernel, [&](Operand& operand) {
        if (operand.temporary != none) {
          operand.address -= 8 * scratch.offsets[operand.temporary];
          operand.temporary += static_cast<Handle>(all_.temporaries.size());
        } else if (operand.role != Role::index) {
          move_home(operand, stage.homes[operand.buffer], kernel.level);
        }
      });
      for (ScalarArgument& scalar : kernel.scalars) {
        auto* variable = std::get_if<ScalarArgument::Variable>(&scalar.value);
        if (variable != nullptr && variable->is_computed)
          variable->position += all_.computed.size();
      }
      all_.sequence.kernels.push_back(std::move(kernel));
    }
    for (Temporary& temporary : own.temporaries) {
      temporary.written_at_level += first_level;
      temporary.last_read_at_level =
          std::min(temporary.last_read_at_level, next_level_) + first_level;
      next_level_ = std::max(next_level_, temporary.written_at_level + 1);
      all_.temporaries.push_back(temporary);
    }
    for (const auto& [buffer, other, bits] : own.sequence.distances)
      all_.sequence.distances.push_back(
          {stage.homes[buffer].buffer, stage.homes[other].buffer,
           distance_between(stage.homes[buffer], stage.homes[other])});
    std::ranges::move(own.computed, std::back_inserter(all_.computed));
  }

  Kernels finish() && {
    Sequence& sequence = all_.sequence;
    std::ranges::reverse(sequence.kernels);
    const ScratchLayout scratch = lay_out_scratch(all_.temporaries);
    sequence.workspace_offset = sequence.scratch_bytes = scratch.bytes;
    for (Kernel& kernel : sequence.kernels) {
      for_each_operand(kernel, [&](Operand& operand) {
        if (operand.temporary != none && operand.buffer == scratch_buffer)
          operand.address += 8 * scratch.offsets[operand.temporary];
      });
    }
    return std::move(all_);
  }

 private:
  void move_home(Operand& operand, const Stage::Home& home, int level) {
    operand.buffer = home.buffer;
    operand.anchor = anchor_of(request_, home.buffer);
    operand.temporary = home.temporary;
    if (operand.is_written() && home.buffer != scratch_buffer)
      all_.sequence.output_level = std::max(all_.sequence.output_level, level);
    if (home.temporary == none) return;
    Temporary& shared = all_.temporaries[home.temporary];
    shared.written_at_level = std::max(shared.written_at_level, level);
    shared.last_read_at_level = std::min(shared.last_read_at_level, level);
  }

  BitAddress distance_between(const Stage::Home& a, const Stage::Home& b) const {
    return request_.buffers[a.buffer].address - request_.buffers[b.buffer].address;
  }

  const Request& request_;
  Kernels all_;
  int next_level_ = 0;
};

std::optional<Kernels> fuse_in_stages(const Request& request, std::span<const Piece> early_puts) {
  Stages stages = split_into_stages(request, early_puts);
  Linker linker(request, std::move(stages.shared));
  for (const Stage& stage : std::views::reverse(stages.in_order)) {
    std::optional<Kernels> kernels = fuse_stage({stage.graph,
                                                 stage.buffers,
                                                 stage.given,
                                                 {},
                                                 request.backend,
                                                 request.precision,
                                                 stage.callers_outputs});
    if (!kernels) return {};
    linker.prepend(stage, *std::move(kernels));
  }
  return std::move(linker).finish();
}

std::optional<Kernels> fuse_products(const Request& request) {
  const std::vector<Piece> early_puts = find_early_puts(request);
  std::optional<Kernels> kernels = fuse_in_stages(request, early_puts);
  // A later kernel may need what such a put overwrites, under this name or another.
  if (kernels && !early_puts.empty() && !find_overwritten(kernels->sequence, request).empty())
    return fuse_in_stages(request, {});
  return kernels;
}

}  // namespace

std::optional<Fused> fuse(const Request& request) {
  std::optional<Kernels> kernels =
      request.graph.has_any(product_kinds) ? fuse_products(request) : fuse_stage(request);
  if (!kernels) return {};
  order_for_memory(kernels->sequence, kernels->temporaries, request);
  Hazards hazards(kernels->sequence, request.buffers);
  return Fused{std::move(kernels->sequence), std::move(hazards), std::move(kernels->computed)};
}

}  // namespace fusewise::fuse
