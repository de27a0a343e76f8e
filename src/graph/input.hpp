#pragma once

#include <atomic>
#include <fusewise/expr.hpp>
#include <span>

#include "core/tensor_data.hpp"

namespace fusewise {

/// A tensor as a leaf of an expression: it stands for the elements as they were when it was made.
/// Every live input is in one index by address, where a write finds those that it reaches. An
/// in-place operator gives them a copy first. After any other write, using them is an error.
class Input {
 public:
  explicit Input(Tensor tensor);
  ~Input();
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;

  /// Where the elements are now. Throws if they are lost. The reference lasts as long as the input.
  const Tensor& tensor(std::uint64_t trace = 0) const;
  /// What it was made from, whatever that holds by now.
  const Tensor& original() const { return original_; }

  /// If it was made during `trace` and nothing has been written to it since, the plan of that trace
  /// will read the tensor afresh at each run. With `is_private`, nothing else can use the input.
  void follow_for(std::uint64_t trace, bool is_private) const;

  /// An input that a write is about to reach.
  struct Reader {
    std::uint64_t serial;
    Tensor tensor;
    /// To be filled in: a copy of `tensor`, and the state of its lender at that time.
    std::optional<Tensor> copy = {};
    detail::Lender::State lender_state = {};
  };

  /// Those that read any element of `target`, but for the sorted `exempt`. They come in order of
  /// their serials.
  static std::vector<Reader> find_readers(const Tensor& target,
                                          std::span<const Input* const> exempt);
  /// Makes those that still live read their copies.
  static void redirect(const Tensor& target, std::span<const Reader> readers);
  /// Those that read any element of `targets` are lost.
  static void note_writes(std::span<const Tensor> targets);

 private:
  class Index;
  enum class State : std::uint8_t { intact, copied, lost };

  Tensor original_;
  /// Set once, before the state says so.
  mutable std::optional<Tensor> copy_;
  mutable std::atomic<State> state_ = State::intact;
  detail::Lender::State lender_state_;
  std::uint64_t trace_ = TraceScope::current_id();
  mutable bool is_followed_ = false;

  // The index guards these.
  BitRange range_;
  std::uint64_t serial_ = 0;
  /// Among the index's recent inputs, or one of the two values that it has for elsewhere.
  mutable std::size_t place_ = 0;
};

/// All the inputs of `exprs`, each with whether it is private: whether nothing else can reach it.
std::vector<std::pair<const Input*, bool>> find_inputs(std::span<const Expr> exprs);

}  // namespace fusewise
