#pragma once

#include "core/runtime.hpp"
#include "kernel/product.hpp"
#include "plan/formula.hpp"
#include "plan/request.hpp"
#include "plan/window.hpp"

namespace fusewise::kernel {

/// Memory that kernels address relative to one base, which a run supplies.
struct Buffer {
  enum class Kind : std::uint8_t { scratch, output, argument, captured };

  Kind kind;
  /// Among the outputs or the arguments.
  std::size_t position = 0;
  /// The base while planning; absent for memory yet to be allocated.
  std::optional<BitAddress> address = {};
  /// If it is captured: its storage, and the part of that which is read.
  std::shared_ptr<Storage> storage = {};
  BitRange range = {};
};

struct ScalarUse {
  /// A host scalar.
  const NodePtr* node;
  DType dtype;
  std::uint16_t term;
};

/// One kernel before it is scheduled.
struct KernelDraft {
  /// Only level 0 writes outputs.
  int level;
  /// Those of one level and one turn do not wait for each other.
  int turn;
  Formula formula;
  /// In the shape of its outputs, with one operand for each part of each load and store.
  Loop loop;
  std::pmr::vector<ScalarUse> scalars;
  std::uint32_t scalar_words = 0;
  /// If present, the formula is its epilogue, and the loop is as product.hpp describes.
  std::optional<Product> product = {};
  std::vector<Window> windows = {};
  /// The scalar that holds the address to report faults to, if it checks anything.
  std::optional<std::uint16_t> fault_term = {};

  /// Visits each operand that lies in memory, with its footprint.
  void for_each_access(const auto& visit) const {
    for (const Operand& operand : loop.operands) {
      if (operand.role != Role::index) visit(operand, loop.footprint_of(operand));
    }
    for (const Window& window : windows) visit(window.memory, window.footprint());
  }
};

/// An output that is written only where it differs from an input, and so must stay that input.
struct Alias {
  std::size_t output;
  /// Absent for a captured tensor.
  std::optional<std::size_t> argument;
};

/// A request as kernels over buffers. It refers to the request's nodes.
struct Draft {
  /// The scratch, the outputs, the arguments, then the captured tensors.
  std::vector<Buffer> buffers;
  /// In the order they run.
  std::pmr::vector<KernelDraft> kernels;
  /// Kernels run one after another, so all share the room after the temporaries.
  std::int64_t workspace_offset = 0;
  std::int64_t scratch_bytes = workspace_offset;
  std::vector<Alias> aliases = {};

  void reserve_workspace(std::int64_t bytes) {
    scratch_bytes = std::max(scratch_bytes, workspace_offset + bytes);
  }
};

constexpr std::size_t scratch_buffer = 0;
constexpr std::size_t output_buffer(std::size_t position) { return 1 + position; }

/// Fuses a request into kernels such that its inputs act as if read before any output is written.
Draft draft(const Request& request, std::pmr::memory_resource& arena);

}  // namespace fusewise::kernel
