#pragma once

#include <fusewise/expr.hpp>
#include <string_view>

namespace fusewise::random {

/// The random bits that a seed and a sequence choose, for an operation that is not a fill. It
/// checks its arguments as the fills do.
class Stream {
 public:
  Stream(std::string_view operation, const Expr& seed, const Expr& sequence);

  /// The uint32 `w[index]` of docs/random.md, for each int64 index.
  Expr word_at(const Expr& index) const;
  /// A 0-d parameter as float64.
  Expr probability(std::string_view name, const Expr& p) const;

 private:
  std::string_view operation_;
  Expr seed_;
  Expr sequence_;
};

}  // namespace fusewise::random
