#include "cpu/attend/attention_schedule.hpp"

#include "core/arena.hpp"
#include "cpu/attend/print_softmax.hpp"
#include "cpu/attend/products.hpp"
#include "kernel/batches.hpp"

namespace fusewise::host {

using kernel::Part;

AttentionSchedule::AttentionSchedule(kernel::Loop planned, const kernel::Attention& attention)
    : Schedule(std::move(planned)),
      attention_(attention),
      blocking_(parts()),
      kernels_(parts()),
      full_tasks_(parts(), blocking_,
                  kernel::count_batches(loop(), parts().key_head_axis()) * parts().keys(),
                  parts().keys()) {}

void AttentionSchedule::add_class(Key& key) const {
  key.add(blocking_.has_few_rows, blocking_.strip_rows);
  kernels_.add_class(key);
}

std::string AttentionSchedule::describe() const {
  const auto how = [&](Part part) {
    return fmt::format("{}{}", attention_.source(part).is_plain ? "" : "computed and ",
                       blocking_.has_few_rows ? "streamed" : "packed");
  };
  return fmt::format(
      "attention by {} in tiles of {} rows and spans of {} keys on {} thread{}{}; keys {}, values "
      "{}",
      name_of(blocking_.micro.kind), std::min(full_tasks_.tile_rows, blocking_.rows),
      blocking_.span_keys, full_tasks_.threads, full_tasks_.threads == 1 ? "" : "s",
      full_tasks_.shared_chunks > 0 ? " that share the keys" : "", how(Part::key),
      how(Part::value));
}

std::string AttentionSchedule::print(std::span<const ir::Program> programs,
                                     std::size_t scalar_words) const {
  LlvmText text;
  kernels_.print(text, parts(), programs, scalar_words);
  for (const Part part : {Part::key, Part::value}) {
    if (!blocking_.has_few_rows) continue;
    kernels_.locator(part).print(text, loop(), programs[kernel::Attention::program_of(part)],
                                 scalar_words);
  }
  print_softmax(text, attention_, blocking_, programs[kernel::Attention::weight_program],
                loop().operands.size());
  print_products(text, attention_, blocking_, kernels_);
  return text.finish();
}

AttentionTasks AttentionSchedule::plan_tasks(const MachineCode& code,
                                             std::span<const std::uint64_t> words) const {
  constexpr std::int64_t heads_for_any_threads = 1 << 16;
  if (!attention_.has(Part::length) || full_tasks_.threads == 1 ||
      full_tasks_.heads >= heads_for_any_threads)
    return full_tasks_;
  Arena<1024> arena;
  HeadContext context(parts(), code, words, &arena);
  std::int64_t sum = 0, longest = 0;
  for (std::int64_t head = 0; head < full_tasks_.heads; head += parts().key_heads()) {
    context.move_to(head);
    const std::int64_t length = kernels_.evaluate<std::int32_t>(Part::length, context);
    sum += length;
    longest = std::max(longest, length);
  }
  return {parts(), blocking_, sum, longest};
}

}  // namespace fusewise::host
