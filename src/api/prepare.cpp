#include <algorithm>
#include <fusewise/prepare.hpp>

#include "api/eval.hpp"
#include "api/lineage.hpp"
#include "api/origins.hpp"
#include "api/recording.hpp"
#include "api/traced_checks.hpp"
#include "api/updates.hpp"
#include "core/fail.hpp"
#include "core/float_mode.hpp"
#include "core/fork_safe_mutex.hpp"
#include "core/scalar_bits.hpp"
#include "core/stack.hpp"
#include "exec/outputs.hpp"

namespace fusewise {
namespace {

/// What a plan remembers of an example tensor, or of a scalar if there is no device.
struct Signature {
  DType dtype;
  std::optional<Device> device;
  Shape shape;
};

Signature signature_of(const Argument& argument) {
  if (const auto* scalar = std::get_if<Scalar>(&argument)) {
    return {dtype_of_scalar(*scalar), std::nullopt, {}};
  }
  const TensorData& data = std::get<Tensor>(argument).internals();
  return {data.dtype, data.device(), data.layout.shape};
}

std::string describe(const Signature& signature) {
  if (!signature.device) return fmt::format("a scalar ({})", to_string(signature.dtype));
  return fmt::format("a {} tensor of shape {} on {}", to_string(signature.dtype),
                     to_string(signature.shape), to_string(*signature.device));
}

bool has_type(const TensorData& data, const Signature& expected) {
  return data.dtype == expected.dtype && data.device() == expected.device &&
         data.layout.shape == expected.shape;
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
  Aliasing aliasing;
  bool is_repeatable = true;
  Order order = Order::row_major;
  Precision precision = Precision::reproducible;
  bool is_adaptive = false;
  /// Whether a run may bring outputs although the examples had none. `fuse` traces again instead.
  bool may_get_out = true;
  /// So many of the last outputs are new at every run, although the caller allocates them.
  std::size_t new_outputs = 0;

  Device device;
  std::vector<TensorSpec> results;
  /// The updates that the function makes. Its outputs are their targets, and then the results.
  std::vector<std::size_t> planned_updates;
  std::optional<exec::Function> function;

  std::optional<Tensor> scratch;
  ResetByFork scratch_mutex;

  /// Takes over what the function has left in `trace`. A run reads afresh the tensors that the
  /// function captured, but an older expression keeps its value.
  void finish_trace(Trace& traced) {
    std::vector<Expr> roots = updates.take_from(traced);
    roots.insert(roots.end(), std::move_iterator(exprs.begin()), std::move_iterator(exprs.end()));
    exprs = std::move(roots);
    for (const auto& [input, is_private] : find_inputs(exprs)) {
      updates.note_captured(input->original());
      input->follow_for(trace, is_private);
    }
    may_get_out = !traced.allows_side_effects && new_outputs == 0;
    is_repeatable = !traced.has_side_effects;
    aliasing = std::move(traced.aliasing);
  }

  /// `out` holds the targets of the updates `made`, and then any outputs for the results.
  exec::Function find_function(std::string_view operation, std::span<const std::size_t> made,
                               std::span<const Tensor> out, std::span<const Argument> arguments,
                               const exec::Function* model) const {
    std::vector<Expr> roots;
    roots.reserve(exprs.size());
    for (const std::size_t update : made) roots.push_back(exprs[update]);
    roots.insert(roots.end(), exprs.begin() + updates.size(), exprs.end());
    return {roots,
            {operation, out, order, precision, arguments, trace,
             may_get_out ? roots.size() : out.size() - std::min(out.size(), new_outputs)},
            std::pmr::get_default_resource(),
            model};
  }

  void compile(std::span<const Argument> examples, const PrepareOptions& options) {
    exec::check_output_count("prepare", exprs.size() - updates.size(), options.out.size());
    auto [made, out] = updates.find_targets(examples, options.out);
    out.insert(out.end(), options.out.begin(), options.out.end());
    planned_updates = made;

    const exec::Executable& plan =
        function.emplace(find_function("prepare", made, out, examples, nullptr)).executable();
    device = plan.device();
    for (const auto& [dtype, layout, address] : plan.outputs().subspan(made.size())) {
      results.push_back({layout.shape,
                         options.out.empty() ? layout.strides : row_major_strides(layout.shape),
                         dtype, device});
    }
    if (plan.scratch_bytes() > 0 && options.own_scratch && !options.adaptive)
      scratch = empty({plan.scratch_bytes()}, uint8, device);
  }

  /// Throws unless they have the examples' types.
  void check_arguments(std::span<const Argument> arguments) const {
    if (arguments.size() != parameters.size()) {
      fail<TypeError>("run: the plan takes {} arguments, not {}.", parameters.size(),
                      arguments.size());
    }
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const Signature& expected = parameters[i];
      const auto* tensor = std::get_if<Tensor>(&arguments[i]);
      const bool fits =
          tensor != nullptr
              ? has_type(tensor->internals(), expected)
              : !expected.device && kind_of(dtype_of_scalar(std::get<Scalar>(arguments[i]))) <=
                                        kind_of(expected.dtype);
      if (!fits) refuse("argument", i, arguments[i], expected);
    }
  }

  /// The same for outputs. An adaptive plan takes any that `eval` would.
  void check_outputs(std::span<const Tensor> out) const {
    for (std::size_t i = 0; !is_adaptive && i < out.size(); ++i) {
      const Signature expected{results[i].dtype, device, results[i].shape};
      if (!has_type(out[i].internals(), expected)) refuse("output", i, out[i], expected);
    }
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

  void launch(const exec::Function& chosen, exec::Executable::Run run,
              std::span<const Argument> arguments, const RunOptions& options) {
    check_origins(chosen.tensors(), run.stream);
    const std::int64_t bytes = chosen.executable().scratch_bytes();
    std::unique_lock lock(scratch_mutex, std::defer_lock);
    if (bytes > 0 && options.scratch) {
      check_scratch(*options.scratch, bytes, arguments, run.outputs);
      run.scratch = &*options.scratch;
    } else if (bytes > 0 && scratch) {
      lock.lock();
      run.scratch = &*scratch;
    } else if (bytes > 0 && !is_adaptive) {
      fail<ValueError>("run: the plan owns no scratch and needs {} bytes. Pass some as `scratch`.",
                       bytes);
    }
    chosen.run(arguments, run);
  }

  std::vector<Tensor> run(std::span<const Argument> arguments, const RunOptions& options) {
    const DefaultFloatMode mode;
    const Stream stream = resolve(options.stream, device);
    check_arguments(arguments);
    if (!options.out.empty() && options.out.size() != results.size()) {
      fail<ValueError>("run: the plan has {} outputs, not {}.", results.size(), options.out.size());
    }
    if (checks) checks->run(arguments);
    if (aliasing.difference(arguments)) {
      fail<ValueError>(
          "run: the function takes a gradient by a tensor, and the arguments do not share its "
          "elements as the examples did. Prepare another plan, with examples that do.");
    }

    auto [made, out] = updates.find_targets(arguments, options.out);
    for (const Tensor& target : out) preserve_readers(target, {}, stream);
    out.insert(out.end(), options.out.begin(), options.out.end());
    if (options.out.empty()) {
      for (const TensorSpec& result : results) {
        out.push_back(allocate_dense(result.shape, result.strides, result.dtype, device, stream));
      }
    }
    const exec::Executable::Run run{out, made.size() + options.out.size(), stream};
    if (made == planned_updates && function->suits(arguments, out)) {
      launch(*function, run, arguments, options);
    } else {
      // The tensors are not laid out as the examples were, or they overlap.
      check_outputs(options.out);
      const exec::Function other =
          find_function("run", made, out, arguments, is_adaptive ? nullptr : &*function);
      launch(other, run, arguments, options);
    }
    out.erase(out.begin(), out.begin() + std::ssize(made));
    return std::move(out);
  }
};

Plan detail::Recording::plan(std::vector<Expr> results, const PrepareOptions& options,
                             std::size_t new_outputs) {
  const std::vector<Argument>& examples = data_->examples;
  Trace& trace = data_->trace;
  auto prepared = std::make_shared<PreparedPlan>();
  prepared->order = options.order;
  prepared->precision = options.precision;
  prepared->is_adaptive = options.adaptive;
  prepared->trace = trace.id;
  prepared->new_outputs = new_outputs;
  for (const Argument& example : examples) prepared->parameters.push_back(signature_of(example));
  prepared->exprs = std::move(results);
  with_deep_stack([&] {
    const DefaultFloatMode mode;
    prepared->finish_trace(trace);
    if (!trace.checks.empty()) prepared->checks.emplace(trace).run(examples);
    prepared->compile(examples, options);
  });
  return Plan(std::move(prepared));
}

Plan prepare(const TracedFunction& function, const std::vector<Argument>& examples,
             const PrepareOptions& options) {
  detail::Recording recording(examples);
  return recording.plan(function(recording.parameters()), options);
}

std::vector<Tensor> Plan::run(std::span<const Argument> arguments,
                              const RunOptions& options) const {
  std::vector<Tensor> out;
  with_deep_stack([&] { out = prepared_->run(arguments, options); });
  if (options.out.empty()) note_run(out, arguments, prepared_->function->tensors());
  return out;
}

bool detail::is_repeatable(const Plan& plan) { return plan.internals().is_repeatable; }
Device detail::device_of(const Plan& plan) { return plan.internals().device; }

std::vector<std::size_t> detail::updated_arguments(const Plan& plan) {
  return plan.internals().updates.arguments();
}

const std::vector<TensorSpec>& Plan::results() const { return prepared_->results; }
std::int64_t Plan::scratch_bytes() const {
  return prepared_->function->executable().scratch_bytes();
}

}  // namespace fusewise
