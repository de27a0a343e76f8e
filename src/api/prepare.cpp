#include <algorithm>
#include <fusewise/prepare.hpp>

#include "api/eval.hpp"
#include "api/traced_checks.hpp"
#include "api/updates.hpp"
#include "core/arena.hpp"
#include "core/fail.hpp"
#include "core/float_mode.hpp"
#include "core/fork_safe_mutex.hpp"
#include "core/scalar_bits.hpp"
#include "core/stack.hpp"
#include "plan/hazards.hpp"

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
  /// The values of the updates, and then what the function returned.
  std::vector<Expr> exprs;
  Updates updates;
  std::optional<TracedChecks> checks;
  bool is_repeatable = true;
  Order order = Order::row_major;
  Precision precision = Precision::reproducible;
  bool is_adaptive = false;

  Device device;
  std::vector<TensorSpec> results;
  /// The updates that the pipeline makes, and its outputs: their targets, and then the results.
  std::vector<std::size_t> planned_updates;
  std::vector<Signature> outputs;
  /// The inputs of expressions that are older than the trace, and where the pipeline reads each.
  std::vector<std::pair<const Input*, const Tensor*>> older_inputs;
  /// The address bits that the schedules depend on.
  BitAddress alignment_mask = 0;
  std::optional<kernel::Hazards> hazards;
  std::optional<kernel::Pipeline> pipeline;

  std::optional<Tensor> scratch;
  ResetByFork scratch_mutex;

  /// Takes over what the function has left in `trace`. A run reads afresh the tensors that the
  /// function captured, but an older expression keeps its value.
  void finish_trace(Trace& traced) {
    std::vector<Expr> roots = updates.take_from(traced);
    roots.insert(roots.end(), std::move_iterator(exprs.begin()), std::move_iterator(exprs.end()));
    exprs = std::move(roots);
    const std::vector<const Input*> own = find_private_inputs(exprs);
    for (const Input* input : find_inputs(exprs)) {
      updates.note_captured(input->original());
      if (!input->follow_for(trace, std::ranges::binary_search(own, input))) {
        older_inputs.emplace_back(input, &input->tensor());
      }
    }
    is_repeatable = !traced.has_side_effects;
  }

  /// `out` holds the targets of the updates `made`, and then any outputs for the results.
  kernel::Assignment assign(std::string_view operation, std::span<const std::size_t> made,
                            std::span<const Tensor> out, std::span<const Argument> arguments,
                            std::pmr::memory_resource& arena) const {
    std::pmr::vector<Expr> roots(&arena);
    for (const std::size_t update : made) roots.push_back(exprs[update]);
    roots.insert(roots.end(), exprs.begin() + updates.size(), exprs.end());
    return kernel::assign(operation, roots, out, order, arguments, arena);
  }

  kernel::Request request(const kernel::Assignment& assignment,
                          std::span<const Argument> arguments) const {
    return {
        assignment.roots, assignment.destinations, assignment.device, precision, arguments, trace};
  }

  void compile(std::span<const Argument> examples, const PrepareOptions& options) {
    kernel::check_output_count("prepare", exprs.size() - updates.size(), options.out.size());
    auto [made, out] = updates.find_targets(examples, options.out);
    out.insert(out.end(), options.out.begin(), options.out.end());
    planned_updates = made;

    std::pmr::monotonic_buffer_resource arena;
    const kernel::Assignment assignment = assign("prepare", made, out, examples, arena);
    device = assignment.device;
    for (const auto& [dtype, layout, address] : assignment.destinations) {
      outputs.push_back({dtype, device, layout, address.value_or(0)});
      if (outputs.size() <= made.size()) continue;
      results.push_back({layout.shape, address ? row_major_strides(layout.shape) : layout.strides,
                         dtype, device});
    }
    alignment_mask = kernel::backend_of(device).alignment() * 8 - 1;

    const kernel::Request planned = request(assignment, examples);
    kernel::Draft draft = kernel::draft(planned, arena);
    hazards.emplace(planned, draft);
    const std::int64_t scratch_bytes = pipeline.emplace(planned, std::move(draft)).scratch_bytes();
    if (scratch_bytes > 0 && options.own_scratch && !options.adaptive) {
      scratch = empty({scratch_bytes}, uint8, device);
    }
  }

  /// Whether what the pipeline captured is no longer where it was.
  bool has_moved() const {
    return pipeline->has_moved() || std::ranges::any_of(older_inputs, [](const auto& older) {
             return &older.first->tensor() != older.second;
           });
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
    for (std::size_t i = 0; i < out.size(); ++i) {
      const TensorData& data = out[i].internals();
      const bool is_typed = has_type(data, outputs[i]);
      if (!is_typed && !is_adaptive)
        refuse("output", i - planned_updates.size(), out[i], outputs[i]);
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

  /// One run's tensors. `out` holds the targets of the updates `made`, and then the results.
  struct Call {
    std::span<const Argument> arguments;
    std::span<const std::size_t> made;
    std::span<const Tensor> out;
    const RunOptions& options;
    Stream stream;
  };

  void launch(const kernel::Pipeline& chosen, const Call& call) {
    const auto& [arguments, made, out, options, stream] = call;
    const std::size_t given = made.size() + options.out.size();
    if (chosen.scratch_bytes() == 0 || (is_adaptive && !options.scratch)) {
      chosen.run(arguments, out, given, nullptr, stream);
    } else if (options.scratch) {
      check_scratch(*options.scratch, chosen.scratch_bytes(), arguments, out);
      chosen.run(arguments, out, given, &*options.scratch, stream);
    } else if (scratch) {
      const std::scoped_lock lock(scratch_mutex);
      chosen.run(arguments, out, given, &*scratch, stream);
    } else {
      fail<ValueError>("run: the plan owns no scratch and needs {} bytes. Pass some as `scratch`.",
                       chosen.scratch_bytes());
    }
  }

  /// For tensors that are not laid out as the examples were, or that may overlap.
  [[gnu::noinline]] void replan_and_launch(const Call& call) {
    Arena<16384> arena;
    const kernel::Assignment assignment = assign("run", call.made, call.out, call.arguments, arena);
    const kernel::Request anew = request(assignment, call.arguments);
    launch(kernel::Pipeline(anew, kernel::draft(anew, arena), is_adaptive ? nullptr : &*pipeline),
           call);
  }

  std::vector<Tensor> run(std::span<const Argument> arguments, const RunOptions& options) {
    const DefaultFloatMode mode;
    const Stream stream = resolve(options.stream, device);
    const bool arguments_fit = check_arguments(arguments);
    if (!options.out.empty() && options.out.size() != results.size()) {
      fail<ValueError>("run: the plan has {} outputs, not {}.", results.size(), options.out.size());
    }
    if (checks) checks->run(arguments);

    auto [made, out] = updates.find_targets(arguments, options.out);
    for (const Tensor& target : out) preserve_readers(target, {}, stream);
    out.insert(out.end(), options.out.begin(), options.out.end());
    if (options.out.empty()) {
      for (const TensorSpec& result : results) {
        out.push_back(allocate_dense(result.shape, result.strides, result.dtype, device, stream));
      }
    }
    const Call call{arguments, made, out, options, stream};
    if (made == planned_updates && check_outputs(out) && arguments_fit && !has_moved() &&
        hazards->are_absent(arguments, out)) {
      launch(*pipeline, call);
    } else {
      replan_and_launch(call);
    }
    out.erase(out.begin(), out.begin() + std::ssize(made));
    return std::move(out);
  }
};

Plan prepare(const TracedFunction& function, const std::vector<Argument>& examples,
             const PrepareOptions& options) {
  auto prepared = std::make_shared<PreparedPlan>();
  prepared->order = options.order;
  prepared->precision = options.precision;
  prepared->is_adaptive = options.adaptive;

  Trace trace(examples);
  prepared->trace = trace.id;
  std::vector<Expr> parameters;
  for (const Argument& example : examples) {
    prepared->parameters.push_back(signature_of(example));
    parameters.push_back(
        parameter_node(prepared->parameters.back(), {parameters.size(), trace.id}));
  }
  prepared->exprs = function(parameters);
  with_deep_stack([&] {
    const DefaultFloatMode mode;
    prepared->finish_trace(trace);
    if (!trace.checks.empty()) prepared->checks.emplace(trace).run(examples);
    prepared->compile(examples, options);
  });
  return Plan(std::move(prepared));
}

std::vector<Tensor> Plan::run(std::span<const Argument> arguments,
                              const RunOptions& options) const {
  std::vector<Tensor> out;
  with_deep_stack([&] { out = prepared_->run(arguments, options); });
  return out;
}

bool detail::is_repeatable(const Plan& plan) { return plan.internals().is_repeatable; }
Device detail::device_of(const Plan& plan) { return plan.internals().device; }

std::vector<std::size_t> detail::updated_arguments(const Plan& plan) {
  return plan.internals().updates.arguments();
}

const std::vector<TensorSpec>& Plan::results() const { return prepared_->results; }
std::int64_t Plan::scratch_bytes() const { return prepared_->pipeline->scratch_bytes(); }

}  // namespace fusewise
