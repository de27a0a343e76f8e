#include "plan/pipeline.hpp"

#include <algorithm>

#include "core/arena.hpp"
#include "core/fail.hpp"
#include "core/interrupts.hpp"
#include "core/scalar_bits.hpp"
#include "core/tensor_data.hpp"
#include "plan/kernel.hpp"
#include "plan/kernel_cache.hpp"

namespace fusewise::kernel {
namespace {

void write_scalar(std::span<std::uint64_t> words, const Scalar& scalar, DType dtype) {
  std::copy_n(scalar_bits(scalar, dtype).begin(), count_parts(dtype), words.begin());
}

[[noreturn]] void refuse_to_compile() {
  fail<ValueError>(
      "run: the layout, alignment or overlap of these tensors needs another kernel than the "
      "examples did, and a run never compiles. Prepare with examples like these, outputs "
      "included.");
}

}  // namespace

Pipeline::Pipeline(const Request& request, Draft draft, const Pipeline* model)
    : runtime_(runtime_of(request.device)), buffers_(std::move(draft.buffers)) {
  constexpr std::size_t typical_words = 12;
  words_.reserve(typical_words);
  Computed computed;
  const auto add = [&](Kernel& kernel) {
    const std::size_t first_word = words_.size();
    for (const auto& [member, schedule, offset] : kernel.members()) {
      add_words(*member, *schedule, request, draft.workspace_offset + offset, computed);
    }
    add_step(kernel, first_word, model);
  };
  for_each_kernel(draft, request, std::cref(add));
  scratch_bytes_ = draft.scratch_bytes;
  if (model != nullptr &&
      (steps_.size() != model->steps_.size() || scratch_bytes_ > model->scratch_bytes_)) {
    refuse_to_compile();
  }
  if (!computed.exprs.empty()) add_prelude(request, computed.exprs, model);
}

void Pipeline::add_words(const KernelDraft& draft, const Schedule& schedule, const Request& request,
                         std::int64_t workspace_offset, Computed& computed) {
  const std::vector<Operand>& operands = schedule.loop().operands;
  const bool has_workspace = schedule.workspace_bytes() > 0;
  std::size_t word = words_.size();
  words_.resize(word + operands.size() + draft.scalar_words + (has_workspace ? 1 : 0));

  for (const Operand& operand : operands) set_address(word++, operand, operand.address);
  for (const ScalarUse& scalar : draft.scalars) {
    set_scalar(word + draft.formula.terms[scalar.term].slot, scalar, request, computed);
  }
  for (const Window& window : draft.windows) {
    set_address(word + window.first_word, window.memory, window.footprint().range().begin);
    std::ranges::copy(window.measures(), &words_[word + window.first_word + 1]);
  }
  if (draft.fault_term) fault_words_.push_back(word + draft.formula.terms[*draft.fault_term].slot);
  if (has_workspace) {
    const Operand workspace{
        .role = Role::workspace, .bits = 8, .strides = {}, .buffer = scratch_buffer};
    set_address(words_.size() - 1, workspace, workspace_offset * 8);
  }
}

void Pipeline::add_step(Kernel& kernel, std::size_t first_word, const Pipeline* model) {
  Key key = kernel.key();
  std::shared_ptr<const Code> code;
  if (model == nullptr) {
    code = find_or_build(key, [&] { return kernel.build(); });
  } else if (steps_.size() < model->steps_.size() &&
             model->steps_[steps_.size()].key.bytes() == key.bytes()) {
    code = model->steps_[steps_.size()].code;
  } else {
    refuse_to_compile();
  }
  steps_.push_back({kernel.take_schedule(), std::move(code), std::move(key), first_word,
                    words_.size() - first_word, kernel.draft().level == 0});
}

void Pipeline::set_address(std::size_t word, const Operand& operand, BitAddress address) {
  const Buffer& buffer = buffers_[operand.buffer];
  if (operand.role != Role::index && buffer.kind != Buffer::Kind::captured) {
    address_patches_.push_back(
        {word, operand.buffer, address - buffer.address.value_or(0), operand.address_shift()});
  }
  words_[word] = static_cast<std::uint64_t>(address >> operand.address_shift());
}

void Pipeline::set_scalar(std::size_t word, const ScalarUse& scalar, const Request& request,
                          Computed& computed) {
  const Node& node = **scalar.node;
  if (const auto* literal = node.as<Scalar>()) {
    write_scalar(std::span(words_).subspan(word), *literal, scalar.dtype);
  } else if (const auto* parameter = node.as<Node::Parameter>()) {
    argument_of(*parameter, request);  // Refuses another trace's.
    scalar_patches_.push_back({word, false, parameter->position, scalar.dtype});
  } else {
    const auto [entry, is_new] = computed.positions.try_emplace(&node, computed.exprs.size());
    if (is_new) computed.exprs.emplace_back(*scalar.node);
    scalar_patches_.push_back({word, true, entry->second, scalar.dtype});
  }
}

void Pipeline::add_prelude(const Request& request, std::span<const Expr> computed,
                           const Pipeline* model) {
  std::vector<Destination> destinations;
  for (const Expr& scalar : computed) {
    computed_dtypes_.push_back(widest_dtype(scalar.dtype()));
    destinations.push_back({computed_dtypes_.back(), {}});
  }
  const Request on_host{.roots = computed,
                        .destinations = destinations,
                        .device = cpu(),
                        .arguments = request.arguments,
                        .trace = request.trace,
                        .computes_scalars = true};
  Arena<4096> arena;
  prelude_ = std::make_unique<Pipeline>(on_host, kernel::draft(on_host, arena),
                                        model != nullptr ? model->prelude_.get() : nullptr);
}

bool Pipeline::has_moved() const {
  return std::ranges::any_of(buffers_, [](const Buffer& buffer) {
    if (!buffer.storage || !buffer.storage->memory().lender) return false;
    return bit_address(buffer.storage->follow_lender().data) != buffer.address;
  });
}

bool Pipeline::updates_in_place(std::span<const Argument> arguments,
                                std::span<const Tensor> outputs) const {
  std::vector<Hull> read, written;
  for (const Buffer& buffer : buffers_) read.push_back({buffer.range});
  for (const Argument& argument : arguments) {
    if (const auto* tensor = std::get_if<Tensor>(&argument))
      read.push_back(tensor->internals().footprint().hull());
  }
  for (const Tensor& output : outputs) written.push_back(output.internals().footprint().hull());
  bool meets = false;
  for_each_intersection(read, written, [&](std::size_t /*i*/, std::size_t /*j*/) { meets = true; });
  return meets;
}

void Pipeline::run(std::span<const Argument> arguments, std::span<const Tensor> outputs,
                   std::size_t given, const Tensor* scratch, Stream stream) const {
  std::optional<Tensor> own_scratch;
  if (scratch == nullptr && scratch_bytes_ > 0) {
    scratch = &own_scratch.emplace(empty({scratch_bytes_}, uint8, runtime_.device(), stream));
  }
  const auto tensor_in = [&](const Buffer& buffer) {
    return buffer.kind == Buffer::Kind::scratch  ? scratch
           : buffer.kind == Buffer::Kind::output ? &outputs[buffer.position]
           : buffer.kind == Buffer::Kind::argument
               ? std::get_if<Tensor>(&arguments[buffer.position])
               : nullptr;
  };

  Arena<512> arena;
  std::pmr::vector<BitAddress> bases(buffers_.size(), &arena);
  std::pmr::vector<Storage*> used(&arena);
  used.reserve(buffers_.size());
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    const Tensor* tensor = tensor_in(buffers_[i]);
    if (tensor != nullptr) bases[i] = tensor->internals().address();
    Storage* storage =
        (tensor != nullptr ? tensor->internals().storage : buffers_[i].storage).get();
    if (storage != nullptr && &storage->runtime() == &runtime_) used.push_back(storage);
  }
  if (TraceScope::current() != nullptr) std::ranges::for_each(used, &Storage::note_access);

  // Half of an update in place could be neither undone nor finished.
  bool has_written = false;
  const auto may_stop = [&] {
    return !has_written || !updates_in_place(arguments, outputs.first(given));
  };
  const Interruptible interruptible(std::cref(may_stop));
  bool is_captured = false;
  try {
    is_captured = launch(bases, used, arguments, stream, has_written);
  } catch (...) {
    if (has_written) Input::note_writes(outputs.first(given));
    throw;
  }
  if (given > 0) Input::note_writes(outputs.first(given));
  if (!is_captured) return;

  auto kept = std::make_shared<std::vector<std::shared_ptr<const void>>>();
  for (const Step& step : steps_) kept->push_back(step.code);
  for (const Buffer& buffer : buffers_) {
    const Tensor* tensor = tensor_in(buffer);
    kept->push_back(tensor != nullptr ? tensor->internals().storage : buffer.storage);
  }
  runtime_.keep_for_replays(stream, kept);
}

void Pipeline::patch_scalars(std::span<std::uint64_t> words,
                             std::span<const Argument> arguments) const {
  Arena<512> arena;
  std::pmr::vector<std::complex<double>> computed(computed_dtypes_.size(), &arena);
  if (prelude_) {
    std::pmr::vector<std::byte> scratch(static_cast<std::size_t>(prelude_->scratch_bytes_), &arena);
    std::pmr::vector<BitAddress> bases(output_buffer(computed.size()), &arena);
    bases[scratch_buffer] = bit_address(scratch.data());
    for (std::size_t i = 0; i < computed.size(); ++i) {
      bases[output_buffer(i)] = bit_address(&computed[i]);
    }
    bool has_written = false;
    prelude_->launch(bases, {}, arguments, {}, has_written);
  }
  for (const ScalarPatch& patch : scalar_patches_) {
    write_scalar(words.subspan(patch.word),
                 patch.is_computed
                     ? read_scalar(&computed[patch.position], computed_dtypes_[patch.position])
                     : std::get<Scalar>(arguments[patch.position]),
                 patch.dtype);
  }
}

bool Pipeline::launch(std::span<const BitAddress> bases, std::span<Storage* const> used,
                      std::span<const Argument> arguments, Stream stream, bool& has_written) const {
  Arena<1024> arena;
  std::pmr::vector<std::uint64_t> words(words_.begin(), words_.end(), &arena);
  if (!scalar_patches_.empty()) patch_scalars(words, arguments);
  for (const AddressPatch& patch : address_patches_) {
    words[patch.word] =
        static_cast<std::uint64_t>((bases[patch.buffer] + patch.offset) >> patch.shift);
  }

  Fault own_fault;
  for (const std::size_t word : fault_words_) {
    Fault* const record = runtime_.fault_record();
    words[word] = reinterpret_cast<std::uintptr_t>(record != nullptr ? record : &own_fault);
  }

  const auto enqueue = [&] {
    for (const Step& step : steps_) {
      if (&step != steps_.data() && runtime_.device() == cpu()) poll_interrupts();
      has_written = has_written || step.writes_outputs;
      step.schedule->launch(*step.code, std::span(words).subspan(step.first_word, step.word_count),
                            stream);
      if (own_fault.extent != 0) own_fault.raise();
    }
  };
  return runtime_.submit(stream, used, std::cref(enqueue));
}

}  // namespace fusewise::kernel
