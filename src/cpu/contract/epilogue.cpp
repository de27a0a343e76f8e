#include "cpu/contract/epilogue.hpp"

#include <cstring>

#include "cpu/codegen/print_kernel.hpp"
#include "cpu/reduce/batching.hpp"
#include "cpu/reduce/print_combine.hpp"

namespace fusewise::host {
namespace {

using kernel::Operand;
using kernel::Role;
using kernel::run_length;

constexpr std::size_t element_function = 0, combining_function = 1;
/// A run is combined in two rounds, which takes far less code than one.
constexpr int radix = 8;
static_assert(radix * radix == run_length);

/// Smaller operands stay in the cache.
constexpr std::int64_t min_prefetched_bytes = 256 << 10;

/// Calls `visit` with an unsigned integer of so many bits.
void with_word(int bits, const auto& visit) {
  bits == 32 ? visit(std::uint32_t{}) : visit(std::uint64_t{});
}

}  // namespace

Epilogue::Epilogue(kernel::ProductLoop parts, const Tiling& tiling)
    : own_operands_(parts.epilogue().size()),
      sum_count_(parts.product.sum_count()),
      run_pitch_(tiling.block_columns),
      // Combining works in whole vectors, past the last value.
      run_buffer_bytes_(8 * ((tiling.is_small() ? tiling.rows : tiling.micro.rows) * run_pitch_ +
                             radix * max_lanes)) {
  const std::size_t count = parts.loop.operands.size() + sum_count_;
  operands_.reserve(count);
  operands_.assign(parts.epilogue().begin(), parts.epilogue().end());
  operands_.resize(count, {.bits = 8 * tiling.micro.word_bytes(), .strides = {}});
  accesses_.assign(count, Access::contiguous);
  steps_.assign(count, tiling.sums_pitch());
  steps_.resize(2 * count, tiling.micro.word_bytes());

  for (std::size_t i = 0; i < own_operands_; ++i) {
    Operand& operand = operands_[i];
    const bool is_large = tiling.rows * tiling.columns * operand.bits / 8 >= min_prefetched_bytes &&
                          operand.strides[parts.row_axis()] != 0;
    Strides& strides = operand.strides;
    strides.pop_back();
    if (tiling.left_side == kernel::Side::right)
      std::swap(strides[parts.row_axis()], strides.back());
    if (tiling.columns == 1 && operand.role != Role::index) strides.back() = 1;
    accesses_[i] = direct_access(operand, parts.column_axis());
    steps_[i] = strides[parts.row_axis()] * operand.kernel_address_step();
    steps_[count + i] = strides.back() * operand.kernel_address_step();
    if (is_large && accesses_[i] == Access::contiguous && operand.bits >= 8 &&
        operand.column_repeat == 1) {
      prefetched_.push_back(i);
    }
  }
  for (const kernel::RunStore& store : parts.product.run_stores) {
    const std::size_t i = store.operand;
    const int bytes = operands_[i].bits / 8;
    run_stores_.push_back({store, std::exchange(steps_[i], run_pitch_ * bytes),
                           std::exchange(steps_[count + i], bytes)});
    accesses_[i] = Access::contiguous;
    operands_[i].strides = {};
  }
}

void Epilogue::add_class(Key& key) const {
  for (const Access access : accesses_) key.add(access);
}

std::string Epilogue::describe() const {
  return describe_accesses(std::span(operands_).first(own_operands_), accesses_) +
         (run_stores_.empty() ? "" : fmt::format("; reducing runs of {}", run_length));
}

void Epilogue::print(LlvmText& text, std::span<const ir::Program> programs,
                     std::size_t scalar_words) const {
  print_kernel(text, element_function, programs[kernel::epilogue_program], operands_, accesses_, {},
               scalar_words);
  if (run_stores_.empty()) return;
  std::vector<kernel::Slot> accumulators;
  accumulators.reserve(run_stores_.size());
  for (const RunStore& store : run_stores_) accumulators.push_back({operands_[store.operand].bits});
  print_combine(text, combining_function,
                {programs[kernel::run_combining_program], accumulators, radix, true});
}

void Epilogue::run(const Context& context, const Strip& strip, std::uintptr_t sums,
                   std::int64_t distance) const {
  const std::span<std::uint64_t> ports = context.ports;
  for (std::size_t i = 0; i < own_operands_; ++i)
    ports[i] = address_at(context.addresses, i, strip.first_row, strip.first_column);
  for (std::size_t i = 0; i < sum_count_; ++i) ports.last(sum_count_)[i] = sums + i * distance;
  for (std::size_t i = 0; i < run_stores_.size(); ++i)
    ports[run_stores_[i].operand] = context.buffer + i * run_buffer_bytes_;

  PrefetchQueue empty;
  context.code.function(element_function)(ports.data(), context.scalars, steps_.data(), strip.rows,
                                          strip.columns, 0, &empty);
  if (!run_stores_.empty()) store_runs(context, strip);
}

void Epilogue::store_runs(const Context& context, const Strip& strip) const {
  const auto for_each_store = [&](const auto& visit) {
    for (std::size_t i = 0; i < run_stores_.size(); ++i) {
      context.ports[i] = context.buffer + i * run_buffer_bytes_;
      with_word(operands_[run_stores_[i].operand].bits, [&]<class Word>(Word) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        visit(run_stores_[i], reinterpret_cast<Word*>(context.ports[i]));
      });
    }
  };
  for_each_store([&]<class Word>(const RunStore& store, Word* values) {
    for (Word* row = values; row < values + strip.rows * run_pitch_; row += run_pitch_)
      std::fill(row + strip.columns, row + run_pitch_, static_cast<Word>(store.identity));
  });
  for (const int length : {radix, run_length}) {
    context.code.function(combining_function)(context.ports.data(), nullptr, &run_pitch_, 1,
                                              strip.rows * run_pitch_ / length, 0, nullptr);
  }
  for_each_store([&]<class Word>(const RunStore& store, const Word* totals) {
    const std::uint64_t first = context.addresses[store.operand] +
                                strip.first_row * store.row_step +
                                strip.first_column / run_length * store.run_step;
    for (std::int64_t run = 0; run * run_length < strip.columns; ++run) {
      for (std::int64_t row = 0; row < strip.rows; ++row) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        std::memcpy(reinterpret_cast<void*>(first + row * store.row_step + run * store.run_step),
                    totals + row * (run_pitch_ / run_length) + run, sizeof(Word));
      }
    }
  });
}

}  // namespace fusewise::host
