#include "exec/executable.hpp"

#include "core/fail.hpp"
#include "core/scalar_bits.hpp"
#include "exec/kernel_cache.hpp"

namespace fusewise::exec {
namespace {

[[noreturn]] void refuse_to_compile() {
  fail<ValueError>(
      "run: the layout, alignment or overlap of these tensors needs another kernel than the "
      "examples did, and a run never compiles. Prepare with examples like these, outputs "
      "included.");
}

std::unique_ptr<Executable> make_prelude(std::pmr::vector<Expr> scalars,
                                         std::pair<std::size_t, std::size_t> fixed_scalars,
                                         const Executable* model) {
  std::vector<Buffer> buffers(output_buffer(0));
  for (const Expr& scalar : scalars) buffers.push_back({widest_dtype(scalar.dtype())});
  const Graph graph(std::move(scalars));
  const Target host{cpu(), Precision::reproducible, backend_of(cpu())};
  fuse::Fused fused = fuse::fuse({.graph = graph,
                                  .buffers = buffers,
                                  .given = 0,
                                  .neighbours = {},
                                  .backend = host.backend,
                                  .computes_scalars = true})
                          .value();
  return std::make_unique<Executable>(
      Planned{std::move(fused), std::move(buffers), graph.roots().size(), {}, fixed_scalars}, host,
      model);
}

}  // namespace

Executable::Executable(Planned planned, const Target& target, const Executable* model)
    : runtime_(runtime_of(target.device)),
      buffers_(std::move(planned.buffers)),
      outputs_(planned.outputs),
      relies_on_(std::move(planned.relies_on)),
      hazards_(std::move(planned.fused.hazards)),
      alignment_mask_(8 * target.backend.alignment() - 1) {
  fuse::Fused& fused = planned.fused;
  std::vector<ScalarPatch> patches;
  CodeBatch batch;
  for_each_launch(fused.sequence, target, [&](Launch& launch) {
    const std::size_t first_word = words_.size(), step = steps_.size();
    for (const Launch::Part& part : launch.parts())
      add_words(part, fused.sequence.workspace_offset, patches);
    const Key key = launch.key();
    if (model != nullptr &&
        (step == model->steps_.size() || model->steps_[step].key != key.bytes()))
      refuse_to_compile();
    if (model == nullptr) batch.add(key, launch);
    steps_.push_back({launch.take_schedule(), nullptr, std::string(key.bytes()), first_word,
                      words_.size() - first_word,
                      launch.parts()[0].kernel->level <= fused.sequence.output_level});
  });
  const std::vector codes = std::move(batch).finish(target.backend);
  for (std::size_t step = 0; step < steps_.size(); ++step)
    steps_[step].code = model != nullptr ? model->steps_[step].code : codes[step];
  scratch_bytes_ = fused.sequence.scratch_bytes;

  if (!fused.computed.empty()) {
    prelude_ = make_prelude(std::move(fused.computed), planned.fixed_scalars,
                            model != nullptr ? model->prelude_.get() : nullptr);
  }
  const auto [first_fixed, end_of_fixed] = planned.fixed_scalars;
  for (const ScalarPatch& patch : patches) {
    const auto [position, is_computed] = patch.variable;
    const bool varies = is_computed ? !prelude_->varying_scalars_.empty()
                                    : position < first_fixed || position >= end_of_fixed;
    (varies ? varying_scalars_ : fixed_scalars_).push_back(patch);
  }
}

void Executable::add_words(const Launch::Part& part, std::int64_t workspace_offset,
                           std::vector<ScalarPatch>& patches) {
  const Kernel& kernel = *part.kernel;
  const std::vector<Operand>& operands = part.schedule->loop().operands;
  const bool has_workspace = part.schedule->workspace_bytes() > 0;
  std::size_t word = words_.size();
  words_.resize(word + operands.size() + kernel.scalar_words + (has_workspace ? 1 : 0));

  for (const Operand& operand : operands) set_address(word++, operand, operand.address);
  for (const auto& [value, dtype, own_word] : kernel.scalars) {
    if (const auto* constant = std::get_if<Scalar>(&value)) {
      std::copy_n(scalar_bits(*constant, dtype).begin(), count_parts(dtype),
                  &words_[word + own_word]);
    } else {
      patches.push_back({word + own_word, std::get<ScalarArgument::Variable>(value), dtype});
    }
  }
  for (const IndexedOperand& indexed : kernel.indexed) {
    const std::size_t first = word + kernel.formula.terms[indexed.first_term].position;
    set_address(first, indexed.memory, indexed.memory.address);
    std::ranges::copy(indexed.measures(), &words_[first + 1]);
  }
  if (kernel.fault_term)
    fault_words_.push_back(word + kernel.formula.terms[*kernel.fault_term].position);
  if (has_workspace) {
    set_address(words_.size() - 1,
                {.role = Role::store, .bits = 8, .strides = {}, .buffer = scratch_buffer},
                8 * (workspace_offset + part.workspace_offset));
  }
}

void Executable::set_address(std::size_t word, const Operand& operand, BitAddress address) {
  if (operand.role == Role::index) {
    words_[word] = static_cast<std::uint64_t>(address);
  } else {
    address_patches_.push_back({word, operand.buffer, address - buffers_[operand.buffer].address,
                                operand.address_shift()});
  }
}

std::size_t Executable::weight() const {
  constexpr std::size_t of_step = 16 << 10, of_buffer_or_operand = 512;
  return of_step * (1 + steps_.size()) +
         of_buffer_or_operand * (buffers_.size() + address_patches_.size()) +
         (prelude_ ? prelude_->weight() : 0);
}

void Executable::check_like(const Executable& model) const {
  if (scratch_bytes_ > model.scratch_bytes_ ||
      !std::ranges::equal(steps_, model.steps_, {}, &Step::key, &Step::key))
    refuse_to_compile();
}

}  // namespace fusewise::exec
