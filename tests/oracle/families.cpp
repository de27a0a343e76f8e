#include "oracle/families.hpp"

namespace fusewise::oracle {
namespace {

/// Multiples of a vector, primes, and lengths beside a power of two, up to `limit`.
std::int64_t extent(Dice& dice, std::int64_t limit) {
  const std::int64_t choice =
      dice.pick({dice.between(1, limit), dice.between(1, 9), 8 * dice.between(1, limit / 8 + 1),
                 16 * dice.between(1, limit / 16 + 1),
                 dice.pick<std::int64_t>({7, 13, 31, 67, 127, 131, 257, 331, 1021}),
                 (std::int64_t{16} << dice.between(0, 6)) + dice.between(-1, 1)});
  return choice <= limit ? choice : dice.between(1, limit);
}

/// At most `limit` elements. The axes draw their extents in a random order.
Shape shape_within(Dice& dice, std::int64_t rank, std::int64_t longest, std::int64_t limit) {
  Shape shape = Shape::filled(static_cast<std::size_t>(rank), 1);
  for (const std::int64_t axis : dice.permutation(shape.size())) {
    shape[axis] = extent(dice, std::min(longest, limit / count(shape)));
  }
  return shape;
}

Shape line(Dice& dice) { return shape_within(dice, dice.between(1, 2), 5000, 20000); }
Shape rows(Dice& dice) { return shape_within(dice, dice.between(2, 3), 600, 20000); }
Shape tiles(Dice& dice) { return shape_within(dice, dice.pick({2, 2, 3, 3, 4}), 340, 60000); }

Shape small(Dice& dice) {
  Shape shape = shape_within(dice, dice.between(0, 4), 70, 2000);
  if (!shape.empty() && dice.percent(3)) shape[dice.below(shape.size())] = 0;
  return shape;
}

/// Pixels or pairs: one axis of 2 to 4, which is the last or the one before.
Shape channels(Dice& dice) {
  Shape shape = shape_within(dice, dice.between(1, 2), 1100, 6000);
  shape.push_back(dice.between(2, 4));
  if (dice.percent(40)) std::swap(shape.back(), shape[shape.size() - 2]);
  return shape;
}

Shape many_axes(Dice& dice) {
  Shape shape;
  for (std::int64_t rank = dice.between(5, 14); rank > 0; --rank) {
    shape.push_back(count(shape) > 3000 ? 1 : dice.pick({1, 2, 2, 2, 3, 3, 5, 8}));
  }
  return shape;
}

Shape large_matrix(Dice& dice) {
  const std::int64_t columns = dice.pick({1024, 1021, 1544, 4099});
  return {(std::int64_t{1} << dice.between(20, 22)) / columns + dice.between(0, 8), columns};
}

Shape large_image(Dice& dice) { return {dice.between(3, 6), 256 * dice.between(400, 500), 3}; }

}  // namespace

// clang-format off
const std::vector<Family>& families() {
  static const std::vector<Family> table = {
    {.name = "flat", .shape = line, .depth = 4},
    {.name = "misaligned", .shape = line, .padded = 30, .misaligned = 70},
    {.name = "rows", .shape = rows, .padded = 70, .misaligned = 15, .broadcast = 10},
    {.name = "broadcast", .shape = rows, .padded = 10, .broadcast = 70},
    {.name = "stepped", .shape = rows, .padded = 20, .misaligned = 20, .stepped = 40, .interleaved = 20},
    {.name = "channels", .shape = channels, .permuted = 40, .padded = 5, .misaligned = 10, .stepped = 3,
     .broadcast = 30, .joined = 10, .interleaved = 30},
    {.name = "transposed", .shape = tiles, .depth = 2, .permuted = 70, .broadcast = 15},
    {.name = "ragged_transposed", .shape = tiles, .depth = 2, .permuted = 70, .padded = 40,
     .misaligned = 40, .stepped = 10, .broadcast = 15},
    {.name = "high_rank", .shape = many_axes, .permuted = 60, .padded = 20, .stepped = 10, .broadcast = 30},
    {.name = "views", .shape = small, .depth = 5, .permuted = 20, .broadcast = 20, .viewed = 45},
    {.name = "joins", .shape = small, .depth = 4, .permuted = 15, .broadcast = 15, .viewed = 20, .joined = 35},
    {.name = "overlap", .shape = rows, .permuted = 20, .padded = 15, .misaligned = 20, .stepped = 10,
     .broadcast = 15, .viewed = 15, .joined = 5, .overlapping = 80},
    {.name = "packed", .shape = rows, .dtypes = {int4, uint4, int4, uint4, int8, float16}, .depth = 2,
     .permuted = 20, .padded = 30, .misaligned = 30, .stepped = 15, .broadcast = 15, .viewed = 10,
     .joined = 10, .overlapping = 15, .interleaved = 20},
    {.name = "complex", .shape = rows, .dtypes = {complex64, complex128, complex64, float32, int16},
     .permuted = 30, .padded = 20, .misaligned = 30, .stepped = 15, .broadcast = 20},
    {.name = "everything", .shape = small, .depth = 4, .permuted = 40, .padded = 30, .misaligned = 30,
     .stepped = 25, .broadcast = 30, .viewed = 25, .joined = 10, .overlapping = 30, .interleaved = 20},
  };
  return table;
}

const std::vector<Family>& large_families() {
  static const std::vector<Family> table = {
    {.name = "rows", .shape = large_matrix, .dtypes = {float32, float64, int64}, .depth = 1,
     .padded = 25, .misaligned = 40, .broadcast = 25, .overlapping = 20},
    {.name = "transposed", .shape = large_matrix, .dtypes = {float16, float32, float64}, .depth = 1,
     .permuted = 80, .misaligned = 20},
    {.name = "packed", .shape = large_matrix, .dtypes = {uint4, int4}, .depth = 1,
     .permuted = 20, .padded = 30, .misaligned = 50},
    {.name = "channels", .shape = large_image, .dtypes = {uint8, float16, float32}, .depth = 1,
     .permuted = 50, .broadcast = 40},
  };
  return table;
}

const std::vector<Family>& reduction_families() {
  static const std::vector<Family> table = {
    {.name = "reduced_rows", .shape = line, .dtypes = {float32, float32, bfloat16, float16, float64},
     .depth = 2, .padded = 20, .misaligned = 20, .broadcast = 25, .reduced = 35, .overlapping = 20},
    {.name = "reduced_layouts", .shape = rows, .depth = 1, .permuted = 50, .padded = 30, .misaligned = 30,
     .stepped = 25, .broadcast = 25, .reduced = 20, .overlapping = 20, .interleaved = 20},
    {.name = "reduced_channels", .shape = channels, .depth = 1, .permuted = 30, .padded = 5,
     .misaligned = 10, .broadcast = 25, .joined = 10, .reduced = 20, .interleaved = 30},
    {.name = "reduced_everything", .shape = small, .depth = 2, .permuted = 30, .padded = 20,
     .misaligned = 20, .stepped = 15, .broadcast = 30, .viewed = 30, .joined = 15, .reduced = 30,
     .overlapping = 30, .interleaved = 20},
    {.name = "accumulated_rows", .shape = rows, .depth = 2, .permuted = 30, .padded = 20,
     .misaligned = 20, .stepped = 15, .broadcast = 25, .accumulated = 60, .overlapping = 30},
    {.name = "accumulated_everything", .shape = small, .depth = 3, .permuted = 30, .padded = 20,
     .misaligned = 20, .stepped = 15, .broadcast = 30, .viewed = 30, .joined = 10, .reduced = 15,
     .accumulated = 45, .overlapping = 30, .interleaved = 20},
    {.name = "windowed_rows", .shape = rows, .depth = 1, .permuted = 20, .padded = 20,
     .misaligned = 20, .stepped = 10, .windowed = 90, .overlapping = 20},
    {.name = "windowed_everything", .shape = small, .depth = 2, .permuted = 30, .padded = 20,
     .misaligned = 20, .stepped = 15, .broadcast = 30, .viewed = 30, .joined = 15, .windowed = 50,
     .overlapping = 30, .interleaved = 20},
  };
  return table;
}

const std::vector<Family>& sort_families() {
  static const std::vector<Family> table = {
    {.name = "sorted_rows", .shape = line, .dtypes = {float32, float32, bfloat16, float64, int32, uint8},
     .depth = 2, .padded = 20, .misaligned = 20, .broadcast = 25, .sorted = 60, .overlapping = 30},
    {.name = "sorted_layouts", .shape = rows, .depth = 2, .permuted = 50, .padded = 30, .misaligned = 30,
     .stepped = 25, .broadcast = 25, .sorted = 60, .overlapping = 20, .interleaved = 20},
    {.name = "sorted_everything", .shape = small, .depth = 3, .permuted = 30, .padded = 20,
     .misaligned = 20, .stepped = 15, .broadcast = 30, .viewed = 25, .joined = 10, .reduced = 15,
     .accumulated = 15, .sorted = 45, .overlapping = 30, .interleaved = 20},
  };
  return table;
}
// clang-format on

Placement random_placement(Dice& dice, const Family& family, DType dtype, const Shape& shape) {
  Placement placement{std::make_shared<Bytes>(), dtype, shape, shape};
  const bool is_permuted = dice.percent(family.permuted);
  const Axes order = dice.permutation(shape.size());
  std::int64_t stride = 1;
  for (std::size_t level = shape.size(); level-- > 0;) {
    const std::size_t axis = is_permuted ? order[level] : level;
    const bool has_room = stride < 4 * count(shape);
    if (has_room && dice.percent(family.stepped)) stride *= dice.between(2, 4);
    const bool is_reversed = dice.percent(family.stepped);
    const std::int64_t length = std::max<std::int64_t>(shape[axis], 1);
    placement.strides[axis] = is_reversed ? -stride : stride;
    if (is_reversed) placement.offset += (length - 1) * stride;
    stride *= length;
    if (has_room && dice.percent(family.padded)) {
      stride = dice.percent(family.misaligned + 20) ? stride + dice.between(1, 7)
                                                    : (stride / 32 + 1) * 32;
    }
  }
  if (dice.percent(family.misaligned)) placement.offset += dice.between(1, 17);
  return placement;
}

}  // namespace fusewise::oracle
