#pragma once

#include <bitset>
#include <vector>

#include "plan/formula.hpp"
#include "plan/passes.hpp"

namespace fusewise::plan {

/// Splits the formula of a loop with a reduced axis into the programs that passes.hpp describes.
class RowProgram {
 public:
  RowProgram(const Formula& formula, const Loop& loop, const Wiring& wiring, int min_slot_bits);

  const Passes& passes() const { return passes_; }
  std::vector<ir::Program> lower(const Wiring& wiring, ir::Natives natives, Keeping keeping) const;

 private:
  class Lowering;

  static constexpr int never = 64;

  /// When a term is computed, and where it waits for its uses.
  struct Timing {
    bool is_per_row = false;
    /// How many passes must end before it is known.
    int ready = 0;
    /// Of computing it from the operands, counted until it is costly.
    int cost = 0;
    /// The required passes whose elements need it, if each value is computed once.
    int first_pass = never;
    int last_pass = -1;
    bool is_read_by_elements = false;
    /// One for each part in each copy, if it is a row value or is kept.
    std::vector<std::size_t> slots = {};
    /// The same for a fold's own value.
    std::vector<std::size_t> fold_slots = {};
  };

  int slot_bits(const Formula::Term& term) const;
  void find_readiness(const Loop& loop, const Wiring& wiring);
  /// The row value that says whether a fold is needed, if it is not always.
  std::optional<std::size_t> condition_of(const Formula::Term& fold) const;
  void find_passes();
  void add_folds(int copies);
  void add_row_values(int copies);
  void add_conditions();
  void add_kept_values(int copies);

  const Formula& formula_;
  int min_slot_bits_;
  std::vector<Timing> timings_;
  /// For each pass, whether it always runs.
  std::bitset<never> is_required_;
  Passes passes_;
};

}  // namespace fusewise::plan
