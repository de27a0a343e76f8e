#include "fuse/index_maps.hpp"

namespace fusewise::fuse {

Handle IndexMaps::through(Handle map, const View& view, const Shape& source) {
  if (map == none) return add({view});
  Step next = all_[map];
  next.view = next.view.of(view);
  const bool is_direct =
      next.is_last() && next.view.shape == source && next.view == View::identity(source);
  return is_direct ? none : add(next);
}

Handle IndexMaps::through_reshape(Handle map, const Shape& shape, const Shape& source,
                                  Handle source_vertex) {
  return add({View::identity(source), source_vertex, shape, map});
}

Handle IndexMaps::through_window(Handle map, const Window& window, const Shape& source) {
  return add({.view = View::identity(source), .outer = map, .window = window});
}

bool IndexMaps::same(Handle a, Handle b) const {
  if (a == b || a == none || b == none) return a == b;
  return all_[a].view == all_[b].view && all_[a].source_vertex == all_[b].source_vertex &&
         all_[a].reshaped == all_[b].reshaped && all_[a].window == all_[b].window &&
         same(all_[a].outer, all_[b].outer);
}

int IndexMaps::count_reshapes(Handle map) const {
  if (map == none) return 0;
  return (all_[map].source_vertex != none ? 1 : 0) + count_reshapes(all_[map].outer);
}

Handle IndexMaps::follow(Handle map, Layout& layout) const {
  for (; map != none; map = all_[map].outer) {
    const Step& step = all_[map];
    layout = step.view.of(layout);
    if (step.window) layout = step.window->of(layout);
    if (step.source_vertex == none) continue;
    const std::optional<Layout> reshaped = try_reshape(layout, step.reshaped);
    if (!reshaped) return map;
    layout = *reshaped;
  }
  return none;
}

Handle IndexMaps::locate(Handle map, Layout& layout) const {
  const Handle obstacle = follow(map, layout);
  return obstacle != none ? all_[obstacle].source_vertex : none;
}

bool IndexMaps::pass(const Step& step, Layout& layout) const {
  const std::optional<Layout> reshaped = try_reshape(layout, step.reshaped);
  return reshaped && follow(step.outer, layout = *reshaped) == none;
}

std::optional<IndexMaps::Repeating> IndexMaps::pass_repeating(const Step& step,
                                                              const Layout& layout,
                                                              const Axes& inner,
                                                              AxisSet allowed) const {
  // Counted in fractions of an element, each inner axis merges with the one before it.
  std::int64_t fractions = 1;
  for (const std::size_t axis : inner) fractions *= layout.shape[axis];
  Layout fine{layout.shape, layout.strides, layout.offset * fractions};
  for (std::int64_t& stride : fine.strides) stride *= fractions;
  for (const std::size_t axis : inner)
    fine.strides[axis] = fine.strides[axis - 1] / layout.shape[axis];
  Repeating found{fine, {}};
  if (!pass(step, found.layout)) return std::nullopt;
  const Shape& shape = found.layout.shape;
  found.repeats = Dims::filled(shape.size(), 1);

  for (const std::size_t axis : inner) {
    // This steps only along the merged axis, and so shows which axis of the loop it becomes.
    const std::int64_t repeat = layout.shape[axis];
    Layout probe{layout.shape, Strides::filled(layout.shape.size(), 0)};
    probe.strides[axis] = 1;
    probe.strides[axis - 1] = repeat;
    if (!pass(step, probe) || probe.offset % repeat != 0) return std::nullopt;
    for (std::size_t own = 0; own < shape.size(); ++own) {
      if (shape[own] == 1 || probe.strides[own] % repeat == 0) continue;
      if (!allowed[own] || probe.strides[own] != 1 ||
          found.layout.strides[own] != fine.strides[axis])
        return std::nullopt;
      allowed.reset(own);
      found.repeats[own] = repeat;
    }
    if (std::ranges::count(probe.strides, 1) != 1) return std::nullopt;
  }
  for (std::size_t own = 0; own < shape.size(); ++own)
    found.layout.strides[own] = found.layout.strides[own] * found.repeats[own] / fractions;
  found.layout.offset /= fractions;
  return found;
}

std::optional<IndexMaps::Repeating> IndexMaps::locate_repeating(Handle map, Layout layout,
                                                                AxisSet allowed) const {
  constexpr std::int64_t max_repeat = 1 << 12;
  const Step& obstacle = all_[follow(map, layout)];
  std::vector<Axes> choices;
  for (std::size_t axis = 1; axis < layout.shape.size() && allowed.any(); ++axis) {
    const std::int64_t repeat = layout.shape[axis];
    if (layout.strides[axis] != 0 || layout.strides[axis - 1] == 0 || repeat % repeat_unit != 0 ||
        repeat > max_repeat) {
      continue;
    }
    const auto number = static_cast<std::int64_t>(axis);
    for (const Axes& earlier : std::vector(choices)) {
      if (earlier.size() < allowed.count()) choices.push_back({earlier[0], number});
    }
    choices.push_back({number});
  }
  for (const Axes& inner : choices) {
    if (std::optional<Repeating> found = pass_repeating(obstacle, layout, inner, allowed))
      return found;
  }
  return std::nullopt;
}

std::vector<std::pair<Layout, Layout>> split_pages(const Layout& layout) {
  std::vector<std::pair<Layout, Layout>> splits;
  const std::size_t rank = layout.shape.size();
  for (std::size_t pages = 0; pages < rank; ++pages) {
    if (layout.strides[pages] != 0 || layout.shape[pages] == 1) continue;
    for (std::size_t within = 0; within < rank; ++within) {
      if (layout.strides[within] == 0) continue;
      auto& [even, jumps] =
          splits.emplace_back(layout, Layout{layout.shape, Strides::filled(rank, 0)});
      even.strides[pages] = layout.shape[within] * layout.strides[within];
      jumps.strides[pages] = -even.strides[pages];
    }
  }
  return splits;
}

}  // namespace fusewise::fuse
