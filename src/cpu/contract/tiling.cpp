#include "cpu/contract/tiling.hpp"

#include <unistd.h>

#include <numeric>

#include "cpu/runtime/runs.hpp"
#include "cpu/runtime/threads.hpp"

namespace fusewise::host {
namespace {

using kernel::ProductLoop;
using kernel::Side;

constexpr std::int64_t max_block_rows = 1056, max_rows_to_prefetch_right = 192;
constexpr std::int64_t narrow_block_bytes = 96 << 10;
constexpr std::int64_t max_small_extent = 48;
/// A wider strip of sums would leave L1 before its epilogue.
constexpr std::int64_t max_strip_row_bytes = 2048;
/// For each thread, and for each launch.
constexpr std::int64_t max_kept_bytes = 5 << 20, max_shared_bytes = 8 << 20;

// Costs are counted in the multiply-adds of a tile.
constexpr double packing_cost = 24, adding_cost = 32, thread_cost = 1 << 20;

std::int64_t l2_bytes() {
  static const std::int64_t bytes =
      std::max<std::int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10);
  return bytes;
}

Side choose_left_side(ProductLoop parts) {
  const int few = std::max(MicroKernel::max_few_rows(parts.product.arithmetic), 4);
  const bool may_swap = parts.product.sum_count() == 1 && parts.product.run_stores.empty();
  return may_swap && parts.columns() <= few && parts.rows() > few ? Side::right : Side::left;
}

std::vector<Reading> read_rights(ProductLoop parts, std::size_t left) {
  std::vector<Reading> rights;
  for (std::size_t i = 0; i < parts.product.factors.size(); ++i) {
    if (i != left) rights.emplace_back(parts, i, false);
  }
  return rights;
}

std::int64_t max_block_columns(const Tiling& tiling) {
  const MicroKernel& micro = tiling.micro;
  if (!tiling.has_few_rows) {
    const std::int64_t column_bytes =
        micro.packed_bytes(std::min<std::int64_t>(tiling.k, micro.k_block)) *
        std::ssize(tiling.rights);
    const std::int64_t room = tiling.prefetches_right ? narrow_block_bytes : l2_bytes() / 2;
    return std::min(room / column_bytes, max_strip_row_bytes / micro.word_bytes());
  }
  // Each stream from memory is as long as it can be.
  constexpr std::int64_t max_sums_bytes = 16 << 10;
  const std::int64_t rows_of_scales =
      micro.arithmetic.is_scaled ? ceil_divide(tiling.k, kernel::scale_block) : 0;
  return max_sums_bytes / micro.word_bytes() /
         (micro.rows + std::min<std::int64_t>(rows_of_scales, micro.chunks_in_block()));
}

double cost_of_block(const Tiling& tiling, std::int64_t rows, std::int64_t columns) {
  const auto height = static_cast<double>(rows);
  const auto width = static_cast<double>(columns * std::ssize(tiling.rights));
  return (height * width + packing_cost * (height + width)) * static_cast<double>(tiling.k);
}

std::vector<Tiling::BatchRun> find_batch_runs(const Tiling& tiling, ProductLoop parts) {
  // Shorter matrices make one stream, and a longer one is a stream by itself.
  constexpr std::int64_t min_bytes = 1 << 10, max_bytes = 64 << 10;
  std::vector<Tiling::BatchRun> runs;
  if (tiling.block_count() > tiling.batches || parts.loop.bytes() < l2_bytes() / 2) return runs;
  for (std::size_t i = 0; i < parts.loop.operands.size(); ++i) {
    const kernel::Operand& operand = parts.loop.operands[i];
    if (operand.role == kernel::Role::index || operand.bits < 8) continue;
    std::int64_t elements = 1;
    for (std::size_t axis = parts.row_axis(); axis <= parts.k_axis(); ++axis)
      elements *= operand.strides[axis] != 0 ? parts.loop.extents[axis] : 1;
    const std::int64_t bytes = elements * operand.kernel_address_step();
    if (operand.strides[parts.batch_axis()] == elements && bytes >= min_bytes && bytes <= max_bytes)
      runs.push_back({i, bytes, ceil_divide(bytes, tiling.rows)});
  }
  return runs;
}

/// Finds the blocks that leave the busiest thread the least to do.
class BlockChooser {
 public:
  BlockChooser(Tiling& tiling, ProductLoop parts)
      : tiling_(tiling),
        chunks_(parts.product.arithmetic.is_scaled ? 1 : parts.chunks()),
        column_unit_(parts.product.run_stores.empty()
                         ? std::max(tiling.micro.columns, kernel::repeat_unit)
                         : kernel::run_length) {}

  void choose() {
    const std::int64_t widest =
        std::max(max_block_columns(tiling_) / column_unit_, std::int64_t{1});
    const std::int64_t down = ceil_divide(tiling_.rows, max_block_rows);
    const std::int64_t across = ceil_divide(tiling_.columns, widest * column_unit_);
    const double work = cost_of_block(tiling_, tiling_.rows, tiling_.columns) *
                        static_cast<double>(tiling_.batches);
    threads_ = static_cast<int>(std::clamp<double>(work / thread_cost, 1, thread_count()));

    consider(down, across, false);
    if (threads_ == 1) return;
    for (std::int64_t more = down; more < down + threads_; ++more) {
      const std::int64_t rounds = ceil_divide(tiling_.batches * more * across, threads_);
      consider(more, std::max(across, rounds * threads_ / (tiling_.batches * more)), false);
    }
    if (chunks_ > 1) consider(down, across, true);
  }

 private:
  void consider(std::int64_t down, std::int64_t across, bool shares_chunks) {
    const std::int64_t rows = round_up(ceil_divide(tiling_.rows, down), tiling_.packed_rows());
    const std::int64_t columns = round_up(ceil_divide(tiling_.columns, across), column_unit_);
    const std::int64_t parts = shares_chunks ? chunks_ : 1;
    const std::int64_t tasks = tiling_.batches * ceil_divide(tiling_.rows, rows) *
                               ceil_divide(tiling_.columns, columns) * parts;
    double cost = cost_of_block(tiling_, std::min(rows, tiling_.rows), columns) *
                  static_cast<double>(ceil_divide(tasks, threads_)) / static_cast<double>(parts);
    if (shares_chunks) {
      const std::int64_t sums = rows * columns * std::ssize(tiling_.rights);
      if (tasks > max_shared_bytes / (sums * tiling_.micro.word_bytes())) return;
      cost += adding_cost * static_cast<double>(tasks * sums);
    }
    if (cost >= least_cost_) return;
    least_cost_ = cost;
    tiling_.block_rows = std::min(rows, tiling_.rows);
    tiling_.block_columns = columns;
    tiling_.shares_chunks = shares_chunks;
    tiling_.threads = static_cast<int>(std::min<std::int64_t>(threads_, tasks));
  }

  Tiling& tiling_;
  std::int64_t chunks_;
  std::int64_t column_unit_;
  int threads_ = 1;
  double least_cost_ = std::numeric_limits<double>::infinity();
};

}  // namespace

Tiling::Tiling(ProductLoop parts)
    : left_side(choose_left_side(parts)),
      batches(parts.outer_batches() * parts.batches()),
      rows(parts.lines(left_side)),
      columns(parts.lines(opposite(left_side))),
      k(parts.k()),
      left(parts, static_cast<std::size_t>(left_side), true),
      rights(read_rights(parts, left.factor)),
      has_few_rows(rows <= MicroKernel::max_few_rows(parts.product.arithmetic)),
      micro(has_few_rows ? MicroKernel::of_few_rows(parts.product.arithmetic, rows, columns, k,
                                                    rights[0].transposed_bits)
                         : MicroKernel(parts.product.arithmetic)),
      prefetches_right(rows <= max_rows_to_prefetch_right) {
  BlockChooser(*this, parts).choose();
  keeps_left = !shares_chunks && column_blocks() > 1 &&
               sums_rows() * micro.left_pitch() * ceil_divide(k, micro.k_block) <= max_kept_bytes;
  if (batches > 1) batch_runs = find_batch_runs(*this, parts);
}

bool Tiling::is_small() const { return std::max({rows, columns, k}) <= max_small_extent; }

bool Tiling::steals_blocks() const {
  return threads > 1 && block_count() > threads &&
         cost_of_block(*this, block_rows, block_columns) >= thread_cost;
}

int Tiling::packed_rows() const {
  if (is_small()) return static_cast<int>(round_up(rows, micro.rows));
  return left.needs_aligned_steps() && !has_few_rows ? std::lcm(micro.rows, Reading::left_alignment)
                                                     : micro.rows;
}

std::int64_t Tiling::sums_pitch() const {
  // An odd number of lines, so that the rows fall in different cache sets.
  return block_columns * micro.word_bytes() | line_bytes;
}

bool prologue_pays(ProductLoop parts, const kernel::Factor& factor) {
  // In the units of `ops::Definition::cost`.
  constexpr std::int64_t cost_of_storing = 16, multiply_adds_to_hide_one = 32;
  const Tiling tiling(parts);
  const bool is_left = factor.side == tiling.left_side;
  std::int64_t packings =
      is_left ? tiling.keeps_left ? 1 : tiling.column_blocks() : tiling.row_blocks();
  std::int64_t uses = is_left ? tiling.columns : tiling.rows;
  for (std::size_t axis = 0; axis < parts.row_axis(); ++axis) {
    const auto moves = [&](const kernel::Operand& operand) { return operand.strides[axis] != 0; };
    if (std::ranges::any_of(parts.operands_of(factor), moves)) continue;
    packings *= parts.loop.extents[axis];
    uses *= parts.loop.extents[axis];
  }
  return (packings - 1) * factor.cost <= cost_of_storing + uses / multiply_adds_to_hide_one;
}

}  // namespace fusewise::host
