#include <fmt/core.h>

#include <fusewise/eval.hpp>
#include <ostream>

#include "core/float_mode.hpp"
#include "plan/kernel.hpp"

namespace fusewise {
namespace {

void count_bytes(const plan::Kernel::Member& member, KernelReport& report) {
  const plan::Loop& loop = member.schedule->loop();
  const auto count = [&](const plan::Operand& operand, std::int64_t bytes) {
    (operand.is_written() ? report.bytes_written : report.bytes_read) += bytes;
  };
  for (const plan::Operand& operand : loop.operands) count(operand, loop.bytes_of(operand));
  for (const plan::Window& window : member.draft->windows) {
    const std::int64_t reached = std::min(loop.size(), element_count(window.shape));
    count(window.memory, ceil_divide(reached * window.memory.bits, 8));
  }
}

KernelReport report(const plan::Kernel& kernel, Device device) {
  KernelReport result{.device = device,
                      .skeleton = kernel.schedule().describe(),
                      .loops = kernel.schedule().loop().extents,
                      .formula = kernel.draft().formula.to_string(),
                      .source = kernel.source()};
  if (kernel.members().size() > 1) {
    result.skeleton += fmt::format("; shared by {} loops", kernel.members().size());
  }
  for (const plan::Kernel::Member& member : kernel.members()) count_bytes(member, result);
  return result;
}

std::string indented(std::string_view lines) {
  std::string text;
  for (const char character : lines) {
    if (text.empty() || text.back() == '\n') text += "    ";
    text += character;
  }
  return text;
}

}  // namespace

Explanation explain(const OneOrMore<Expr>& exprs, const EvalOptions& options,
                    std::optional<Device> target) {
  const DefaultFloatMode mode;
  std::pmr::monotonic_buffer_resource arena;
  const plan::Assignment assignment =
      plan::assign("explain", exprs, options.out, options.order, {}, arena);
  const plan::Request request{assignment.roots, assignment.destinations,
                              target.value_or(assignment.device), options.precision};
  plan::Draft draft = plan::draft(request, arena);

  Explanation explanation;
  for_each_kernel(draft, request, [&](const plan::Kernel& kernel) {
    explanation.kernels.push_back(report(kernel, request.device));
  });
  explanation.scratch_bytes = draft.scratch_bytes;
  return explanation;
}

std::string to_string(const Explanation& explanation, bool with_source) {
  const std::size_t count = explanation.kernels.size();
  std::string text = fmt::format("{} kernel{}, {} bytes of scratch\n", count, count == 1 ? "" : "s",
                                 explanation.scratch_bytes);
  for (std::size_t i = 0; i < count; ++i) {
    const KernelReport& kernel = explanation.kernels[i];
    text += fmt::format(
        "kernel {} on {}\n  loops: {}\n  skeleton: {}\n  bytes: {} read, {} written\n  "
        "formula:\n{}",
        i, to_string(kernel.device), to_string(kernel.loops), kernel.skeleton, kernel.bytes_read,
        kernel.bytes_written, indented(kernel.formula));
    if (with_source) text += "  source:\n" + indented(kernel.source);
  }
  return text;
}

std::ostream& operator<<(std::ostream& stream, const Explanation& explanation) {
  return stream << to_string(explanation);
}

}  // namespace fusewise
