#include "api/program.hpp"

#include "core/fail.hpp"
#include "core/float_mode.hpp"
#include "core/stack.hpp"
#include "exec/outputs.hpp"

namespace fusewise {
namespace {

using detail::Program;

/// A hook that stores a tensor between two passes may give another back.
void check_type(const Tensor& tensor, DType dtype, const Shape& shape,
                std::optional<Device> device) {
  const TensorData& data = tensor.internals();
  if (data.dtype == dtype && data.device() == device && data.layout.shape == shape) return;
  fail<ValueError>(
      "fuse: the function was traced for {} of shape {} on {}, not {} of shape {} on {}.",
      to_string(dtype), to_string(shape), to_string(device.value_or(cpu())), to_string(data.dtype),
      to_string(data.layout.shape), to_string(data.device()));
}

void check_types(const Program::Data& program, std::span<const Argument> arguments,
                 std::span<const Tensor> out) {
  if (arguments.size() != program.parameters.size() || out.size() != program.results.size()) {
    fail<TypeError>("fuse: the function was traced for {} arguments and {} results, not {} and {}.",
                    program.parameters.size(), program.results.size(), arguments.size(),
                    out.size());
  }
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Node& parameter = node_of(program.parameters[i]);
    if (const auto* tensor = std::get_if<Tensor>(&arguments[i])) {
      check_type(*tensor, parameter.dtype, parameter.shape, parameter.device);
    } else if (parameter.device) {
      fail<TypeError>("fuse: the function was traced for a tensor as argument {}, not a number.",
                      i);
    }
  }
  for (std::size_t i = 0; const auto& [shape, strides, dtype, device] : program.results)
    check_type(out[i++], dtype, shape, device);
}

}  // namespace

Expr parameter_node(Node::Parameter parameter, DType dtype, const Shape& shape,
                    std::optional<Device> device) {
  return make_node(parameter, dtype, shape, {},
                   {.is_weak = !device,
                    .keeps_bits = device.has_value(),
                    .device = device,
                    .is_movable = device == cpu() && element_count(shape) == 1});
}

Expr Program::Data::add_parameter(const Expr& model, DType dtype,
                                  const std::optional<Strides>& strides) {
  buffers.push_back({dtype, {model.shape(), strides.value_or(row_major_strides(model.shape()))}});
  return parameters.emplace_back(
      parameter_node({parameters.size()}, dtype, model.shape(), model.device()));
}

void Program::Data::add_results(std::span<const Expr> added) {
  exprs.insert(exprs.end(), added.begin(), added.end());
  const exec::Call call{.operation = "fuse", .out = {}, .order = order};
  const Device device = exec::common_device(exprs, call);
  std::vector<kernel::Buffer> all(kernel::output_buffer(added.size()));
  all.insert(all.end(), buffers.begin(), buffers.end());
  exec::assign_outputs(Graph({added.begin(), added.end()}), call, all);
  for (const auto& [dtype, layout, address] :
       std::span(all).subspan(kernel::output_buffer(0), added.size())) {
    results.push_back({layout.shape, layout.strides, dtype, device});
  }
}

const std::vector<TensorSpec>& Program::results() const { return data_->results; }

std::string Program::key() const {
  Key key;
  const Graph graph({data_->exprs.begin(), data_->exprs.end()});
  key.add(data_->order, data_->precision, data_->parameters.size(), graph.size());
  for (std::size_t i = 0; const Expr& parameter : data_->parameters) {
    const Device device = parameter.device().value_or(cpu());
    add_attributes(node_of(parameter), key);
    key.add(device.type, device.index);
    key.add_dims(data_->buffers[i++].layout.strides);
  }
  for (Handle vertex = 0; vertex < graph.size(); ++vertex) {
    add_attributes(graph.node(vertex), key);
    key.add(graph.inputs(vertex).size());
    for (const Handle input : graph.inputs(vertex)) key.add(input);
  }
  for (std::size_t i = 0; const auto& [shape, strides, dtype, device] : data_->results) {
    key.add(graph.roots()[i++], device.type, device.index);
    key.add_dims(strides);
  }
  return std::string(key.bytes());
}

void Program::run(std::span<const Argument> arguments, std::span<const Tensor> out) const {
  Data& data = *data_;
  check_types(data, arguments, out);
  if (out.empty()) return;

  with_deep_stack([&] {
    const DefaultFloatMode mode;
    std::unique_lock lock(data.function_mutex);
    std::shared_ptr<const exec::Function> function = data.function;
    lock.unlock();
    if (!function || !function->suits(arguments, out)) {
      function = std::make_shared<exec::Function>(
          data.exprs, exec::Call{"fuse", out, data.order, data.precision, arguments, 0, 0});
      const std::scoped_lock again(data.function_mutex);
      data.function = function;
    }
    function->run(arguments, {out, 0, current_stream(out.front().device())});
  });
}

void detail::raise_fault(Device device) {
  runtime_of(device).submit(current_stream(device), {}, [] {});
}

}  // namespace fusewise
