#pragma once

// Checks a call's outputs, and lays out the new ones.

#include "exec/capture.hpp"

namespace fusewise::exec {

/// Throws unless `expr` can be written to a tensor of this layout and dtype.
void check_writable(std::string_view operation, const Expr& expr, const Layout& layout,
                    DType dtype);

/// Throws unless there are no outputs, or one for each expression.
void check_output_count(std::string_view operation, std::size_t exprs, std::size_t outputs);

/// Throws unless the expressions and the outputs have at most one.
Device common_device(std::span<const Expr> exprs, const Call& call);

/// Those that have no dtype of their own take that of their outputs.
std::pmr::vector<Expr> converted_for_outputs(std::span<const Expr> exprs, const Call& call,
                                             std::pmr::memory_resource* memory);

inline kernel::Buffer buffer_of(const TensorData& data) {
  return {data.dtype, {data.layout.shape, data.layout.strides}, data.address()};
}

/// Fills in the buffer of each root, given those of the inputs.
void assign_outputs(const Graph& graph, const Call& call, std::span<kernel::Buffer> buffers);

}  // namespace fusewise::exec
