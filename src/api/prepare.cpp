#include <algorithm>
#include <atomic>
#include <fusewise/prepare.hpp>
#include <mutex>

#include "core/arena.hpp"
#include "core/fail.hpp"
#include "core/float_mode.hpp"
#include "core/scalar_bits.hpp"
#include "core/tensor_data.hpp"
#include "plan/hazards.hpp"
#include "plan/pipeline.hpp"

namespace fusewise {
namespace {

/// What a plan remembers of an example tensor, or of a scalar if there is no device.
struct Signature {
  DType dtype;
  std::optional<Device> device;
  Layout layout;
  BitAddress address;
};

Signature signature_of(const Argument& argument) {
  if (const auto* scalar = std::get_if<Scalar>(&argument)) {
    return {dtype_of_scalar(*scalar), std::nullopt, {}, 0};
  }
  const TensorData& data = std::get<Tensor>(argument).internals();
  return {data.dtype, data.device(), data.layout, data.address()};
}

std::string describe(const Signature& signature) {
  if (!signature.device) return fmt::format("a scalar ({})", to_string(signature.dtype));
  return fmt::format("a {} tensor of shape {} on {}", to_string(signature.dtype),
                     to_string(signature.layout.shape), to_string(*signature.device));
}

Expr parameter_node(const Signature& signature, Node::Parameter parameter) {
  auto node = std::make_shared<Node>(parameter, signature.dtype, signature.layout.shape);
  node->device = signature.device;
  node->is_weak = !signature.device;
  node->keeps_bits = signature.device.has_value();
  return Expr(std::move(node));
}

bool has_type(const TensorData& data, const Signature& expected) {
  return data.dtype == expected.dtype && data.device() == expected.device &&
         data.layout.shape == expected.layout.shape;
}

[[noreturn]] void refuse(std::string_view what, std::size_t position, const Argument& given,
                         const Signature& expected) {
  const Signature found = signature_of(given);
  const std::string message =
      fmt::format("run: {} {} is {}, but the plan was prepared for {}. Prepare another plan.", what,
                  position, describe(found), describe(expected));
  const bool same_type = found.dtype == expected.dtype && !found.device == !expected.device;
  if (same_type) throw ValueError(message);
  throw TypeError(message);
}

}  // namespace

using detail::PreparedPlan;

struct detail::PreparedPlan {
  std::uint64_t trace = 0;
  std::vector<Signature> parameters;
  std::vector<Expr> exprs;
  Order order = Order::row_major;
  Precision precision = Precision::reproducible;
  bool is_adaptive = false;

  Device device;
  std::vector<TensorSpec> results;
  std::vector<Signature> outputs;
  /// The address bits that the schedules depend on.
  BitAddress alignment_mask = 0;
  std::optional<plan::Hazards> hazards;
  std::optional<plan::Pipeline> pipeline;

  std::optional<Tensor> scratch;
  std::mutex scratch_mutex;

  plan::Request request(const plan::Assignment& assignment,
                        std::span<const Argument> arguments) const {
    return {
        assignment.roots, assignment.destinations, assignment.device, precision, arguments, trace};
  }

  bool has_layout(const TensorData& data, const Signature& expected) const {
    return ((data.address() ^ expected.address) & alignment_mask) == 0 &&
           same_strides(data.layout.shape, data.layout.strides, expected.layout.strides);
  }

  /// Throws unless they have the examples' types; returns whether they have their layouts too.
  bool check_arguments(std::span<const Argument> arguments) const {
    if (arguments.size() != parameters.size()) {
      fail<TypeError>("run: the plan takes {} arguments, not {}.", parameters.size(),
                      arguments.size());
    }
    bool all_alike = true;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const Signature& expected = parameters[i];
      if (const auto* tensor = std::get_if<Tensor>(&arguments[i])) {
        if (!has_type(tensor->internals(), expected)) refuse("argument", i, *tensor, expected);
        all_alike = all_alike && has_layout(tensor->internals(), expected);
      } else if (expected.device || traits(dtype_of_scalar(std::get<Scalar>(arguments[i]))).kind >
                                        traits(expected.dtype).kind) {
        refuse("argument", i, arguments[i], expected);
      }
    }
    return all_alike;
  }

  /// The same for outputs. An adaptive plan takes any that `eval` would.
  bool check_outputs(std::span<const Tensor> out) const {
    if (out.size() != outputs.size()) {
      fail<ValueError>("run: the plan has {} outputs, not {}.", outputs.size(), out.size());
    }
    for (std::size_t i = 0; i < out.size(); ++i) {
      const TensorData& data = out[i].internals();
      const bool is_typed = has_type(data, outputs[i]);
      if (!is_typed && !is_adaptive) refuse("output", i, out[i], outputs[i]);
      if (!is_typed || data.is_read_only || !has_layout(data, outputs[i])) return false;
    }
    return true;
  }

  void check_scratch(const Tensor& given, std::int64_t bytes, std::span<const Argument> arguments,
                     std::span<const Tensor> out) const {
    const TensorData& data = given.internals();
    constexpr BitAddress scratch_alignment = 128;
    if (data.device() != device || data.is_read_only || !given.is_contiguous() ||
        byte_count(given.shape(), data.dtype) < bytes || data.address() % scratch_alignment != 0) {
      fail<ValueError>(
          "run: the scratch must be {} or more writable, contiguous bytes on {}, aligned to 16; "
          "this is {}.",
          bytes, to_string(device), describe(signature_of(given)));
    }
    const auto check_apart = [&](const Tensor* other) {
      if (other != nullptr &&
          overlap(data.footprint(), other->internals().footprint()) != Overlap::no) {
        fail<ValueError>("run: the scratch overlaps an argument or an output.");
      }
    };
    for (const Argument& argument : arguments) check_apart(std::get_if<Tensor>(&argument));
    for (const Tensor& output : out) check_apart(&output);
  }

  void launch(const plan::Pipeline& chosen, std::span<const Argument> arguments,
              std::span<const Tensor> out, const RunOptions& options, Stream stream) {
    if (chosen.scratch_bytes() == 0 || (is_adaptive && !options.scratch)) {
      chosen.run(arguments, out, nullptr, stream);
    } else if (options.scratch) {
      check_scratch(*options.scratch, chosen.scratch_bytes(), arguments, out);
      chosen.run(arguments, out, &*options.scratch, stream);
    } else if (scratch) {
      const std::scoped_lock lock(scratch_mutex);
      chosen.run(arguments, out, &*scratch, stream);
    } else {
      fail<ValueError>("run: the plan owns no scratch and needs {} bytes. Pass some as `scratch`.",
                       chosen.scratch_bytes());
    }
  }

  /// For tensors that are not laid out as the examples were, or that may overlap.
  void replan_and_launch(std::span<const Argument> arguments, std::span<const Tensor> out,
                         const RunOptions& options, Stream stream) {
    Arena<16384> arena;
    const plan::Assignment assignment = plan::assign("run", exprs, out, order, arguments, arena);
    const plan::Request anew = request(assignment, arguments);
    const plan::Pipeline* model = is_adaptive || !pipeline ? nullptr : &*pipeline;
    launch(plan::Pipeline(anew, plan::draft(anew, arena), model), arguments, out, options, stream);
  }
};

Plan prepare(const TracedFunction& function, const std::vector<Argument>& examples,
             const PrepareOptions& options) {
  static std::atomic<std::uint64_t> traces = 0;
  auto prepared = std::make_shared<PreparedPlan>();
  prepared->trace = ++traces;
  prepared->order = options.order;
  prepared->precision = options.precision;
  prepared->is_adaptive = options.adaptive;

  std::vector<Expr> parameters;
  for (const Argument& example : examples) {
    prepared->parameters.push_back(signature_of(example));
    parameters.push_back(
        parameter_node(prepared->parameters.back(), {parameters.size(), prepared->trace}));
  }
  prepared->exprs = function(parameters);

  const DefaultFloatMode mode;
  std::pmr::monotonic_buffer_resource arena;
  const plan::Assignment assignment =
      plan::assign("prepare", prepared->exprs, options.out, options.order, examples, arena);
  const Device device = prepared->device = assignment.device;
  for (const auto& [dtype, layout, address] : assignment.destinations) {
    prepared->outputs.push_back({dtype, device, layout, address.value_or(0)});
    prepared->results.push_back(
        {layout.shape, address ? row_major_strides(layout.shape) : layout.strides, dtype, device});
  }
  prepared->alignment_mask = plan::backend_of(device).alignment() * 8 - 1;

  const plan::Request request = prepared->request(assignment, examples);
  plan::Draft draft = plan::draft(request, arena);
  prepared->hazards.emplace(request, draft);
  const std::int64_t scratch_bytes =
      prepared->pipeline.emplace(request, std::move(draft)).scratch_bytes();
  if (scratch_bytes > 0 && options.own_scratch && !options.adaptive) {
    prepared->scratch = empty({scratch_bytes}, uint8, device);
  }
  return Plan(std::move(prepared));
}

std::vector<Tensor> Plan::run(std::span<const Argument> arguments,
                              const RunOptions& options) const {
  const DefaultFloatMode mode;
  PreparedPlan& plan = *prepared_;
  const Stream stream = resolve(options.stream);
  const bool arguments_fit = plan.check_arguments(arguments);

  std::vector<Tensor> out = options.out;
  if (out.empty()) {
    for (const auto& [shape, strides, dtype, device] : plan.results) {
      out.push_back(allocate_dense(shape, strides, dtype, device, stream));
    }
  }
  if (plan.check_outputs(out) && arguments_fit && plan.hazards->are_absent(arguments, out)) {
    plan.launch(*plan.pipeline, arguments, out, options, stream);
  } else {
    plan.replan_and_launch(arguments, out, options, stream);
  }
  return out;
}

const std::vector<TensorSpec>& Plan::results() const { return prepared_->results; }
std::int64_t Plan::scratch_bytes() const { return prepared_->pipeline->scratch_bytes(); }

}  // namespace fusewise
