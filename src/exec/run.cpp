// What an executable does at each call.

#include "core/arena.hpp"
#include "core/interrupts.hpp"
#include "core/scalar_bits.hpp"
#include "exec/executable.hpp"

namespace fusewise::exec {
namespace {

bool updates_in_place(const Values& values, std::span<const Tensor> outputs) {
  std::vector<Hull> read, written;
  values.for_each_tensor([&](const TensorData* data) {
    if (data != nullptr) read.push_back(data->footprint().hull());
  });
  for (const Tensor& output : outputs) written.push_back(output.internals().footprint().hull());
  bool meets = false;
  for_each_intersection(read, written, [&](std::size_t /*i*/, std::size_t /*j*/) { meets = true; });
  return meets;
}

}  // namespace

bool Executable::suits(const Values& values, std::span<const Tensor> outputs) const {
  Arena<256> arena;
  std::pmr::vector<BitAddress> bases(buffers_.size(), &arena);
  std::size_t buffer = scratch_buffer;
  bool are_alike = true;
  const auto compare = [&](const TensorData* data) {
    const auto& [dtype, layout, address] = buffers_[++buffer];
    if (data == nullptr) return;
    bases[buffer] = data->address();
    are_alike = are_alike && ((bases[buffer] ^ address) & alignment_mask_) == 0 &&
                same_strides(layout.shape, data->layout.strides, layout.strides);
  };
  for (const Tensor& output : outputs) {
    const TensorData& data = output.internals();
    const auto& [dtype, layout, address] = buffers_[buffer + 1];
    if (data.is_read_only || &data.storage->runtime() != &runtime_ || data.dtype != dtype ||
        data.layout.shape != layout.shape)
      return false;
    compare(&data);
  }
  values.for_each_tensor(compare);
  return are_alike && hazards_.are_absent(bases);
}

void Executable::bind(const Values& values, Words& words) const {
  words.assign(words_.begin(), words_.end());
  patch_scalars(words, fixed_scalars_, values);
}

void Executable::patch_scalars(std::span<std::uint64_t> words, std::span<const ScalarPatch> patches,
                               const Values& values) const {
  Arena<1024> arena;
  std::pmr::vector<std::complex<double>> computed(&arena);
  const auto run_prelude = [&] {
    computed.resize(prelude_->outputs_);
    std::pmr::vector<std::byte> scratch(static_cast<std::size_t>(prelude_->scratch_bytes_), &arena);
    std::pmr::vector<BitAddress> bases({bit_address(scratch.data())}, &arena);
    for (const std::complex<double>& result : computed) bases.push_back(bit_address(&result));
    Words own(&arena);
    prelude_->bind(values, own);
    prelude_->patch_scalars(own, prelude_->varying_scalars_, values);
    bool has_written = false;
    prelude_->launch(own, bases, {}, {}, has_written);
  };
  for (const auto& [word, variable, dtype] : patches) {
    if (variable.is_computed && computed.empty()) run_prelude();
    const Scalar scalar = variable.is_computed
                              ? read_scalar(&computed[variable.position],
                                            prelude_->outputs()[variable.position].dtype)
                              : values.scalar(variable.position);
    std::copy_n(scalar_bits(scalar, dtype).begin(), count_parts(dtype), &words[word]);
  }
}

void Executable::run(const Values& values, std::span<const std::uint64_t> bound,
                     const Run& run) const {
  const std::span<const Tensor> given = run.outputs.first(run.given);
  std::optional<Tensor> own_scratch;
  if (run.scratch == nullptr && scratch_bytes_ > 0)
    own_scratch = empty({scratch_bytes_}, uint8, device(), run.stream);
  const Tensor* scratch = own_scratch ? &*own_scratch : run.scratch;
  // In the order of the buffers.
  const auto for_each_tensor = [&](const auto& visit) {
    visit(scratch != nullptr ? &scratch->internals() : nullptr);
    for (const Tensor& output : run.outputs) visit(&output.internals());
    values.for_each_tensor(visit);
  };

  Arena<1536> arena;
  std::pmr::vector<BitAddress> bases(buffers_.size(), &arena);
  std::pmr::vector<Storage*> used(&arena);
  used.reserve(buffers_.size());
  auto base = bases.begin();
  const bool is_in_trace = TraceScope::current() != nullptr;
  for_each_tensor([&](const TensorData* data) {
    *base++ = data != nullptr ? data->address() : 0;
    if (data == nullptr) return;
    if (is_in_trace) data->storage->note_access();
    if (&data->storage->runtime() == &runtime_) used.push_back(data->storage.get());
  });
  Words words(bound.begin(), bound.end(), &arena);
  if (!varying_scalars_.empty()) patch_scalars(words, varying_scalars_, values);

  for (const Tensor& output : given)
    output.internals().storage->is_blank.store(false, std::memory_order_relaxed);
  // Half of an update in place could be neither undone nor finished.
  bool has_written = false;
  const auto may_stop = [&] { return !has_written || !updates_in_place(values, given); };
  const Interruptible interruptible(std::cref(may_stop));
  bool is_captured = false;
  try {
    is_captured = launch(words, bases, used, run.stream, has_written);
  } catch (...) {
    if (has_written) Input::note_writes(given);
    throw;
  }
  if (!given.empty()) Input::note_writes(given);
  if (!is_captured) return;

  for (const Tensor& output : run.outputs) output.internals().storage->expose();
  auto kept = std::make_shared<std::vector<std::shared_ptr<const void>>>();
  for (const Step& step : steps_) kept->push_back(step.code);
  for_each_tensor([&](const TensorData* data) {
    if (data != nullptr) kept->push_back(data->storage);
  });
  runtime_.keep_for_replays(run.stream, kept);
}

bool Executable::launch(std::span<std::uint64_t> words, std::span<const BitAddress> bases,
                        std::span<Storage* const> used, Stream stream, bool& has_written) const {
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
      if (&step != steps_.data() && device() == cpu()) poll_interrupts();
      has_written = has_written || step.writes_outputs;
      step.schedule->launch(*step.code, words.subspan(step.first_word, step.word_count), stream);
      if (own_fault.extent != 0) own_fault.raise();
    }
  };
  return runtime_.submit(stream, used, std::cref(enqueue));
}

}  // namespace fusewise::exec
