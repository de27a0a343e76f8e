#pragma once

#include <fusewise/fusewise.hpp>
#include <span>
#include <string_view>

#include "eigen.hpp"

namespace fusewise::bench {

struct Problem {
  Tensors inputs;
  std::vector<Expr> results;
  /// The size of the terms that may cancel in a result, which widens the check.
  double cancelling = 1;
};

struct Workload {
  std::string_view name;
  Problem (*build)(const Shape& shape, Device device);
  eigen::Formula* eigen;
  Shape gpu_shape;
  Shape cached_shape;

  /// Far larger than a CPU's caches.
  Shape large_shape() const;
};

std::span<const Workload> workloads();
const Workload& workload_named(std::string_view name);

/// A workload with its data, whose outputs have been computed once and checked against Eigen's.
class Trial {
 public:
  Trial(const Workload& workload, const Shape& shape, Device device = cpu());

  const Tensors& inputs() const { return problem_.inputs; }
  /// Each input read once and each output written once.
  double bytes() const;
  /// All write to outputs that exist. `eval` plans each call anew; a prepared plan does not.
  double eval_seconds() const;
  double prepared_seconds() const;
  double eigen_seconds(int threads) const;

 private:
  const Workload& workload_;
  Problem problem_;
  Tensors outputs_;
};

}  // namespace fusewise::bench
