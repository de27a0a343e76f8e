#include "api/explain.hpp"

#include <fmt/core.h>

#include <fusewise/eval.hpp>
#include <ostream>

#include "core/float_mode.hpp"
#include "core/stack.hpp"
#include "plan/kernel.hpp"

namespace fusewise {
namespace {

void count_bytes(const kernel::Kernel::Member& member, KernelReport& report) {
  const kernel::Loop& loop = member.schedule->loop();
  const auto count = [&](const kernel::Operand& operand, std::int64_t bytes) {
    (operand.is_written() ? report.bytes_written : report.bytes_read) += bytes;
  };
  for (const kernel::Operand& operand : loop.operands) count(operand, loop.bytes_of(operand));
  for (const kernel::Window& window : member.draft->windows) {
    const std::int64_t reached = std::min(loop.size(), element_count(window.shape));
    count(window.memory, ceil_divide(reached * window.memory.bits, 8));
  }
}

KernelReport report(const kernel::Kernel& kernel, Device device) {
  KernelReport result{.device = device,
                      .skeleton = kernel.schedule().describe(),
                      .loops = kernel.schedule().loop().extents,
                      .formula = kernel.draft().formula.to_string(),
                      .source = kernel.source()};
  if (kernel.members().size() > 1) {
    result.skeleton += fmt::format("; shared by {} loops", kernel.members().size());
  }
  for (const kernel::Kernel::Member& member : kernel.members()) count_bytes(member, result);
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

Explanation plan_and_report(std::span<const Expr> exprs, const EvalOptions& options,
                            std::optional<Device> target,
                            const kernel::Backend* backend = nullptr) {
  const DefaultFloatMode mode;
  std::pmr::monotonic_buffer_resource arena;
  kernel::check_output_count("explain", exprs.size(), options.out.size());
  const kernel::Assignment assignment =
      kernel::assign("explain", exprs, options.out, options.order, {}, arena);
  kernel::Request request{assignment.roots, assignment.destinations,
                          target.value_or(assignment.device), options.precision};
  if (backend != nullptr) request.backend = backend;
  kernel::Draft draft = kernel::draft(request, arena);

  Explanation explanation;
  for_each_kernel(draft, request, [&](const kernel::Kernel& kernel) {
    explanation.kernels.push_back(report(kernel, request.device));
  });
  explanation.scratch_bytes = draft.scratch_bytes;
  return explanation;
}

}  // namespace

Explanation explain_for(const kernel::Backend& backend, Device target, const OneOrMore<Expr>& exprs,
                        const EvalOptions& options) {
  return plan_and_report(exprs, options, target, &backend);
}

Explanation explain(const OneOrMore<Expr>& exprs, const EvalOptions& options,
                    std::optional<Device> target) {
  Explanation explanation;
  with_deep_stack([&] { explanation = plan_and_report(exprs, options, target); });
  return explanation;
}

std::string to_string(const Explanation& explanation, bool with_source) {
  constexpr std::size_t kernels_in_summary = 8, lines_in_summary = 12;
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
