#pragma once

#include "exec/capture.hpp"
#include "exec/launches.hpp"

namespace fusewise::exec {

/// A compiled plan: launches, with their arguments filled in but for addresses and scalars. It
/// holds no tensor.
class Executable {
 public:
  using Words = std::pmr::vector<std::uint64_t>;

  /// With `model` nothing is compiled: it throws unless it needs exactly the model's kernels.
  Executable(Planned planned, const Target& target, const Executable* model);

  Device device() const { return runtime_.device(); }
  std::span<const Buffer> outputs() const {
    return std::span(buffers_).subspan(output_buffer(0), outputs_);
  }
  std::int64_t scratch_bytes() const { return scratch_bytes_; }
  const EqualScalars& relies_on() const { return relies_on_; }
  /// About what it takes of the host's memory, with its code.
  std::size_t weight() const;

  /// Throws unless it has the kernels of `model`, and needs no more scratch.
  void check_like(const Executable& model) const;
  /// Whether it is right for these tensors, by their layouts, alignments and overlaps. The inputs
  /// must have the types that it was planned for.
  bool suits(const Values& values, std::span<const Tensor> outputs) const;

  /// Makes `words` the launch arguments, with the scalars that depend on no argument.
  void bind(const Values& values, Words& words) const;

  struct Run {
    std::span<const Tensor> outputs;
    /// The first so many outputs are the caller's, and the rest are new.
    std::size_t given;
    Stream stream;
    /// If null, it allocates what it needs.
    const Tensor* scratch = nullptr;
  };
  void run(const Values& values, std::span<const std::uint64_t> bound, const Run& run) const;

 private:
  struct Step {
    std::unique_ptr<Schedule> schedule;
    std::shared_ptr<const Code> code;
    std::string key;
    std::size_t first_word;
    std::size_t word_count;
    bool writes_outputs;
  };

  /// Sets a word to an address within a buffer.
  struct AddressPatch {
    std::size_t word;
    std::size_t buffer;
    BitAddress offset;
    int shift;
  };

  struct ScalarPatch {
    std::size_t word;
    ScalarArgument::Variable variable;
    DType dtype;
  };

  void add_words(const Launch::Part& part, std::int64_t workspace_offset,
                 std::vector<ScalarPatch>& patches);
  void set_address(std::size_t word, const Operand& operand, BitAddress address);

  // These are in run.cpp.
  void patch_scalars(std::span<std::uint64_t> words, std::span<const ScalarPatch> patches,
                     const Values& values) const;
  /// Sets `has_written` as it starts on the outputs. Returns whether the stream is being captured.
  bool launch(std::span<std::uint64_t> words, std::span<const BitAddress> bases,
              std::span<Storage* const> used, Stream stream, bool& has_written) const;

  Runtime& runtime_;
  std::vector<Buffer> buffers_;
  std::size_t outputs_;
  EqualScalars relies_on_;
  Hazards hazards_;
  BitAddress alignment_mask_;
  std::int64_t scratch_bytes_ = 0;
  std::vector<Step> steps_;
  std::vector<std::uint64_t> words_;
  std::vector<AddressPatch> address_patches_;
  /// Those that `bind` applies, and those that each run does.
  std::vector<ScalarPatch> fixed_scalars_;
  std::vector<ScalarPatch> varying_scalars_;
  /// The words that take the address of a `Fault`.
  std::vector<std::size_t> fault_words_;
  /// Computes on the host the scalars that are functions of other scalars.
  std::unique_ptr<Executable> prelude_;
};

}  // namespace fusewise::exec
