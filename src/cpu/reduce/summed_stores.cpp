#include "cpu/reduce/summed_stores.hpp"

#include "core/arena.hpp"
#include "cpu/codegen/print_kernel.hpp"
#include "cpu/reduce/partials.hpp"
#include "cpu/runtime/runs.hpp"
#include "ir/builder.hpp"
#include "kernel/tracer.hpp"

namespace fusewise::host {
namespace {

using kernel::Operand;

ir::Value sum_of_ports(DType dtype, int first, int count) {
  if (count == 1)
    return ir::reinterpret(kernel::read_port(integer_dtype(bit_width(dtype), false), first), dtype);
  const ir::Value left = sum_of_ports(dtype, first, count / 2);
  return left + sum_of_ports(dtype, first + count / 2, count / 2);
}

}  // namespace

SummedStores::SummedStores(const kernel::Loop& loop, std::int64_t rows)
    : run_(loop.summed_rows()), length_(loop.row_length()), operands_(loop.operands) {
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    Operand& operand = operands_[i];
    if (operand.summed_rows == 1) continue;
    const int bytes = operand.bits / 8;
    // An odd number of lines, so that the rows fall into different sets of the cache.
    const std::int64_t pitch = (ceil_divide(length_ * bytes, line_bytes) | 1) * line_bytes;
    sums_.push_back({i, buffer_bytes_, pitch, operand.strides[loop.inner() - 1] * bytes,
                     operand.strides.back() * bytes, direct_access(operand, loop.inner())});
    buffer_bytes_ += rows * pitch;
    operand.strides = Strides::filled(loop.rank(), 0);
    operand.strides[loop.inner() - 1] = pitch / bytes;
    operand.strides.back() = 1;
  }
}

std::uint64_t SummedStores::operand_bits() const {
  std::uint64_t bits = 0;
  for (const Sum& sum : sums_) bits |= sum.operand < 64 ? std::uint64_t{1} << sum.operand : 0;
  return bits;
}

void SummedStores::add_class(Key& key) const {
  key.add(run_, sums_.size());
  for (const Sum& sum : sums_) key.add(sum.operand, sum.target_access);
}

void SummedStores::print(LlvmText& text, std::size_t first) const {
  const auto rows = static_cast<std::size_t>(run_);
  for (const Sum& sum : sums_) {
    const int bits = operands_[sum.operand].bits;
    ir::Builder builder({});
    builder.store(rows, unsigned_bits(sum_of_ports(bits == 64 ? float64 : float32, 0, run_)).id());
    const std::vector operands(rows + 1, Operand{.bits = bits, .strides = {}});
    std::vector accesses(rows, Access::contiguous);
    accesses.push_back(sum.target_access);
    print_kernel(text, first++, builder.finish(), operands, accesses, {}, 0, /*most_lanes=*/1);
  }
}

void SummedStores::point_at(std::uintptr_t buffer, std::span<std::uint64_t> addresses) const {
  for (const Sum& sum : sums_) addresses[sum.operand] = buffer + sum.offset;
}

void SummedStores::store(const MachineCode& code, std::size_t first, std::uintptr_t buffer,
                         std::int64_t rows, std::span<const std::uint64_t> targets) const {
  const auto count = static_cast<std::size_t>(run_) + 1;
  Arena<512> arena;
  std::pmr::vector<std::uint64_t> addresses(count, &arena);
  std::pmr::vector<std::int64_t> steps(2 * count, &arena);
  PrefetchQueue queue;
  for (const Sum& sum : sums_) {
    const int bits = operands_[sum.operand].bits;
    const kernel::Slot negative_zero{bits, std::uint64_t{1} << (bits - 1)};
    const auto address_of = [&](std::int64_t row) { return buffer + sum.offset + row * sum.pitch; };
    for (std::int64_t row = rows; row % run_ != 0; ++row)
      fill_with_identity(negative_zero, address_of(row), {0, length_});
    for (int row = 0; row < run_; ++row) {
      addresses[row] = address_of(row);
      steps[row] = run_ * sum.pitch;
    }
    addresses.back() = targets[sum.operand];
    steps[run_] = sum.target_pitch;
    steps.back() = sum.target_step;
    code.function(first++)(addresses.data(), nullptr, steps.data(), ceil_divide(rows, run_),
                           length_, 0, &queue);
  }
}

}  // namespace fusewise::host
