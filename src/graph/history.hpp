#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace fusewise {

/// How a node has been used. From this `api/remembering` tells when laziness has stopped paying,
/// and `grad` when a path to an input has been lost. It is the one part of a node that changes. No
/// result depends on it, so threads need not agree.
struct History {
  template <class T>
  class Relaxed {
   public:
    operator T() const { return value_.load(std::memory_order_relaxed); }
    void set(T value) { value_.store(value, std::memory_order_relaxed); }
    void raise_to(T least) { set(std::max<T>(*this, least)); }

   private:
    std::atomic<T> value_ = {};
  };

  /// For each input of a new node.
  void follow(const History& input) {
    depth.raise_to(static_cast<std::uint16_t>(std::min(input.depth + 1, UINT16_MAX)));
    reviewed_depth.raise_to(input.reviewed_depth);
    rounds.raise_to(input.rounds);
  }

  /// The steps on the longest path to a leaf. This and the counts saturate.
  Relaxed<std::uint16_t> depth;
  /// The greatest depth at which a review of this node, or of one beneath it, left it lazy.
  Relaxed<std::uint16_t> reviewed_depth;
  /// The reads that have computed it.
  Relaxed<std::uint8_t> reads;
  /// How often the program has read a value and then built on it, on the way to this node. It grows
  /// in a loop that tests for convergence, and not when one formula is read again and again.
  Relaxed<std::uint8_t> rounds;
  /// Whether either count has become high, or higher, since its last review.
  Relaxed<bool> is_recomputed;
  /// It is a result of `grad` or `vjp`.
  Relaxed<bool> is_gradient;
  /// It is a concat, and a slice of it has gone straight to its parts.
  Relaxed<bool> is_bypassed;
};

}  // namespace fusewise
