#pragma once

#include "kernel/kernel.hpp"
#include "kernel/ports.hpp"
#include "kernel/regions.hpp"
#include "kernel/usual_formula.hpp"

namespace fusewise::kernel {

/// Whether a term has an input's own bits, which even a NaN must keep.
bool has_own_bits(const Formula::Term& term);
/// The dtype in which a slot holds a term.
DType held_dtype(const Formula::Term& term);

/// Places each term of a kernel in the regions that regions.hpp describes.
class Nesting {
 public:
  Nesting(const Kernel& kernel, const Loop& loop, const PortMap& ports, int min_slot_bits);

  const Nest& nest() const { return nest_; }
  /// A term stands in the first region that computes it.
  std::string to_string() const;
  /// The share of a row program's `Loop::cost` that the usual passes spend on each element.
  int cost_per_element(const Loop& loop) const;

  std::vector<ir::Program> lower(const PortMap& ports, ir::Natives natives, Keeping keeping) const;

 private:
  class Lowering;

  static constexpr int never = 64;
  /// Values that cost this much are kept rather than computed again: a sum of two loads, say.
  static constexpr int costly = 8;

  /// When a term is computed, and where it waits for its uses.
  struct Timing {
    bool is_per_row = false;
    /// How many passes must end before it is known.
    int ready = 0;
    /// Of computing it from the operands, counted until it is costly.
    int cost = 0;
    /// The passes whose elements need it, if each value is computed once.
    int first_pass = never;
    int last_pass = -1;
    /// One for each part in each copy, if it is a row value or is kept.
    std::vector<std::size_t> slots = {};
    /// The same for a reduction's own value.
    std::vector<std::size_t> accumulators = {};
  };

  /// The passes from `first_pass` to before `end_pass`: the usual ones, or the fallback.
  struct Version {
    std::vector<Timing> timings;
    int first_pass = 0;
    int end_pass = 0;
  };

  int slot_bits(const Formula::Term& term) const;
  const Formula& formula_of(const Version& version) const;
  bool is_live(const Version& version, std::size_t term) const;
  /// Whether the version sums the term itself, and does not take it over from the usual passes.
  bool computes_reduction(const Version& version, std::size_t term) const;
  void add_passes(const Loop& loop, const PortMap& ports);
  bool is_ragged(const Loop& loop) const;
  void add_only_pass(Region::Kind kind, int copies);
  void find_readiness(Version& version, const Loop& loop, const PortMap& ports);
  void find_passes(Version& version);
  void add_accumulators(Version& version, int copies);
  void add_row_values(Version& version, int copies);
  void add_kept_values(int copies);

  const Formula& formula_;
  std::optional<UsualFormula> usual_formula_;
  int min_slot_bits_;
  Version usual_;
  /// It has no passes unless there is a usual formula.
  Version fallback_;
  int deciding_pass_ = 0;
  Nest nest_;
};

}  // namespace fusewise::kernel
