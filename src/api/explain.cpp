#include "api/explain.hpp"

#include <fmt/core.h>

#include <fusewise/eval.hpp>
#include <ostream>

#include "api/recording.hpp"
#include "core/float_mode.hpp"
#include "core/stack.hpp"
#include "exec/launches.hpp"
#include "exec/outputs.hpp"

namespace fusewise {
namespace {

void count_bytes(const exec::Launch::Part& part, KernelReport& report) {
  const kernel::Loop& loop = part.schedule->loop();
  const auto count = [&](const kernel::Operand& operand, std::int64_t bytes) {
    (operand.is_written() ? report.bytes_written : report.bytes_read) += bytes;
  };
  const std::optional<kernel::Sort>& sort = part.kernel->sort;
  kernel::Loop results{loop.extents, {}};
  if (sort) results.extents.back() = sort->count;
  for (std::size_t i = 0; const kernel::Operand& operand : loop.operands)
    count(operand, (sort && i++ < sort->epilogue_operands ? results : loop).bytes_of(operand));
  for (const kernel::IndexedOperand& indexed : part.kernel->indexed) {
    const std::int64_t reached = std::min(loop.size(), element_count(indexed.shape));
    count(indexed.memory, ceil_divide(reached * indexed.memory.bits, 8));
  }
}

KernelReport report(const exec::Launch& launch, Device device) {
  KernelReport result{.device = device,
                      .skeleton = launch.schedule().describe(),
                      .loops = launch.schedule().loop().extents,
                      .formula = launch.formula(),
                      .source = launch.source()};
  if (launch.parts().size() > 1)
    result.skeleton += fmt::format("; shared by {} loops", launch.parts().size());
  for (const exec::Launch::Part& part : launch.parts()) count_bytes(part, result);
  return result;
}

std::string indented(std::string_view lines, std::int64_t most_lines = INT64_MAX) {
  std::string text;
  const std::int64_t count = std::ranges::count(lines, '\n');
  for (std::int64_t shown = 0; const char character : lines) {
    if (shown == most_lines) return text + fmt::format("    and {} more lines\n", count - shown);
    if (text.empty() || text.back() == '\n') text += "    ";
    text += character;
    if (character == '\n') ++shown;
  }
  return text;
}

Explanation explain_call(const kernel::Backend& backend, Device target, std::span<const Expr> exprs,
                         const exec::Call& call) {
  exec::check_output_count("explain", exprs.size(), call.out.size());
  Explanation explanation;
  with_deep_stack([&] {
    const DefaultFloatMode mode;
    std::pmr::monotonic_buffer_resource arena;
    exec::Leaves leaves(&arena);
    exec::Capture capture(exprs, call, leaves, &arena, &backend);
    kernel::Sequence sequence = capture.plan(capture.equal_scalars()).fused.sequence;
    exec::for_each_launch(
        sequence, {target, call.precision, backend},
        [&](const exec::Launch& launch) { explanation.kernels.push_back(report(launch, target)); });
    explanation.scratch_bytes = sequence.scratch_bytes;
  });
  return explanation;
}

}  // namespace

Explanation explain_for(const kernel::Backend& backend, Device target, const OneOrMore<Expr>& exprs,
                        const EvalOptions& options) {
  return explain_call(backend, target, exprs,
                      {"explain", options.out, options.order, options.precision});
}

Explanation detail::Recording::explain(const std::vector<Expr>& results,
                                       const PrepareOptions& options, std::size_t new_outputs,
                                       Device target) const {
  return explain_call(kernel::backend_of(target), target, results,
                      {"explain", options.out, options.order, options.precision, data_->examples,
                       data_->trace.id, options.out.size() - new_outputs});
}

Explanation explain(const OneOrMore<Expr>& exprs, const EvalOptions& options,
                    std::optional<Device> target) {
  if (!target) target = exec::common_device(exprs, {"explain", options.out});
  return explain_for(kernel::backend_of(*target), *target, exprs, options);
}

std::string to_string(const Explanation& explanation, bool with_source) {
  constexpr std::size_t kernels_in_summary = 8, lines_in_summary = 20;
  const std::size_t count = explanation.kernels.size();
  const std::size_t shown = with_source ? count : std::min(count, kernels_in_summary);
  std::string text = fmt::format("{} kernel{}, {} bytes of scratch\n", count, count == 1 ? "" : "s",
                                 explanation.scratch_bytes);
  for (std::size_t i = 0; i < shown; ++i) {
    const KernelReport& kernel = explanation.kernels[i];
    text += fmt::format(
        "kernel {} on {}\n  loops: {}\n  skeleton: {}\n  bytes: {} read, {} written\n  "
        "formula:\n{}",
        i, to_string(kernel.device), to_string(kernel.loops), kernel.skeleton, kernel.bytes_read,
        kernel.bytes_written, indented(kernel.formula, with_source ? INT64_MAX : lines_in_summary));
    if (with_source) text += "  source:\n" + indented(kernel.source);
  }
  if (shown < count) text += fmt::format("and {} more kernels\n", count - shown);
  return text;
}

std::ostream& operator<<(std::ostream& stream, const Explanation& explanation) {
  return stream << to_string(explanation);
}

}  // namespace fusewise
