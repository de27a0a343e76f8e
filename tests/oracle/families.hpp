#pragma once

#include <span>
#include <string_view>

#include "oracle/dice.hpp"

namespace fusewise::oracle {

/// A kind of random case, slanted towards one kind of loop. The numbers are chances in percent.
struct Family {
  std::string_view name;
  Shape (*shape)(Dice& dice);
  /// To draw a case's few dtypes from; any, if empty.
  std::vector<DType> dtypes = {};
  int depth = 3;

  // Of each input and output:
  int permuted = 0;
  int padded = 0;
  int misaligned = 0;
  int stepped = 0;

  // Of each operand:
  int broadcast = 0;
  int viewed = 0;
  int joined = 0;
  /// If not 0, every result also holds a reduction.
  int reduced = 0;
  /// A scan, or a put that reduces.
  int accumulated = 0;
  int sorted = 0;
  /// A reduction of sliding windows.
  int windowed = 0;

  // Of each output:
  int overlapping = 0;
  int interleaved = 0;
};

const std::vector<Family>& families();

/// Millions of elements, for threads and streaming stores.
const std::vector<Family>& large_families();

const std::vector<Family>& reduction_families();

const std::vector<Family>& sort_families();

/// A layout of `family` in a buffer of its own, which is still empty. It does not overlap itself.
Placement random_placement(Dice& dice, const Family& family, DType dtype, const Shape& shape);

}  // namespace fusewise::oracle
