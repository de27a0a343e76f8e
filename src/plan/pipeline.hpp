#pragma once

#include <unordered_map>

#include "kernel/backend.hpp"
#include "plan/draft.hpp"

namespace fusewise::kernel {

class Kernel;

/// Compiled kernels, with their launch arguments filled in but for addresses and traced scalars.
class Pipeline {
 public:
  /// With `model`, nothing is compiled: it throws unless it needs exactly the model's kernels.
  Pipeline(const Request& request, Draft draft, const Pipeline* model = nullptr);

  std::int64_t scratch_bytes() const { return scratch_bytes_; }

  /// The tensors must be laid out and aligned as in the request, and overlap only as planned.
  /// The first `given` outputs are the caller's, and the rest are new. Without `scratch` it
  /// allocates what it needs.
  void run(std::span<const Argument> arguments, std::span<const Tensor> outputs, std::size_t given,
           const Tensor* scratch, Stream stream) const;

  /// Whether a lender has moved a captured tensor's memory since this was planned.
  bool has_moved() const;

 private:
  struct Step {
    std::unique_ptr<Schedule> schedule;
    std::shared_ptr<const Code> code;
    Key key;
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

  /// Sets words to a scalar: an argument, or a result of the prelude.
  struct ScalarPatch {
    std::size_t word;
    bool is_computed;
    std::size_t position;
    DType dtype;
  };

  /// The scalars that the prelude must compute.
  struct Computed {
    std::vector<Expr> exprs;
    std::unordered_map<const Node*, std::size_t> positions;
  };

  void add_words(const KernelDraft& draft, const Schedule& schedule, const Request& request,
                 std::int64_t workspace_offset, Computed& computed);
  void add_step(Kernel& kernel, std::size_t first_word, const Pipeline* model);
  void set_address(std::size_t word, const Operand& operand, BitAddress address);
  void set_scalar(std::size_t word, const ScalarUse& scalar, const Request& request,
                  Computed& computed);
  void add_prelude(const Request& request, std::span<const Expr> computed, const Pipeline* model);

  void patch_scalars(std::span<std::uint64_t> words, std::span<const Argument> arguments) const;
  bool updates_in_place(std::span<const Argument> arguments, std::span<const Tensor> outputs) const;
  /// Sets `has_written` as it starts on the outputs. Returns whether the stream is being captured.
  bool launch(std::span<const BitAddress> bases, std::span<Storage* const> used,
              std::span<const Argument> arguments, Stream stream, bool& has_written) const;

  Runtime& runtime_;
  std::vector<Buffer> buffers_;
  std::int64_t scratch_bytes_ = 0;
  std::vector<Step> steps_;
  std::vector<std::uint64_t> words_;
  std::vector<AddressPatch> address_patches_;
  std::vector<ScalarPatch> scalar_patches_;
  /// The words that take the address of a `Fault`.
  std::vector<std::size_t> fault_words_;

  /// Computes, on the host and once a run, the scalars that are functions of other scalars.
  std::unique_ptr<Pipeline> prelude_;
  std::vector<DType> computed_dtypes_;
};

}  // namespace fusewise::kernel
