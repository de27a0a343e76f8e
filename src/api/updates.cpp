#include "api/updates.hpp"

#include <map>

#include "core/fail.hpp"

namespace fusewise {

std::vector<Expr> Updates::take_from(Trace& trace) {
  std::vector<Expr> values;
  for (std::size_t i = 0; i < trace.arguments.size(); ++i) {
    const std::shared_ptr<Elements> elements = std::move(trace.arguments[i]);
    last_reads_.push_back(elements ? elements->last_read : INT64_MAX);
    if (!elements || !elements->first_written) continue;
    for (const auto& [view, layout, value] : elements->changes()) {
      updates_.push_back({i, view, *elements->first_written});
      values.push_back(value);
    }
  }
  return values;
}

std::vector<std::size_t> Updates::arguments() const {
  std::vector<std::size_t> positions;
  for (const Update& update : updates_) {
    if (positions.empty() || positions.back() != update.argument)
      positions.push_back(update.argument);
  }
  return positions;
}

Updates::Targets Updates::find_targets(std::span<const Argument> arguments,
                                       std::span<const Tensor> out) const {
  if (updates_.empty()) return {};
  std::map<BitAddress, const TensorData*> outputs;
  for (const Tensor& output : out)
    outputs.emplace(output.internals().address(), &output.internals());
  const auto is_output = [&](const TensorData& data) {
    const auto found = outputs.find(data.address());
    return found != outputs.end() && found->second->dtype == data.dtype &&
           found->second->layout.shape == data.layout.shape &&
           same_strides(data.layout.shape, found->second->layout.strides, data.layout.strides);
  };

  std::vector<Tensor> all;
  Targets kept;
  for (const auto& [argument, view, time] : updates_) {
    const Tensor& whole = std::get<Tensor>(arguments[argument]);
    const std::optional<Layout> layout = view.of(whole.internals().layout);
    if (!layout) {
      fail<ValueError>(
          "run: the function assigns to a reshape of argument {}, which is no view with the "
          "strides {}.",
          argument, to_string(whole.strides()));
    }
    all.push_back(view.is_empty() ? whole : with_layout(whole, *layout));
    if (is_output(whole.internals()) || is_output(all.back().internals())) continue;
    kept.made.push_back(all.size() - 1);
    kept.tensors.push_back(all.back());
  }
  check_aliases(arguments, all);
  return kept;
}

void Updates::check_aliases(std::span<const Argument> arguments,
                            std::span<const Tensor> targets) const {
  const auto source = [&](std::size_t i) {
    return i < arguments.size() ? std::get_if<Tensor>(&arguments[i])
                                : &captured_[i - arguments.size()];
  };
  std::vector<Hull> written, read(arguments.size() + captured_.size());
  written.reserve(targets.size());
  for (const Tensor& target : targets) written.push_back(target.internals().footprint().hull());
  for (std::size_t i = 0; i < read.size(); ++i) {
    if (const Tensor* tensor = source(i)) read[i] = tensor->internals().footprint().hull();
  }
  const auto check = [&](std::size_t target, std::size_t other) {
    const Update& update = updates_[target];
    if (other == update.argument ||
        (other < arguments.size() && last_reads_[other] < update.time) ||
        overlap(targets[target].internals().footprint(), source(other)->internals().footprint()) ==
            Overlap::no) {
      return;
    }
    fail<ValueError>(
        "run: the function assigns to argument {}, and also reads that memory as {}, which would "
        "not see the assignment. Pass a copy, or use one name for both.",
        update.argument,
        other < arguments.size() ? fmt::format("argument {}", other) : "a tensor that it captures");
  };
  for_each_intersection(written, read, std::cref(check));
}

}  // namespace fusewise
