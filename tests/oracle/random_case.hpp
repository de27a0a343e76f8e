#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "oracle/families.hpp"
#include "oracle/terms.hpp"

namespace fusewise::oracle {

/// One call of the library: expressions, the layouts of their inputs, and where they go.
struct Case {
  struct Input {
    Term term;
    Placement placement;
  };
  struct HostScalar {
    Term term;
    Scalar value;
  };

  std::vector<Input> inputs;
  std::vector<HostScalar> scalars;
  std::vector<Term> results;
  /// One for each result, or none.
  std::vector<Placement> outputs;
  Order order = Order::row_major;
  bool is_prepared = false;
  /// Whether views of inputs are taken of the tensors, or of expressions that read them.
  bool views_tensors = false;
};

Case random_case(const Family& family, std::uint64_t seed);

/// Runs the case and compares each result, and every other byte of every buffer, with the oracle.
testing::AssertionResult agrees_with_oracle(const Case& test, Device device);

using Planner = std::function<Explanation(const OneOrMore<Expr>&, const EvalOptions&)>;

/// The kernels that `plan` makes of the case.
Explanation explain(const Case& test, const Planner& plan);

}  // namespace fusewise::oracle
