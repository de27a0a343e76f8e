// Fits a loop to kernels/tile.cuh.

#include <algorithm>
#include <array>
#include <bit>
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

constexpr int sector_bytes = 32;
constexpr int max_side = 512;
constexpr int max_shared_bytes = 46 << 10;
/// For each position, so that even the smallest tile fits in shared memory.
constexpr int max_staged_bytes = 40;
constexpr std::int64_t min_tiled_size = 1024;

int bytes_of_fields(const Operand& operand) {
  return std::max(operand.bits * operand.fields / 8, 1);
}

std::optional<std::size_t> transposed_axis(const Loop& loop, const Operand& operand) {
  // Runs of a whole sector are read as well where they are.
  return operand.fields == 1 ? crossing_axis(loop, operand, knob("FW_RUN", sector_bytes))
                             : std::nullopt;
}

struct Group {
  /// The operand whose order it follows; null for a group of leftover axes.
  const Operand* guide = nullptr;
  /// Innermost first.
  Axes axes;
  std::int64_t size = 1;
  int lanes = 1;

  void take(const Loop& loop, std::size_t axis) {
    axes.push_back(static_cast<std::int64_t>(axis));
    size *= loop.extents[axis];
  }
  std::size_t first_axis() const { return static_cast<std::size_t>(axes[0]); }
};

/// A tile's extent along each group, and how far neighbours along group 0 overlap.
struct Tile {
  std::array<int, 3> sides = {1, 1, 1};
  int halo = 0;

  int volume() const { return sides[0] * sides[1] * sides[2]; }
  int advance(std::size_t g) const { return sides[g] - (g == 0 ? halo : 0); }
};

class Tiles final : public Skeleton {
 public:
  explicit Tiles(Loop planned) : Skeleton(std::move(planned), "tiles", source) {
    seed_groups();
    deal_remaining_axes();
    for (std::size_t g = 0; g < guided_; ++g) choose_lanes(g);
    const Tile tile = choose_tile();
    define_class(tile);
    pass_geometry(tile);
  }

 private:
  std::span<Group> guided_groups() { return std::span(groups_).first(guided_); }
  const Operand& operand(std::size_t i) const { return loop().operands[i]; }

  /// Starts a group for each of the orders in which most bytes move, and tags the operands.
  void seed_groups() {
    groups_[0].guide = &loop().leader();
    groups_[0].take(loop(), loop().inner());

    tags_.resize(loop().operands.size());
    std::vector<std::size_t> largest_first(tags_.size());
    std::iota(largest_first.begin(), largest_first.end(), 0);
    std::ranges::stable_sort(largest_first, std::greater(),
                             [&](std::size_t i) { return loop().bytes_of(operand(i)); });
    int staged_bytes = 0;
    for (const std::size_t i : largest_first) {
      const std::optional<std::size_t> axis = transposed_axis(loop(), operand(i));
      if (!axis || staged_bytes + bytes_of_fields(operand(i)) > max_staged_bytes) continue;
      std::size_t g = 1;
      while (g < guided_ && groups_[g].first_axis() != *axis) ++g;
      if (g == groups_.size()) continue;
      if (g == guided_) {
        groups_[guided_++].guide = &operand(i);
        groups_[g].take(loop(), *axis);
      }
      tags_[i] = g;
      staged_bytes += bytes_of_fields(operand(i));
    }
  }

  /// The axis that follows a group's in its guide's memory.
  std::optional<std::size_t> next_axis(const Group& group) const {
    const auto step = [&](std::size_t axis) { return std::abs(group.guide->strides[axis]); };
    std::optional<std::size_t> next;
    for (std::size_t axis = 0; axis < loop().rank(); ++axis) {
      if (step(axis) <= step(group.axes.back())) continue;
      if (!next || step(axis) < step(*next)) next = axis;
    }
    return next;
  }

  /// Groups grow, the shortest first, for as long as they stay one run of their guide's memory.
  void deal_remaining_axes() {
    const auto is_free = [&](std::size_t axis) {
      return std::ranges::none_of(groups_, [&](const Group& group) {
        return std::ranges::count(group.axes, static_cast<std::int64_t>(axis)) != 0;
      });
    };
    const auto need = [&](const Group& group) {
      const std::optional<std::size_t> axis = next_axis(group);
      if (!axis || !is_free(*axis)) return 0.0;
      // A broken run costs a store more than a load.
      return (&group == groups_.data() ? double(knob("FW_GREED", 4)) : 1.0) /
             static_cast<double>(group.size) / group.guide->bits;
    };
    for (;;) {
      Group& neediest = *std::ranges::max_element(guided_groups(), {}, need);
      if (need(neediest) == 0) break;
      neediest.take(loop(), next_axis(neediest).value());
    }
    for (std::size_t axis = loop().rank(); axis-- > 0;) {
      if (is_free(axis)) groups_[2].take(loop(), axis);
    }
  }

  Access access_of(std::size_t i) const {
    const Group& group = groups_[tags_[i]];
    return choose_access(loop(), operand(i), group.first_axis(), group.lanes);
  }

  void choose_lanes(std::size_t g) {
    Group& group = groups_[g];
    const auto suits_all = [&] {
      for (std::size_t i = 0; i < tags_.size(); ++i) {
        if (tags_[i] != g || !is_bulk(loop(), operand(i)) || access_of(i) == Access::broadcast)
          continue;
        if (!is_vector(access_of(i)) || group.lanes > widest_lanes(operand(i))) return false;
      }
      return loop().extents[group.first_axis()] % group.lanes == 0;
    };
    group.lanes = std::min(vector_bytes, max_positions_per_thread(loop()));
    while (group.lanes > 1 && !suits_all()) group.lanes /= 2;
  }

  /// The registers that a thread's loads fill.
  int loaded_words(const Tile& tile) const {
    int bits = 0;
    for (std::size_t i = 0; i < tags_.size(); ++i) {
      if (operand(i).role == Role::store) continue;
      const int width = operand(i).bits * operand(i).fields, lanes = groups_[tags_[i]].lanes;
      bits += is_vector(access_of(i)) ? std::max(width, 32 / lanes)
                                      : std::max(operand(i).bits, 32) * operand(i).fields;
    }
    return tile.volume() / block_threads * bits / 32;
  }

  /// A generous bound, padding and offsets included.
  int shared_bytes(const Tile& tile) const {
    const auto [x, y, z] = tile.sides;
    int bytes = static_cast<int>(tags_.size()) * (x + y + z) * 8;
    for (std::size_t i = 0; i < tags_.size(); ++i) {
      if (tags_[i] == 0) continue;
      const int padded_rows = tags_[i] == 1 ? z * std::max(y, 32) : std::max(z, 32);
      bytes += tile.volume() * bytes_of_fields(operand(i)) + 16 +
               padded_rows * std::max(bytes_of_fields(operand(i)), 4);
    }
    return bytes;
  }

  /// The overlap that lets tiles write whole sectors; 0 if they do so anyway, or cannot.
  int useful_halo() const {
    const Operand& leader = loop().leader();
    const int bytes = bytes_of_fields(leader);
    const auto stores = std::ranges::count(loop().operands, Role::store, &Operand::role);
    if (stores > 1 || leader.bits == 4 || leader.strides.back() != leader.fields ||
        sector_bytes % bytes != 0 || !knob("FW_HALO", 1))
      return 0;
    BitAddress misalignment = leader.address;
    std::int64_t dense_stride = leader.fields;
    for (std::size_t axis = loop().rank(); axis-- > 0;) {
      const bool continues_run =
          leader.strides[axis] == dense_stride &&
          std::ranges::count(groups_[0].axes, static_cast<std::int64_t>(axis)) != 0;
      if (continues_run) dense_stride *= loop().extents[axis];
      if (!continues_run) misalignment |= leader.strides[axis] * leader.bits;
    }
    return misalignment % (8 * sector_bytes) == 0 ? 0 : sector_bytes / bytes;
  }

  std::int64_t count_tiles(const Tile& tile, std::size_t g) const {
    return ceil_divide(groups_[g].size, tile.advance(g));
  }

  /// Weighs the threads that idle in cut tiles against the sectors that short runs waste.
  double estimate_time(const Tile& tile, bool splits_sectors) const {
    double slots = 1, waste = 1;
    for (std::size_t g = 0; g < groups_.size(); ++g) {
      const Group& group = groups_[g];
      slots *= static_cast<double>(count_tiles(tile, g) * tile.sides[g]) /
               static_cast<double>(group.size);
      if (group.guide == nullptr || count_tiles(tile, g) == 1) continue;
      const double run_bytes = tile.advance(g) * bytes_of_fields(*group.guide);
      waste += (g != 0           ? knob("FW_RBIAS", 32)
                : splits_sectors ? knob("FW_SPLIT", 96)
                                 : knob("FW_WBIAS", 40)) /
               run_bytes;
    }
    return waste * (1 + (slots - 1) * knob("FW_IDLE", 50) / 100);
  }

  bool is_valid(const Tile& tile) const {
    for (std::size_t g = 0; g < groups_.size(); ++g) {
      if (tile.sides[g] < groups_[g].lanes || tile.sides[g] > max_side) return false;
    }
    return (groups_[2].size > 1 || tile.sides[2] == 1) && 2 * tile.halo <= tile.sides[0];
  }

  /// The best of the largest tiles that the registers and shared memory hold.
  Tile choose_tile() {
    const int halo = useful_halo();
    int narrowest = 8;
    for (const Group& group : guided_groups())
      narrowest = std::min(narrowest, bytes_of_fields(*group.guide));
    const int wanted = knob(narrowest == 1   ? "FW_PER1"
                            : narrowest == 2 ? "FW_PER2"
                            : narrowest <= 4 ? "FW_PER4"
                                             : "FW_PER8",
                            knob("FW_PER", narrowest <= 2   ? 32
                                           : narrowest <= 4 ? 16
                                                            : 8));
    const int most =
        static_cast<int>(std::bit_floor(unsigned(std::max(768 / std::max(loop().cost, 1), 1))));
    for (int volume = block_threads * std::min(wanted, most);; volume /= 2) {
      const bool is_last = volume == block_threads;
      for (Group& group : groups_) group.lanes = std::min(group.lanes, volume / block_threads);
      if (!is_last && loaded_words({{volume, 1, 1}}) > knob("FW_TREG", 64)) continue;
      std::vector<std::pair<double, Tile>> all;
      for (int x = 2; x <= volume; x *= 2) {
        for (int y = 2; x * y <= volume; y *= 2) {
          for (int overlap = 0; overlap <= halo; overlap += std::max(halo, 1)) {
            const Tile tile{{x, y, volume / (x * y)}, overlap};
            if (!is_valid(tile) || shared_bytes(tile) > max_shared_bytes) continue;
            const double time = estimate_time(tile, overlap != halo);
            all.emplace_back(time, tile);
          }
        }
      }
      std::ranges::stable_sort(all, {}, &std::pair<double, Tile>::first);
      if (knob("FW_DEBUG", 0) && !all.empty()) {
        define("D_halo", halo);
        define("D_guided", guided_);
        define("D_s0", groups_[0].size);
        define("D_s1", groups_[1].size);
        define("D_s2", groups_[2].size);
        int t = 0;
        for (auto g : tags_) t = t * 10 + int(g) + 1;
        define("D_tags", t);
      }
      if (!all.empty())
        return all[std::min<std::size_t>(knob("FW_PICK", 0), all.size() - 1)].second;
      if (is_last) return Tile{{16, 16, 1}};
    }
  }

  void define_class(const Tile& tile) {
    constexpr std::array sides{"side0", "side1", "side2"}, lanes{"lanes0", "lanes1", "lanes2"};
    for (std::size_t g = 0; g < groups_.size(); ++g) define(sides[g], tile.sides[g]);
    for (std::size_t g = 0; g < groups_.size(); ++g) define(lanes[g], groups_[g].lanes);
    define("halo", tile.halo);
    define("first_axis1", std::ssize(groups_[0].axes));
    define("first_axis2", std::ssize(groups_[0].axes) + std::ssize(groups_[1].axes));
    for (std::size_t i = 0; i < tags_.size(); ++i)
      add_operand(access_of(i), static_cast<int>(tags_[i]));
  }

  void pass_geometry(const Tile& tile) {
    // A patch holds about as many tiles as the GPU runs at once.
    const std::int64_t patch_side = guided_ == 3 ? knob("FW_PATCH3", 10) : knob("FW_PATCH", 32);
    std::array<std::int64_t, 3> patches{}, patch_tiles{};
    std::int64_t blocks = 1;
    for (std::size_t g = 0; g < groups_.size(); ++g) {
      const std::int64_t tiles = count_tiles(tile, g);
      patches[g] = g < guided_ ? ceil_divide(tiles, g == 1 && guided_ == 2 ? knob("FW_PATCH1", 32)
                                                                           : patch_side)
                               : tiles;
      patch_tiles[g] = ceil_divide(tiles, patches[g]);
      blocks *= patches[g] * patch_tiles[g];
    }

    set_grid(blocks, 2 * loop().size());
    for (const Group& group : groups_) pass(group.size);
    for (const std::int64_t divisor :
         {patch_tiles[0], patch_tiles[1], patch_tiles[2], patches[0], patches[1]}) {
      pass_divisor(divisor);
    }
    for (const Group& group : groups_) {
      for (const std::size_t axis : group.axes) pass_divisor(loop().extents[axis]);
    }
    for (const Operand& each : loop().operands) {
      for (const Group& group : groups_) {
        for (const std::size_t axis : group.axes) pass(each.strides[axis]);
      }
    }
  }

  std::array<Group, 3> groups_;
  /// How many groups have a guide.
  std::size_t guided_ = 1;
  /// For each operand, its group.
  std::vector<std::size_t> tags_;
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
