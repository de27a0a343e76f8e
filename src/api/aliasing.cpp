#include "api/aliasing.hpp"

#include "api/recording.hpp"
#include "core/fail.hpp"

namespace fusewise {
namespace {

/// For one dtype. Elements that straddle others are other values, as after a bitcast.
bool share_elements(const Footprint& a, const Footprint& b) {
  return (a.first_element - b.first_element) % a.element_bits == 0 && overlap(a, b) != Overlap::no;
}

Footprint footprint_of(const Tensor& leaf, std::span<const Copy> copies) {
  if (copies.empty()) return leaf.internals().footprint();
  const Placement& source = copies.back().source;
  return {source.address, bit_width(leaf.dtype()), source.shape, source.strides};
}

/// Adds all that decides which elements of one are which of the other.
void add_relation(const Placement& a, const Placement& b, Key& key) {
  key.add(a.address - b.address);
  for (const Dims* dims : {&a.shape, &a.strides, &b.shape, &b.strides}) key.add_dims(*dims);
}

/// An argument's position, or a tensor that the function captures.
using Name = std::variant<std::size_t, Tensor>;

std::vector<const Tensor*> tensors_of(std::span<const Name> names,
                                      std::span<const Argument> arguments) {
  std::vector<const Tensor*> tensors;
  tensors.reserve(names.size());
  for (const Name& name : names) {
    const auto* position = std::get_if<std::size_t>(&name);
    if (position != nullptr && *position >= arguments.size())
      fail<TypeError>("fuse: too few arguments to check.");
    tensors.push_back(position != nullptr ? &std::get<Tensor>(arguments[*position])
                                          : &std::get<Tensor>(name));
  }
  return tensors;
}

}  // namespace

/// What one call of `grad` has assumed.
struct detail::Aliasing::Assumption {
  /// Empty if each input is read under its own name alone.
  std::string pattern_for(std::span<const Argument> arguments) const {
    const std::vector sources = tensors_of(inputs, arguments), read = tensors_of(leaves, arguments);
    Key key;
    for (const auto& [input, leaf, copies] : find_aliases(sources, read)) {
      if (sources[input] == read[leaf]) continue;
      const bool is_same = &sources[input]->internals() == &read[leaf]->internals();
      key.add(input, leaf, copies.size(), is_same);
      if (is_same) continue;
      Placement place(*read[leaf]);
      for (const Copy& copy : copies)
        add_relation(std::exchange(place, copy.source), copy.result, key);
      add_relation(place, Placement(*sources[input]), key);
    }
    return std::string(key.bytes());
  }

  std::vector<Name> inputs;
  std::vector<Name> leaves;
  std::string pattern = {};
};

std::optional<std::string> detail::Aliasing::difference(std::span<const Argument> arguments) const {
  for (std::size_t i = 0; i < assumptions_.size(); ++i) {
    const std::string pattern = assumptions_[i]->pattern_for(arguments);
    if (pattern != assumptions_[i]->pattern) return fmt::format("{} {}", i, pattern);
  }
  return std::nullopt;
}

detail::Aliasing detail::Recording::take_aliasing() {
  return std::exchange(data_->trace.aliasing, {});
}

std::vector<Alias> find_aliases(std::span<const Tensor* const> inputs,
                                std::span<const Tensor* const> leaves) {
  std::vector<Alias> candidates;
  candidates.reserve(leaves.size());
  for (std::size_t leaf = 0; leaf < leaves.size(); ++leaf) {
    Alias alias = candidates.emplace_back(Alias{0, leaf, {}});
    for (const Copy& copy : copies_behind(*leaves[leaf])) {
      alias.copies.push_back(copy);
      if (!copy.source_storage.expired()) candidates.push_back(alias);
    }
  }
  std::vector<Hull> input_hulls, candidate_hulls;
  input_hulls.reserve(inputs.size());
  for (const Tensor* input : inputs) input_hulls.push_back(footprint_of(*input, {}).hull());
  candidate_hulls.reserve(candidates.size());
  for (const Alias& alias : candidates)
    candidate_hulls.push_back(footprint_of(*leaves[alias.leaf], alias.copies).hull());
  std::vector<std::pair<std::size_t, std::size_t>> pairs;
  for_each_intersection(input_hulls, candidate_hulls,
                        [&](std::size_t i, std::size_t j) { pairs.emplace_back(i, j); });
  std::ranges::sort(pairs);
  pairs.erase(std::unique(pairs.begin(), pairs.end()), pairs.end());

  std::vector<Alias> aliases;
  for (const auto& [i, j] : pairs) {
    const std::vector<Copy>& copies = candidates[j].copies;
    const Tensor &input = *inputs[i], &leaf = *leaves[candidates[j].leaf];
    if ((&leaf == &input && copies.empty()) ||
        (leaf.dtype() == input.dtype() && leaf.device() == input.device() &&
         share_elements(footprint_of(input, {}), footprint_of(leaf, copies)))) {
      aliases.push_back({i, candidates[j].leaf, copies});
    }
  }
  return aliases;
}

const Tensor* tensor_behind(const Expr& x) {
  if (const Input* input = node_of(x).as_input()) return &input->original();
  const auto* parameter = node_of(x).as<Node::Parameter>();
  if (parameter == nullptr || parameter->trace == 0 || parameter->trace != Trace::current_id())
    return nullptr;
  return std::get_if<Tensor>(&Trace::current()->examples[parameter->position]);
}

void assume_aliases(std::span<const Expr> inputs, std::span<const Expr> leaves) {
  Trace* const trace = Trace::current();
  if (trace == nullptr || inputs.empty() || trace->examples.empty()) return;
  const auto names_of = [](std::span<const Expr> exprs) {
    std::vector<Name> names;
    for (const Expr& x : exprs) {
      const auto* parameter = node_of(x).as<Node::Parameter>();
      names.push_back(parameter != nullptr ? Name(parameter->position) : *tensor_behind(x));
    }
    return names;
  };
  detail::Aliasing::Assumption assumption{names_of(inputs), names_of(leaves)};
  assumption.pattern = assumption.pattern_for(trace->examples);
  trace->aliasing.add(std::make_shared<const detail::Aliasing::Assumption>(std::move(assumption)));
}

}  // namespace fusewise
