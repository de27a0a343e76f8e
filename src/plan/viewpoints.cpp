#include "plan/viewpoints.hpp"

namespace fusewise::plan {

Handle Viewpoints::add(const Viewpoint& viewpoint) {
  all_.push_back(viewpoint);
  return static_cast<Handle>(all_.size() - 1);
}

Handle Viewpoints::through(Handle viewpoint, const View& view, const Shape& source) {
  if (viewpoint == none) return add({view});
  Viewpoint next = all_[viewpoint];
  next.view = next.view.of(view);
  const bool is_direct = next.source_vertex == none && next.view.shape == source &&
                         next.view == View::identity(source);
  return is_direct ? none : add(next);
}

Handle Viewpoints::through_reshape(Handle viewpoint, const Shape& shape, const Shape& source,
                                   Handle source_vertex) {
  return add({View::identity(source), source_vertex, shape, viewpoint});
}

bool Viewpoints::same(Handle a, Handle b) const {
  if (a == b || a == none || b == none) return a == b;
  return all_[a].view == all_[b].view && all_[a].source_vertex == all_[b].source_vertex &&
         all_[a].reshaped == all_[b].reshaped && same(all_[a].outer, all_[b].outer);
}

int Viewpoints::count_reshapes(Handle viewpoint) const {
  if (viewpoint == none || all_[viewpoint].source_vertex == none) return 0;
  return 1 + count_reshapes(all_[viewpoint].outer);
}

Handle Viewpoints::locate(Handle viewpoint, Layout& layout) const {
  for (; viewpoint != none; viewpoint = all_[viewpoint].outer) {
    const Viewpoint& step = all_[viewpoint];
    layout = step.view.of(layout);
    if (step.source_vertex == none) break;
    const std::optional<Layout> reshaped = try_reshape(layout, step.reshaped);
    if (!reshaped) return step.source_vertex;
    layout = *reshaped;
  }
  return none;
}

}  // namespace fusewise::plan
