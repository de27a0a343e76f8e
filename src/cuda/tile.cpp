// Fits a loop to kernels/tile.cuh.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "cuda/skeleton.hpp"

namespace fusewise::gpu {
namespace {

using plan::Loop;
using plan::Operand;
using plan::Role;

constexpr std::string_view source =
#include "tile.cuh.inc"
    ;

constexpr std::size_t max_groups = 3;
constexpr int min_volume = 2 * block_threads;
constexpr int max_side = 512;
constexpr int max_shared_bytes = 44 << 10;
constexpr std::int64_t min_tiled_size = 1024;

std::optional<std::size_t> transposed_axis(const Loop& loop, const Operand& operand) {
  // Runs of a whole sector are read as well where they are.
  return operand.fields == 1 ? crossing_axis(loop, operand, knob("FW_RUN", 32)) : std::nullopt;
}

struct Group {
  /// The operand whose order it follows.
  const Operand* guide = nullptr;
  /// Innermost first.
  Axes axes;
  std::int64_t size = 1;
  int lanes = 1;
  int side = 1;

  void take(const Loop& loop, std::size_t axis) {
    axes.push_back(static_cast<std::int64_t>(axis));
    size *= loop.extents[axis];
  }
  std::size_t first_axis() const { return static_cast<std::size_t>(axes[0]); }
  std::int64_t tiles() const { return ceil_divide(size, side); }
};

class Tiles final : public Skeleton {
 public:
  explicit Tiles(Loop planned) : Skeleton(std::move(planned), "tiles", source) {
    seed_groups();
    deal_remaining_axes();
    for (std::size_t g = 0; g < group_count_; ++g) choose_lanes(g);
    choose_sides();
    define_class();
    pass_geometry();
  }

 private:
  std::span<Group> groups() { return std::span(groups_).first(group_count_); }

  /// Starts a group for each of the orders in which most bytes move, and tags the operands.
  void seed_groups() {
    const std::vector<Operand>& operands = loop().operands;
    groups_[0].guide = &loop().leader();
    groups_[0].take(loop(), loop().inner());

    std::vector<std::size_t> largest_first(operands.size());
    std::iota(largest_first.begin(), largest_first.end(), 0);
    std::ranges::stable_sort(largest_first, std::greater(),
                             [&](std::size_t i) { return loop().bytes_of(operands[i]); });
    tags_.resize(operands.size());
    for (const std::size_t i : largest_first) {
      const std::optional<std::size_t> axis = transposed_axis(loop(), operands[i]);
      const int bytes = std::max(operands[i].bits / 8, 1);
      if (!axis || 2 * (staged_bytes_ + bytes) * min_volume > max_shared_bytes) continue;
      const auto g = static_cast<std::size_t>(
          std::ranges::find(groups(), *axis, &Group::first_axis) - groups().begin());
      if (g == max_groups) continue;
      if (g == group_count_) {
        groups_[group_count_++].guide = &operands[i];
        groups_[g].take(loop(), *axis);
      }
      tags_[i] = g;
      staged_bytes_ += bytes;
    }
  }

  /// The smallest group takes its guide's next axis, so all grow long and few tiles are cut short.
  void deal_remaining_axes() {
    std::vector<std::size_t> remaining;
    for (std::size_t axis = 0; axis < loop().rank(); ++axis) {
      if (std::ranges::count(groups(), axis, &Group::first_axis) == 0) remaining.push_back(axis);
    }
    while (!remaining.empty()) {
      Group& smallest = *std::ranges::min_element(groups(), {}, &Group::size);
      const auto next = std::ranges::min_element(remaining, {}, [&](std::size_t axis) {
        const std::int64_t stride = std::abs(smallest.guide->strides[axis]);
        return stride == 0 ? max_size : stride;
      });
      smallest.take(loop(), *next);
      remaining.erase(next);
    }
  }

  void choose_lanes(std::size_t g) {
    Group& group = groups_[g];
    const auto all_members = [&](const auto& holds) {
      for (std::size_t i = 0; i < tags_.size(); ++i) {
        const Operand& operand = loop().operands[i];
        if (tags_[i] == g && is_bulk(loop(), operand) && !holds(operand)) return false;
      }
      return true;
    };
    const auto suits = [&](const Operand& operand) {
      const Access access = choose_access(loop(), operand, group.first_axis(), group.lanes);
      return access == Access::broadcast ||
             (access != Access::adjacent && access != Access::strided &&
              group.lanes <= widest_lanes(operand));
    };
    group.lanes =
        std::min<int>({vector_bytes, max_volume() / block_threads, int(knob("FW_TLANES", 16))});
    while (group.lanes > 1 &&
           (loop().extents[group.first_axis()] % group.lanes != 0 || !all_members(suits))) {
      group.lanes /= 2;
    }
  }

  /// What shared memory, the registers and the time to compile allow.
  int max_volume() const {
    int loaded_words = 0;
    for (const Operand& operand : loop().operands) {
      if (operand.role != Role::store)
        loaded_words += operand.fields * std::max(operand.bits / 32, 1);
    }
    const int per_thread =
        std::min({int(knob("FW_TPER", 16)), int(knob("FW_TREG", 48)) / std::max(loaded_words, 1),
                  768 / std::max(loop().cost, 1)});
    const int volume =
        std::min(per_thread * block_threads, max_shared_bytes * 3 / 4 / staged_bytes_);
    return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max(volume, min_volume))));
  }

  /// A generous bound, padding and offsets included.
  int shared_bytes() const {
    const auto [x, y, z] = std::array{groups_[0].side, groups_[1].side, groups_[2].side};
    int bytes = static_cast<int>(tags_.size()) * (x + y + z) * 8;
    for (std::size_t i = 0; i < tags_.size(); ++i) {
      if (tags_[i] == 0) continue;
      bytes += x * y * z * std::max(loop().operands[i].bits / 8, 1) + 16 +
               (tags_[i] == 1 ? z * std::max(y, 32) : std::max(z, 32)) * 8;
    }
    return bytes;
  }

  /// Weighs the threads that idle in cut tiles against the sectors that short runs waste.
  double estimate_time() {
    double time = 1;
    for (std::size_t g = 0; g < group_count_; ++g) {
      const Group& group = groups_[g];
      const double run_bytes = group.side * group.guide->bits * group.guide->fields / 8.0;
      time *= static_cast<double>(group.tiles() * group.side) / static_cast<double>(group.size);
      if (group.tiles() > 1) time *= 1 + (g == 0 ? knob("FW_WBIAS", 40) : 32) / run_bytes;
    }
    return time;
  }

  void choose_sides() {
    std::optional<std::array<Group, max_groups>> best;
    double best_time = 0;
    for (int volume = max_volume(); !best; volume /= 2) {
      for (Group& group : groups()) group.lanes = std::min(group.lanes, volume / block_threads);
      for (int x = 1; x <= max_side; x *= 2) {
        for (int y = 1; y <= max_side && x * y <= volume; y *= 2) {
          groups_[0].side = x, groups_[1].side = y, groups_[2].side = volume / (x * y);
          const bool fits =
              (group_count_ == 3 ? groups_[2].side > 1 : groups_[2].side == 1) &&
              (shared_bytes() <= max_shared_bytes || volume == block_threads) &&
              std::ranges::all_of(groups(), [](const Group& g) { return g.side >= g.lanes; });
          if (!fits) continue;
          const double time =
              estimate_time() + (shared_bytes() > max_shared_bytes ? shared_bytes() : 0);
          if (!best || time < best_time) best = groups_, best_time = time;
        }
      }
    }
    groups_ = *best;
  }

  void define_class() {
    constexpr std::array sides{"side0", "side1", "side2"}, lanes{"lanes0", "lanes1", "lanes2"};
    for (std::size_t g = 0; g < max_groups; ++g) define(sides[g], groups_[g].side);
    for (std::size_t g = 0; g < max_groups; ++g) define(lanes[g], groups_[g].lanes);
    define("first_axis1", std::ssize(groups_[0].axes));
    define("first_axis2", std::ssize(groups_[0].axes) + std::ssize(groups_[1].axes));
    for (std::size_t i = 0; i < tags_.size(); ++i) {
      const Group& group = groups_[tags_[i]];
      add_operand(choose_access(loop(), loop().operands[i], group.first_axis(), group.lanes),
                  static_cast<int>(tags_[i]));
    }
  }

  void pass_geometry() {
    // Tiles that share sectors must run at about the same time, so that L2 joins their halves.
    // Stores matter most, so group 0 advances fastest unless it is very long.
    const std::int64_t long_group = knob("FW_LONG", 512);
    std::array<std::size_t, max_groups> order{0, 1, 2};
    std::ranges::stable_sort(
        order, {}, [&](std::size_t g) { return std::max(groups_[g].tiles(), long_group); });
    std::array<std::int64_t, max_groups> periods{};
    std::int64_t blocks = 1;
    for (const std::size_t g : order)
      periods[g] = std::exchange(blocks, blocks * groups_[g].tiles());

    set_grid(blocks, loop().size());
    for (std::size_t g = 0; g < max_groups; ++g) {
      pass(groups_[g].size);
      pass_divisor(periods[g]);
      pass_divisor(groups_[g].tiles());
    }
    for (const Group& group : groups()) {
      for (const std::size_t axis : group.axes) pass_divisor(loop().extents[axis]);
    }
    for (const Operand& operand : loop().operands) {
      for (const Group& group : groups()) {
        for (const std::size_t axis : group.axes) pass(operand.strides[axis]);
      }
    }
  }

  std::array<Group, max_groups> groups_;
  std::size_t group_count_ = 1;
  /// For each operand, its group.
  std::vector<std::size_t> tags_;
  /// At each position.
  int staged_bytes_ = 0;
};

}  // namespace

bool needs_tiles(const Loop& loop) {
  return loop.rank() > 1 && loop.size() >= min_tiled_size &&
         std::ranges::any_of(loop.operands, [&](const Operand& operand) {
           return transposed_axis(loop, operand).has_value();
         });
}

std::unique_ptr<Skeleton> schedule_tiles(Loop loop) {
  return std::make_unique<Tiles>(std::move(loop));
}

}  // namespace fusewise::gpu
