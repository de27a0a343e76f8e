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
  // Elements this near share sectors, and several taps would each be staged.
  const bool has_taps = std::ranges::any_of(loop.operands, [&](const Operand& other) {
    return other.rereads >= 0 && other.anchor == operand.anchor;
  });
  if (has_taps && std::abs(operand.strides.back()) * operand.bits <= 8 * vector_bytes)
    return std::nullopt;
  // Runs of a whole sector are read as well where they are.
  return operand.fields == 1 ? crossing_axis(loop, operand, sector_bytes) : std::nullopt;
}

/// Axes that the kernel flattens to one index.
struct Mode {
  /// The operand whose order it follows; null for a mode of leftover axes.
  const Operand* reference = nullptr;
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
    start_modes();
    assign_remaining_axes();
    for (std::size_t m = 0; m < ordered_count_; ++m) choose_lanes(m);
    const TileShape tile = choose_tile();
    define_class(tile);
    add_arguments(tile);
  }

 private:
  std::span<Mode> ordered_modes() { return std::span(modes_).first(ordered_count_); }
  const Operand& operand(std::size_t i) const { return loop().operands[i]; }

  /// Starts a mode for each of the orders in which most bytes move, and assigns the operands.
  void start_modes() {
    modes_[0].reference = &loop().leader();
    modes_[0].take(loop(), loop().inner());

    mode_of_.resize(loop().operands.size());
    std::vector<std::size_t> largest_first(mode_of_.size());
    std::iota(largest_first.begin(), largest_first.end(), 0);
    std::ranges::stable_sort(largest_first, std::greater(),
                             [&](std::size_t i) { return loop().bytes_of(operand(i)); });
    int staged_bytes = 0;
    for (const std::size_t i : largest_first) {
      const std::optional<std::size_t> axis = transposed_axis(loop(), operand(i));
      if (!axis || staged_bytes + bytes_of_fields(operand(i)) > max_staged_bytes) continue;
      std::size_t m = 1;
      while (m < ordered_count_ && modes_[m].first_axis() != *axis) ++m;
      if (m == modes_.size()) continue;
      if (m == ordered_count_) {
        modes_[ordered_count_++].reference = &operand(i);
        modes_[m].take(loop(), *axis);
      }
      mode_of_[i] = m;
      staged_bytes += bytes_of_fields(operand(i));
    }
  }

  /// The axis that follows a mode's in its reference's memory.
  std::optional<std::size_t> next_axis(const Mode& mode) const {
    const auto step = [&](std::size_t axis) { return std::abs(mode.reference->strides[axis]); };
    std::optional<std::size_t> next;
    for (std::size_t axis = 0; axis < loop().rank(); ++axis) {
      if (step(axis) <= step(mode.axes.back())) continue;
      if (!next || step(axis) < step(*next)) next = axis;
    }
    return next;
  }

  /// Each mode takes more axes, the shortest mode first, for as long as it stays one run of its
  /// reference's memory.
  void assign_remaining_axes() {
    const auto is_free = [&](std::size_t axis) {
      return std::ranges::none_of(modes_, [&](const Mode& mode) {
        return std::ranges::count(mode.axes, static_cast<std::int64_t>(axis)) != 0;
      });
    };
    const auto priority = [&](const Mode& mode) {
      const std::optional<std::size_t> axis = next_axis(mode);
      if (!axis || !is_free(*axis)) return 0.0;
      // A broken run costs a store more than a load.
      return (&mode == modes_.data() ? 4.0 : 1.0) / static_cast<double>(mode.size) /
             mode.reference->bits;
    };
    for (;;) {
      Mode& chosen = *std::ranges::max_element(ordered_modes(), {}, priority);
      if (priority(chosen) == 0) break;
      chosen.take(loop(), next_axis(chosen).value());
    }
    for (std::size_t axis = loop().rank(); axis-- > 0;) {
      if (is_free(axis)) modes_[2].take(loop(), axis);
    }
  }

  Access access_of(std::size_t i) const {
    const Mode& mode = modes_[mode_of_[i]];
    return choose_access(loop(), operand(i), mode.first_axis(), mode.lanes);
  }

  void choose_lanes(std::size_t m) {
    Mode& mode = modes_[m];
    const auto suits_all = [&] {
      for (std::size_t i = 0; i < mode_of_.size(); ++i) {
        if (mode_of_[i] != m || !is_bulk(loop(), operand(i))) continue;
        if (access_of(i) == Access::broadcast) continue;
        if (!is_vector(access_of(i)) || mode.lanes > widest_lanes(operand(i))) return false;
      }
      return loop().extents[mode.first_axis()] % mode.lanes == 0;
    };
    mode.lanes = std::min(vector_bytes, max_positions_per_thread(loop()));
    while (mode.lanes > 1 && !suits_all()) mode.lanes /= 2;
  }

  /// Notes whether the output's rows start within sectors, and the halo that can make up for it.
  void find_halo(TileProblem& problem) const {
    const Operand& leader = loop().leader();
    BitAddress misalignment = leader.address;
    for (const Mode& mode : std::span(modes_).subspan(1)) {
      for (const std::size_t axis : mode.axes) misalignment |= leader.strides[axis] * leader.bits;
    }
    problem.has_misaligned_rows = misalignment % (8 * sector_bytes) != 0;

    const int bytes = problem.output_bytes = bytes_of_fields(leader);
    const bool fills_sectors = leader.bits != 4 && leader.strides.back() == leader.fields &&
                               bytes < sector_bytes && sector_bytes % bytes == 0;
    const bool is_alone = std::ranges::count(loop().operands, Role::store, &Operand::role) == 1;
    // Storing single bytes is limited by instructions, which a halo would only add to.
    const bool is_worthwhile = problem.has_misaligned_rows && bytes * modes_[0].lanes > 1;
    if (fills_sectors && is_alone && is_worthwhile) problem.halo = sector_bytes / bytes;
  }

  TileProblem make_problem() const {
    TileProblem problem;
    problem.operands = static_cast<int>(mode_of_.size());
    problem.cost = loop().cost;
    problem.max_positions_per_thread = std::min(max_positions_per_thread(loop()), 32);
    for (std::size_t m = 0; m < modes_.size(); ++m) {
      problem.modes[m] = {modes_[m].size, modes_[m].lanes};
    }
    for (std::size_t i = 0; i < mode_of_.size(); ++i) {
      TileProblem::Mode& mode = problem.modes[mode_of_[i]];
      const int bytes = bytes_of_fields(operand(i));
      if (mode_of_[i] != 0) mode.staged += 1, mode.staged_bytes += bytes;
      if (operand(i).role == Role::index || access_of(i) == Access::broadcast) continue;
      problem.bytes += bytes;
      (operand(i).role == Role::store ? mode.stores : mode.loads) += 1;
      if (operand(i).role == Role::load) {
        problem.loaded_words += std::max(bytes / 4.0, 1.0 / mode.lanes);
      }
    }
    find_halo(problem);
    return problem;
  }

  TileShape choose_tile() {
    for (;;) {
      if (const std::optional<TileShape> tile = choose_tile_shape(make_problem())) return *tile;
      std::ranges::max_element(modes_, {}, &Mode::lanes)->lanes /= 2;
    }
  }

  void define_class(const TileShape& tile) {
    constexpr std::array sides{"side0", "side1", "side2"}, lanes{"lanes0", "lanes1", "lanes2"};
    for (std::size_t m = 0; m < modes_.size(); ++m) define(sides[m], tile.sides[m]);
    for (std::size_t m = 0; m < modes_.size(); ++m) define(lanes[m], modes_[m].lanes);
    define("halo", tile.halo);
    define("resident_blocks", tile.resident_blocks);

    define("first_axis1", std::ssize(modes_[0].axes));
    define("first_axis2", std::ssize(modes_[0].axes) + std::ssize(modes_[1].axes));
    for (std::size_t i = 0; i < mode_of_.size(); ++i) {
      OperandClass kind{.access = access_of(i), .mode = static_cast<std::uint8_t>(mode_of_[i])};
      for (std::size_t m = 0; m < modes_.size(); ++m) {
        const auto is_invariant = [&](std::size_t axis) { return operand(i).strides[axis] == 0; };
        if (std::ranges::all_of(modes_[m].axes, is_invariant)) kind.broadcast_modes |= 1U << m;
      }
      add_operand(kind);
    }
  }

  void add_arguments(const TileShape& tile) {
    // Blocks are rasterized by supertile. One holds about as many tiles as the GPU runs at once,
    // most of them along the output.
    const std::array most = ordered_count_ == 2 ? std::array{160, 8, 1} : std::array{16, 8, 8};
    std::array<std::int64_t, 3> supertiles{}, supertile_sides{};
    std::int64_t blocks = 1;
    for (std::size_t m = 0; m < modes_.size(); ++m) {
      const std::int64_t tiles = tile.count(m, modes_[m].size);
      supertiles[m] = ceil_divide(tiles, most[m]);
      supertile_sides[m] = ceil_divide(tiles, supertiles[m]);
      blocks *= supertiles[m] * supertile_sides[m];
    }

    Axes axes;
    Shape extents;
    for (const Mode& mode : modes_) {
      for (const std::int64_t axis : mode.axes) {
        axes.push_back(axis);
        extents.push_back(loop().extents[axis]);
      }
    }

    constexpr auto divisor = Arguments::Type::divisor;
    Arguments& arguments = define_launch(blocks, 2 * loop().size());
    arguments.add_array("mode_sizes", 3,
                        std::array{modes_[0].size, modes_[1].size, modes_[2].size});
    // The digits of a block's number: its tile within a supertile along each mode, then its
    // supertile.
    arguments.add_array("supertile_sides", 3, supertile_sides, divisor);
    arguments.add_array("supertiles", 2, std::span(supertiles).first(2), divisor);
    // Mode by mode, innermost first.
    arguments.add_array("extents", loop().rank(), extents, divisor);
    arguments.add_strides(loop().operands, axes);
  }

  std::array<Mode, 3> modes_;
  /// How many modes follow the order of an operand.
  std::size_t ordered_count_ = 1;
  /// For each operand, its mode.
  std::vector<std::size_t> mode_of_;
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
