// Fits a loop to tile.cuh.

#include "cuda/map/tile.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "cuda/codegen/skeleton.hpp"
#include "cuda/map/tile_shape.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Loop;
using kernel::Operand;
using kernel::Role;

constexpr std::string_view source =
#include "tile.cuh.inc"
    ;

/// For each position, so that even the smallest tile fits in shared memory.
constexpr int max_staged_bytes = 40;
constexpr std::int64_t min_tiled_size = 1024;

int bytes_of_fields(const Operand& operand) {
  return std::max(operand.bits * operand.fields / 8, 1);
}

std::optional<std::size_t> transposed_axis(const Loop& loop, const Operand& operand) {
  // Runs of a whole sector are read as well where they are.
  return operand.fields == 1 ? crossing_axis(loop, operand, sector_bytes) : std::nullopt;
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

class Tiles final : public Skeleton {
 public:
  explicit Tiles(Loop planned) : Skeleton(std::move(planned), "tiles", source) {
    seed_groups();
    deal_remaining_axes();
    for (std::size_t g = 0; g < guided_; ++g) choose_lanes(g);
    const TileShape tile = choose_tile();
    define_class(tile);
    pass_geometry(tile);
  }

 private:
  std::span<Group> guided_groups() { return std::span(groups_).first(guided_); }
  const Operand& operand(std::size_t i) const { return loop().operands[i]; }

  /// Starts a group for each of the orders in which most bytes move, and assigns the operands.
  void seed_groups() {
    groups_[0].guide = &loop().leader();
    groups_[0].take(loop(), loop().inner());

    group_of_.resize(loop().operands.size());
    std::vector<std::size_t> largest_first(group_of_.size());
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
      group_of_[i] = g;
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
      return (&group == groups_.data() ? 4.0 : 1.0) / static_cast<double>(group.size) /
             group.guide->bits;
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
    const Group& group = groups_[group_of_[i]];
    return choose_access(loop(), operand(i), group.first_axis(), group.lanes);
  }

  void choose_lanes(std::size_t g) {
    Group& group = groups_[g];
    const auto suits_all = [&] {
      for (std::size_t i = 0; i < group_of_.size(); ++i) {
        if (group_of_[i] != g || !is_bulk(loop(), operand(i))) continue;
        if (access_of(i) == Access::broadcast) continue;
        if (!is_vector(access_of(i)) || group.lanes > widest_lanes(operand(i))) return false;
      }
      return loop().extents[group.first_axis()] % group.lanes == 0;
    };
    group.lanes = std::min(vector_bytes, max_positions_per_thread(loop()));
    while (group.lanes > 1 && !suits_all()) group.lanes /= 2;
  }

  /// Notes whether the output's rows start within sectors, and the halo that can make up for it.
  void find_halo(TileProblem& problem) const {
    const Operand& leader = loop().leader();
    BitAddress misalignment = leader.address;
    for (const Group& group : std::span(groups_).subspan(1)) {
      for (const std::size_t axis : group.axes) misalignment |= leader.strides[axis] * leader.bits;
    }
    problem.has_misaligned_rows = misalignment % (8 * sector_bytes) != 0;

    const int bytes = problem.output_bytes = bytes_of_fields(leader);
    const bool fills_sectors = leader.bits != 4 && leader.strides.back() == leader.fields &&
                               bytes < sector_bytes && sector_bytes % bytes == 0;
    const bool is_alone = std::ranges::count(loop().operands, Role::store, &Operand::role) == 1;
    // Storing single bytes is limited by instructions, which a halo would only add to.
    const bool is_worthwhile = problem.has_misaligned_rows && bytes * groups_[0].lanes > 1;
    if (fills_sectors && is_alone && is_worthwhile) problem.halo = sector_bytes / bytes;
  }

  TileProblem pose_problem() const {
    TileProblem problem;
    problem.operands = static_cast<int>(group_of_.size());
    problem.cost = loop().cost;
    problem.max_positions_per_thread = std::min(max_positions_per_thread(loop()), 32);
    for (std::size_t g = 0; g < groups_.size(); ++g) {
      problem.groups[g] = {groups_[g].size, groups_[g].lanes};
    }
    for (std::size_t i = 0; i < group_of_.size(); ++i) {
      TileProblem::Group& group = problem.groups[group_of_[i]];
      const int bytes = bytes_of_fields(operand(i));
      if (group_of_[i] != 0) group.staged += 1, group.staged_bytes += bytes;
      if (operand(i).role == Role::index || access_of(i) == Access::broadcast) continue;
      problem.bytes += bytes;
      (operand(i).role == Role::store ? group.stores : group.loads) += 1;
      if (operand(i).role == Role::load) {
        problem.loaded_words += std::max(bytes / 4.0, 1.0 / group.lanes);
      }
    }
    find_halo(problem);
    return problem;
  }

  TileShape choose_tile() {
    for (;;) {
      if (const std::optional<TileShape> tile = choose_tile_shape(pose_problem())) return *tile;
      std::ranges::max_element(groups_, {}, &Group::lanes)->lanes /= 2;
    }
  }

  void define_class(const TileShape& tile) {
    constexpr std::array sides{"side0", "side1", "side2"}, lanes{"lanes0", "lanes1", "lanes2"};
    for (std::size_t g = 0; g < groups_.size(); ++g) define(sides[g], tile.sides[g]);
    for (std::size_t g = 0; g < groups_.size(); ++g) define(lanes[g], groups_[g].lanes);
    define("halo", tile.halo);
    define("resident_blocks", tile.resident_blocks);

    define("first_axis1", std::ssize(groups_[0].axes));
    define("first_axis2", std::ssize(groups_[0].axes) + std::ssize(groups_[1].axes));
    for (std::size_t i = 0; i < group_of_.size(); ++i) {
      OperandClass kind{access_of(i), static_cast<std::uint8_t>(group_of_[i])};
      for (std::size_t g = 0; g < groups_.size(); ++g) {
        const auto stays = [&](std::size_t axis) { return operand(i).strides[axis] == 0; };
        if (std::ranges::all_of(groups_[g].axes, stays)) kind.still |= 1U << g;
      }
      add_operand(kind);
    }
  }

  void pass_geometry(const TileShape& tile) {
    // A patch holds about as many tiles as the GPU runs at once, and most along the output.
    const std::array most = guided_ == 2 ? std::array{160, 8, 1} : std::array{16, 8, 8};
    std::array<std::int64_t, 3> patches{}, patch_tiles{};
    std::int64_t blocks = 1;
    for (std::size_t g = 0; g < groups_.size(); ++g) {
      const std::int64_t tiles = tile.count(g, groups_[g].size);
      patches[g] = ceil_divide(tiles, most[g]);
      patch_tiles[g] = ceil_divide(tiles, patches[g]);
      blocks *= patches[g] * patch_tiles[g];
    }

    set_grid(blocks, 2 * loop().size());
    for (const Group& group : groups_) pass(group.size);
    for (const std::int64_t tiles : patch_tiles) pass_divisor(tiles);
    for (const std::int64_t count : std::span(patches).first(2)) pass_divisor(count);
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
  std::vector<std::size_t> group_of_;
};

}  // namespace

bool needs_tiles(const Loop& loop) {
  return loop.rank() > 1 && !loop.scatters && loop.size() >= min_tiled_size &&
         std::ranges::any_of(loop.operands, [&](const Operand& operand) {
           return transposed_axis(loop, operand).has_value();
         });
}

std::unique_ptr<kernel::Schedule> schedule_tiles(Loop loop) {
  return std::make_unique<Tiles>(std::move(loop));
}

}  // namespace fusewise::gpu
