#pragma once

// The whole API.

#include <fusewise/attention.hpp>
#include <fusewise/compare.hpp>
#include <fusewise/device.hpp>
#include <fusewise/dlpack.hpp>
#include <fusewise/dtype.hpp>
#include <fusewise/dtype_info.hpp>
#include <fusewise/error.hpp>
#include <fusewise/eval.hpp>
#include <fusewise/expr.hpp>
#include <fusewise/fills.hpp>
#include <fusewise/gradients.hpp>
#include <fusewise/indexing.hpp>
#include <fusewise/joins.hpp>
#include <fusewise/manipulation.hpp>
#include <fusewise/matmul.hpp>
#include <fusewise/memory.hpp>
#include <fusewise/npy.hpp>
#include <fusewise/operations.hpp>
#include <fusewise/prepare.hpp>
#include <fusewise/random.hpp>
#include <fusewise/reductions.hpp>
#include <fusewise/safetensors.hpp>
#include <fusewise/scaled.hpp>
#include <fusewise/scans.hpp>
#include <fusewise/sets.hpp>
#include <fusewise/sorting.hpp>
#include <fusewise/subscript.hpp>
#include <fusewise/tensor.hpp>
#include <fusewise/views.hpp>
