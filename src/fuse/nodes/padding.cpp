// A padded view loads its source under a mask, so no kernel stores the borders.
//
// An address is a slice plus an offset, as for a gather. Along a row the slice stands still and the
// offset steps evenly, so a back end can load whole vectors. With a constant border, the slice is
// the same everywhere. Otherwise the padded axis with the least stride is the inner one, and the
// others choose the slice. A border that repeats elements of the row is one more such load.

#include <numeric>

#include "fuse/cost_model.hpp"
#include "fuse/rules.hpp"
#include "ops/catalogue.hpp"
#include "ops/indexing.hpp"

namespace fusewise::fuse {
namespace {

using ops::Code;

bool is_only_mask(const Node& pad) {
  return pad.dtype == bool_ && node_of(pad.inputs[0]).as<Node::Index>() != nullptr;
}

/// Adds the terms of one use, which under a window is one tap.
class Tap {
 public:
  Tap(Builder& builder, Handle vertex, const Use& use)
      : builder_(builder),
        vertex_(vertex),
        use_(use),
        node_(builder.partition.dag.node(vertex)),
        mode_(node_.as<Node::MaskedView>()->mode) {
    if (std::ranges::max(node_.shape) > INT32_MAX / 2) coordinate_dtype_ = int64;
    for (std::size_t axis = 0; mode_ == PadMode::constant && axis < node_.shape.size(); ++axis) {
      if (is_padded(axis) && sides_reached(axis) != std::pair(false, false))
        require_within(axis, coordinate_along(axis));
    }
  }

  TermId build() {
    if (is_only_mask(node_))
      return mask_ ? *mask_ : apply(Code::positive, bool_, {constant(Purpose::inside, 0, 1)});
    find_slice();
    if (mode_ == PadMode::constant) return with_constant(fetch(inside));
    const auto [is_before, is_after] = inner_ ? sides_reached(*inner_) : std::pair(false, false);
    if (!is_before && !is_after) return with_constant(fetch(inside));
    const std::size_t axis = *inner_;
    const TermId coordinate = coordinate_along(axis);
    require_within(axis, coordinate);
    TermId element = fetch(inside);

    const std::int64_t last = extent(axis) - 1;
    const std::int64_t step = mode_ == PadMode::wrap ? 1 : mode_ == PadMode::reflect ? -1 : 0;
    if (is_before) {
      const TermId mask =
          apply(Code::less, coordinate_dtype_, {coordinate, constant(Purpose::zero, axis, 0)});
      element = with_border(element, mask, {Purpose::before, step > 0 ? last + 1 : 0, step});
    }
    if (is_after) {
      const TermId mask = apply(Code::greater_equal, coordinate_dtype_, {coordinate, count(axis)});
      const Piece border{Purpose::after, step > 0 ? -last - 1 : (1 - step) * last, step};
      element = with_border(element, mask, border);
    }
    return element;
  }

 private:
  enum class Purpose : std::uint8_t { zero, extent, stride, start, inside, before, after };

  /// Where coordinate `c` of the inner axis reads `origin + step * c`.
  struct Piece {
    Purpose purpose;
    std::int64_t origin;
    std::int64_t step;
  };
  static constexpr Piece inside{Purpose::inside, 0, 1};

  std::int64_t extent(std::size_t axis) const { return node_.inputs[0].shape()[axis]; }
  std::int64_t start(std::size_t axis) const {
    return node_.as<Node::MaskedView>()->view->sources[axis].start;
  }
  std::int64_t stride(std::size_t axis) const {
    return memory_.strides[axis] * memory_.kernel_address_step();
  }
  bool is_padded(std::size_t axis) const { return node_.shape[axis] != extent(axis); }

  /// Whether a border may go through the elements more than once.
  bool repeats(std::size_t axis) const {
    const std::int64_t after = node_.shape[axis] + start(axis) - extent(axis);
    return (mode_ == PadMode::reflect || mode_ == PadMode::wrap) &&
           std::max(-start(axis), after) >= extent(axis);
  }

  TermId apply(Code code, DType dtype, std::initializer_list<TermId> inputs) {
    const ops::Row& row = ops::row(code);
    return builder_.add_compute(use_.group, {&row.definition, 0, {dtype, dtype, dtype}},
                                row.typing == ops::Typing::predicate ? bool_ : dtype, inputs);
  }

  TermId constant(Purpose purpose, std::size_t axis, std::int64_t value) {
    // Masks depend on no memory, so the pads of one kernel share them.
    const bool is_of_mask = purpose == Purpose::start || purpose == Purpose::extent;
    return builder_.find_constant(use_.group, is_of_mask ? none : vertex_,
                                  static_cast<std::size_t>(purpose) * max_rank + axis, value);
  }
  TermId count(std::size_t axis) { return constant(Purpose::extent, axis, extent(axis)); }

  TermId index(const Layout& layout) {
    return builder_.find_index(
        use_.group,
        {.role = Role::index, .bits = 64, .address = layout.offset, .strides = layout.strides});
  }

  /// The index into one axis of the source, at each position of the loop.
  Layout locate_coordinates(std::size_t axis) {
    Layout layout{node_.shape, Strides::filled(node_.shape.size(), 0), start(axis)};
    layout.strides[axis] = 1;
    return builder_.locate(use_.group, use_.map, layout);
  }

  /// The taps share their positions, and differ by a scalar.
  TermId coordinate_along(std::size_t axis) {
    Layout positions = locate_coordinates(axis);
    const TermId start = constant(Purpose::start, axis, std::exchange(positions.offset, 0));
    return apply(Code::add, coordinate_dtype_, {index(positions), start});
  }

  void find_slice() {
    source_ = builder_.partition.sources[use_.source];
    memory_ = builder_.operand_of(Role::gather, source_, vertex_);
    slice_ = builder_.find_words(use_.group, {memory_, source_.layout.shape, 0});
    if (mode_ == PadMode::constant) return;
    for (std::size_t axis = 0; axis < node_.shape.size(); ++axis) {
      if (is_padded(axis) && !repeats(axis) &&
          (!inner_ || std::abs(stride(axis)) <= std::abs(stride(*inner_))))
        inner_ = axis;
    }
    for (std::size_t axis = 0; axis < node_.shape.size(); ++axis) {
      if (is_padded(axis) && axis != inner_) step_along(axis);
    }
  }

  /// Whether the loop reads before the first element of an axis, and after the last.
  std::pair<bool, bool> sides_reached(std::size_t axis) {
    const auto [shape, strides, offset] = locate_coordinates(axis);
    const BitRange range = Footprint{offset, 1, shape, strides}.range();
    return {range.begin<0, range.end> extent(axis)};
  }

  void require_within(std::size_t axis, TermId coordinate) {
    const DType as_unsigned = coordinate_dtype_ == int32 ? uint32 : uint64;
    const TermId own = apply(Code::less, as_unsigned, {coordinate, count(axis)});
    mask_ = mask_ ? apply(Code::bitwise_and, bool_, {*mask_, own}) : own;
  }

  void step_along(std::size_t axis) {
    TermId coordinate = index(locate_coordinates(axis));
    if (sides_reached(axis) != std::pair(false, false)) {
      // A lone element has no period to be reflected with.
      const PadMode mode = extent(axis) == 1 ? PadMode::edge : mode_;
      const ops::Application fold{&ops::fold_definition,
                                  ops::fold_options(mode, repeats(axis)),
                                  {coordinate_dtype_, coordinate_dtype_}};
      coordinate = builder_.add_compute(use_.group, fold, coordinate_dtype_,
                                        std::array{coordinate, count(axis)});
    }
    slice_ = apply(Code::fma, int64,
                   {coordinate, constant(Purpose::stride, axis, stride(axis)), slice_});
  }

  /// A slice and an offset. The offset starts at 0, so that all the taps share it.
  std::vector<TermId> address_of(const Piece& piece) {
    Layout layout{node_.shape, {}};
    std::int64_t alignment = builder_.partition.dag.request.backend.alignment();
    for (std::size_t axis = 0; axis < node_.shape.size(); ++axis) {
      const bool is_in_offset = !is_padded(axis) || axis == inner_ || mode_ == PadMode::constant;
      const Piece& own = axis == inner_ ? piece : inside;
      layout.strides.push_back(is_in_offset ? own.step * stride(axis) : 0);
      if (is_in_offset) layout.offset += (own.origin + own.step * start(axis)) * stride(axis);
      if (is_padded(axis)) alignment = std::gcd(alignment, stride(axis));
    }
    layout = builder_.locate(use_.group, use_.map, layout);

    Operand offset{.role = Role::index, .bits = 64, .strides = layout.strides};
    if (!is_complex(source_.dtype) && memory_.bits >= 8) {
      offset.indexed_bytes = static_cast<std::uint8_t>(memory_.bits / 8);
      offset.indexed_alignment =
          static_cast<std::uint8_t>(std::gcd(alignment, memory_.address / 8 + layout.offset));
    }
    return {apply(Code::add, int64, {slice_, constant(piece.purpose, 0, layout.offset)}),
            builder_.find_index(use_.group, offset)};
  }

  TermId fetch(const ops::Definition& definition, std::span<const TermId> inputs) {
    return builder_.add_compute(use_.group, {&definition, 0, {uint64, int64, bool_, source_.dtype}},
                                source_.dtype, inputs);
  }

  TermId fetch(const Piece& piece) {
    std::vector<TermId> inputs = address_of(piece);
    if (mask_) inputs.push_back(*mask_);
    return fetch(ops::fetch_where_definition, inputs);
  }

  TermId choose(TermId mask, TermId a, TermId b, DType dtype, bool keeps_bits) {
    const DType held = keeps_bits ? dtype : traits(dtype).compute;
    const ops::Application choice{
        &ops::choose_definition, keeps_bits ? ops::choose_keeps_bits : 0, {bool_, held, held}};
    return builder_.add_compute(use_.group, choice, dtype, std::array{mask, a, b});
  }

  TermId with_border(TermId element, TermId mask, const Piece& border) {
    std::vector<TermId> inputs = address_of(border);
    // An edge is one element, which a row loads once.
    if (border.step == 0)
      return choose(mask, fetch(ops::fetch_where_definition, inputs), element, source_.dtype, true);
    inputs.insert(inputs.end(), {mask, element});
    return fetch(ops::fetch_instead_definition, inputs);
  }

  TermId with_constant(TermId element) {
    const DType dtype = node_.dtype;
    if (mask_ && node_.inputs.size() > 1) {
      return choose(*mask_, element, builder_.input_of(use_, vertex_, 1, dtype), dtype,
                    node_.keeps_bits);
    }
    if (node_.keeps_bits) return element;
    return builder_.add_compute(use_.group,
                                {&ops::row(Code::positive).definition, 0, {traits(dtype).compute}},
                                dtype, std::array{element});
  }

  Builder& builder_;
  Handle vertex_;
  const Use& use_;
  const Node& node_;
  PadMode mode_;
  Place source_ = {};
  Operand memory_;
  /// Absent for a constant border, and if every padded axis repeats.
  std::optional<std::size_t> inner_;
  DType coordinate_dtype_ = int32;
  TermId slice_ = 0;
  /// Where the coordinates so far are inside the source, if any can leave it.
  std::optional<TermId> mask_;
};

/// Large windows read each element so often that plain loads repay a padded copy. The taps of a
/// small one share part of their work.
bool is_worth_storing(const Partition& partition, Handle vertex, const Group& group) {
  constexpr std::int64_t min_repeats = 8, min_repeats_with_taps = 16;
  const std::int64_t size = element_count(group.shape);
  const std::int64_t padded = element_count(partition.dag.node(vertex).shape);
  const std::int64_t taps = std::ranges::distance(partition.uses_of[vertex]);
  const std::int64_t least = partition.dag.request.backend.kernel_cost();
  return (size >= least && size / min_repeats >= padded) ||
         (size / min_repeats_with_taps >= ceil_divide(std::max(padded, least), taps));
}

/// Taps that are views of one formula share a copy of it.
Place provide_source(Partition& partition, Handle vertex, int level) {
  const Dag& dag = partition.dag;
  const Node& node = dag.node(vertex);
  const auto* window = node.as<Node::Window>();
  if (dag.find_stored(vertex)) return partition.provide_memory(vertex, level);
  if (node.as_view() == nullptr && window == nullptr) {
    const Layout layout{node.shape, partition.temporary_strides(vertex, node.shape)};
    return partition.provide_copy(vertex, temporary_dtype(node), node.shape, layout, level);
  }
  const Node& source = dag.node(dag.input(vertex, 0));
  constexpr std::int64_t max_waste = 16;
  if (source.as<Node::Window>() == nullptr &&
      element_count(source.shape) / max_waste > element_count(node.shape))
    return partition.provide_memory(vertex, level);
  Place place = provide_source(partition, dag.input(vertex, 0), level);
  place.layout = window != nullptr ? window->of(place.layout) : node.as_view()->of(place.layout);
  return place;
}

class PaddingRules final : public Rules {
  /// It costs about as much as the load that would replace it.
  Facts analyze(const Dag& /*dag*/, Handle /*vertex*/) const override { return {}; }

  /// The kernels of products, attention and sorts compute past the ends of their loops.
  bool fits(const Partition& partition, Handle vertex, const Use& use) const override {
    const Group& group = partition.groups[use.group];
    return group.follows == none && group.product == none && !group.is_absorbed() &&
           group.scalars < max_scalars && !is_worth_storing(partition, vertex, group);
  }

  void expand(Partition& partition, Handle vertex, Handle use) const override {
    const Node& node = partition.dag.node(vertex);
    const Handle group = partition.uses[use].group;
    ++partition.groups[group].scalars;
    if (!is_only_mask(node)) {
      partition.groups[group].cost += ops::fetch_where_definition.cost;
      ++partition.groups[group].operands;
      const Place source =
          provide_source(partition, partition.dag.input(vertex, 0), partition.groups[group].level);
      partition.uses[use].source = append(partition.sources, source);
    }
    if (node.inputs.size() > 1) {
      partition.use_input(
          vertex, use, 1,
          partition.maps.through_broadcast(partition.uses[use].map, node.shape, {}));
    }
  }

  TermId build(Builder& builder, Handle vertex, const Use& use) const override {
    return Tap(builder, vertex, use).build();
  }
};

}  // namespace

const Rules& rules_for(const Node::MaskedView& /*kind*/) { return instance<PaddingRules>; }

}  // namespace fusewise::fuse
