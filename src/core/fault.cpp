#include "core/fault.hpp"

#include "core/fail.hpp"

namespace fusewise {

void Fault::raise(const char* place) const {
  if (extent == bad_parameter) {
    fail<ValueError>(
        "random: an element of a parameter is out of range{}. low must not be above high, stddev "
        "must not be negative, p must be from 0 to 1, and the dtype must hold the bounds.",
        place);
  }
  if (extent < 0) {
    fail<IndexError>("attention: lengths holds {}, which is not from 0 to the {} keys of k{}.",
                     index, bad_length(extent), place);
  }
  fail<IndexError>(
      "index {} is out of range for an axis of extent {}{}. To get zeros or skip it instead, call "
      "take or put with the mode 'fill' or 'drop'.",
      index, extent, place);
}

}  // namespace fusewise
