#pragma once

#include "fuse/fuse.hpp"

namespace fusewise::fuse {

/// A vertex that fills an output, or a part of one.
struct Piece {
  Handle vertex;
  std::size_t output;
  Layout layout;
  int stage = 0;
  bool is_early_put = false;
};

/// Gives each vertex of a graph with products a stage. Each product has its own, for it and its
/// epilogue. Two come before it: one for norms and whatever else is bound by memory, and one for
/// sums over the columns of what that has stored.
/// Work goes to the last stage that can take it, where it joins the kernels that read it, unless
/// an earlier one has its operands in registers and a smaller result to store.
class Placement {
 public:
  /// The `early_puts` are written as soon as they are ready, and later stages load them.
  Placement(const Request& request, std::span<const Piece> early_puts);

  /// Whether some check could not be put before the early puts.
  bool may_fail_after_writing() const;

  struct Site {
    /// The first stage that could compute it, and the one that does.
    int ready = 0;
    int stage = 0;
    /// The first and last stages that read it.
    int first_need = std::numeric_limits<int>::max();
    int last_need = -1;
    /// Whether it is as cheap as loading it, so that each stage that reads it computes it.
    bool is_repeated = false;
    /// Whether a product reads it, or views of it.
    bool is_factor = false;
    bool is_piece = false;
    /// Whether something reads each element many times.
    bool is_broadcast = false;
    /// Whether the epilogue of the product of its `ready` stage could compute it.
    bool suits_epilogue = false;
    /// Whether its product's kernel can store it, with any dtype and strides, but not go on from
    /// it.
    bool is_last_store = false;
    /// Whether it is a step between the runs that an epilogue reduces and their total.
    bool is_of_runs = false;
    /// Whether attention reads it for each query and key.
    bool is_over_scores = false;
    /// Whether it is computed as soon as it is ready.
    bool is_pinned = false;
    bool is_early_put = false;
    /// Whether it can raise an error, and so must come before the early puts.
    bool is_early_check = false;
    /// Whether it depends on no product or reduction, but through an early put.
    bool follows_tensors = false;

    bool is_stored() const { return !is_repeated && last_need > stage; }
  };

  std::vector<Site> sites;
  std::vector<Piece> pieces;
  int last_stage = 1;

 private:
  /// What computing a vertex again would take, down to values that are stored anyway or smaller.
  struct Repeat {
    int cost = 0;
    int loaded_bits = 0;
    /// How many repeated vertices lie in a row beneath it.
    int depth = 0;
    /// Whether it loads a value that an earlier kernel of the plan stores.
    bool loads_result = false;
    /// Whether it needs random words. Those take longer than their cost says.
    bool is_random = false;
    /// The elements of the largest reduction since the last product.
    std::int64_t reduced = 0;

    bool costs_at_most(int limit) const { return cost <= limit && !is_random; }
  };

  void find_pieces(std::span<const Piece> early_puts);
  void find_score_formulas();
  void number_products();
  void find_ready(Handle vertex);
  void put_off_column_sum(Handle vertex);
  void join_twins(Handle vertex);
  void end_epilogue(Handle product);
  void find_repeat(Handle vertex);
  void repeat_put(Handle put, Handle step);
  void choose_stages();

  bool is_last(const Piece& piece) const {
    return piece.output < request_.callers_outputs && !piece.is_early_put;
  }
  int joined(int stage) const { return joined_[stage]; }

  const Request& request_;
  const Graph& graph_;
  std::vector<Repeat> repeats_;
  /// For each vertex, the last product at or beneath it.
  std::vector<Handle> latest_;
  /// For each vertex, the only one that reads it, `none`, or `several`.
  std::vector<Handle> readers_;
  /// For each stage, the one that it is part of.
  std::vector<int> joined_;
};

}  // namespace fusewise::fuse
