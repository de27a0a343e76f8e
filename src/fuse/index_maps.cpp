#include "fuse/index_maps.hpp"

namespace fusewise::fuse {

Handle IndexMaps::through(Handle map, const View& view, const Shape& source) {
  if (map == none) return add({view});
  Step next = all_[map];
  next.view = next.view.of(view);
  const bool is_direct = next.source_vertex == none && next.view.shape == source &&
                         next.view == View::identity(source);
  return is_direct ? none : add(next);
}

Handle IndexMaps::through_reshape(Handle map, const Shape& shape, const Shape& source,
                                  Handle source_vertex) {
  return add({View::identity(source), source_vertex, shape, map});
}

bool IndexMaps::same(Handle a, Handle b) const {
  if (a == b || a == none || b == none) return a == b;
  return all_[a].view == all_[b].view && all_[a].source_vertex == all_[b].source_vertex &&
         all_[a].reshaped == all_[b].reshaped && same(all_[a].outer, all_[b].outer);
}

int IndexMaps::count_reshapes(Handle map) const {
  if (map == none || all_[map].source_vertex == none) return 0;
  return 1 + count_reshapes(all_[map].outer);
}

Handle IndexMaps::follow(Handle map, Layout& layout) const {
  for (; map != none; map = all_[map].outer) {
    const Step& step = all_[map];
    layout = step.view.of(layout);
    if (step.source_vertex == none) break;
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

std::optional<IndexMaps::Repeating> IndexMaps::locate_repeating(Handle map, Layout layout,
                                                                std::size_t axis) const {
  const Step& obstacle = all_[follow(map, layout)];
  const auto pass_obstacle = [&](Layout& moved) {
    const std::optional<Layout> reshaped = try_reshape(moved, obstacle.reshaped);
    return reshaped && follow(obstacle.outer, moved = *reshaped) == none;
  };
  constexpr std::int64_t max_repeat = 1 << 12;
  for (std::size_t inner = 1; inner < layout.shape.size(); ++inner) {
    const std::int64_t repeat = layout.shape[inner], stride = layout.strides[inner - 1];
    if (layout.strides[inner] != 0 || stride == 0 || repeat % repeat_unit != 0 ||
        repeat > max_repeat) {
      continue;
    }
    // Counted in fractions of an element, the two axes merge. `probe` steps only along the merged
    // axis, and so shows which axis of the loop it becomes.
    Layout fine{layout.shape, layout.strides, layout.offset * repeat};
    Layout probe{layout.shape, Strides::filled(layout.shape.size(), 0)};
    for (std::int64_t& step : fine.strides) step *= repeat;
    fine.strides[inner] = stride;
    probe.strides[inner] = 1;
    probe.strides[inner - 1] = repeat;
    if (!pass_obstacle(fine) || !pass_obstacle(probe)) continue;

    bool fits = probe.strides[axis] == 1 && fine.strides[axis] == stride;
    for (std::size_t other = 0; other < fine.shape.size(); ++other) {
      if (other == axis) continue;
      fits = fits && (fine.shape[other] == 1 || probe.strides[other] % repeat == 0);
      fine.strides[other] /= repeat;
    }
    fine.offset /= repeat;
    if (fits && probe.offset % repeat == 0) return Repeating{fine, static_cast<int>(repeat)};
  }
  return std::nullopt;
}

}  // namespace fusewise::fuse
