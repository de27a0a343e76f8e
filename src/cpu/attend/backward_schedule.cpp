#include "cpu/attend/backward_schedule.hpp"

#include "cpu/attend/functions.hpp"
#include "cpu/attend/print_backward.hpp"
#include "cpu/attend/products.hpp"
#include "cpu/contract/tile.hpp"

namespace fusewise::host {

BackwardSchedule::BackwardSchedule(kernel::Loop planned, const kernel::Attention& attention)
    : Schedule(std::move(planned)), attention_(attention), blocking_(parts()), kernels_(parts()) {}

std::string BackwardSchedule::describe() const {
  return fmt::format("attention's backward pass by {} in tiles of {} queries on {} thread{}{}",
                     name_of(blocking_.micro.kind), blocking_.tile_rows, blocking_.threads,
                     blocking_.threads == 1 ? "" : "s",
                     blocking_.task_count() > blocking_.heads ? " that share the heads" : "");
}

std::string BackwardSchedule::print(std::span<const ir::Program> programs,
                                    std::size_t scalar_words) const {
  namespace functions = attention_functions;
  LlvmText text;
  kernels_.print(text, parts(), programs, scalar_words);
  for (const std::size_t number : {functions::read_queries, functions::read_keys,
                                   functions::read_values, functions::read_transposed})
    print_packing(text, number, blocking_.micro, attention_.dtype);
  print_backward(text, attention_, blocking_);
  print_tile_functions(text, functions::first_tile, blocking_.micro);
  return text.finish();
}

}  // namespace fusewise::host
