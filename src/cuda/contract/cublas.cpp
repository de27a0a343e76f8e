// cuBLASLt is column-major, so it is asked for the transposed product, whose first operand is our
// B.

#include "cuda/contract/cublas.hpp"

#include <cublasLt.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <numeric>

#include "core/dtype_traits.hpp"
#include "cuda/runtime/streams.hpp"
#include "kernel/batches.hpp"

namespace fusewise::gpu {
namespace {

using kernel::Epilogue;
using kernel::ProductLoop;
using kernel::Role;
using kernel::Side;

constexpr std::int64_t workspace_alignment = 256;
constexpr std::int64_t best_alignment = 16;

struct Cublas {
  void* library;
  FUSEWISE_IMPORT(cublasLtCreate);
  FUSEWISE_IMPORT(cublasLtGetStatusString);
  FUSEWISE_IMPORT(cublasLtMatmul);
  FUSEWISE_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  FUSEWISE_IMPORT(cublasLtMatmulDescInit_internal);
  FUSEWISE_IMPORT(cublasLtMatmulDescSetAttribute);
  FUSEWISE_IMPORT(cublasLtMatmulPreferenceInit_internal);
  FUSEWISE_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  FUSEWISE_IMPORT(cublasLtMatrixLayoutInit_internal);
  FUSEWISE_IMPORT(cublasLtMatrixLayoutSetAttribute);
};

const Cublas& cublas() {
  static const Cublas api{open_toolkit_library("libcublasLt", "cuBLASLt, which multiplies matrices",
                                               oldest_architecture())};
  return api;
}

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED)
    fail<MemoryError>("matmul: cuBLASLt ran out of memory.");
  fail<Error>("matmul: cuBLASLt failed: {}.", cublas().cublasLtGetStatusString(status));
}

/// Needs the GPU's context.
cublasLtHandle_t library_handle(int gpu_index) {
  static std::mutex mutex;
  static auto& handles = *new std::map<int, cublasLtHandle_t>;
  const std::scoped_lock lock(mutex);
  cublasLtHandle_t& handle = handles[gpu_index];
  if (handle == nullptr) check(cublas().cublasLtCreate(&handle));
  return handle;
}

cudaDataType cuda_type(DType dtype) {
  static const std::map<DType, cudaDataType> types{{int8, CUDA_R_8I},     {int32, CUDA_R_32I},
                                                   {float16, CUDA_R_16F}, {bfloat16, CUDA_R_16BF},
                                                   {float32, CUDA_R_32F}, {float64, CUDA_R_64F}};
  return types.at(dtype);
}

/// Sets an attribute with any of the library's `SetAttribute` functions.
template <class Object, class Attribute, class Value>
void set(cublasStatus_t (*function)(Object*, Attribute, const void*, std::size_t), Object& object,
         Attribute attribute, const Value& value) {
  check(function(&object, attribute, static_cast<const void*>(&value), sizeof value));
}

/// A batch of column-major matrices.
struct Matrices {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t pitch;
  std::int64_t batch_stride;
  /// In bytes, of every matrix's address.
  std::int64_t alignment;
};

std::int64_t alignment_of(ProductLoop parts, const kernel::Operand& operand) {
  std::int64_t bits = std::gcd(8 * best_alignment, operand.address);
  for (std::size_t axis = 0; axis < parts.row_axis(); ++axis) {
    bits = std::gcd(bits, operand.strides[axis] * operand.bits);
  }
  return bits / 8;
}

Matrices operand_matrices(ProductLoop parts, Side side) {
  const kernel::Operand& operand = parts.operand(parts.factor(side));
  const kernel::Matrix matrix = parts.matrix_of(parts.factor(side));
  Matrices matrices{parts.k(), parts.lines(side), matrix.pitch, operand.strides[parts.batch_axis()],
                    alignment_of(parts, operand)};
  if (!matrix.is_row_major) std::swap(matrices.rows, matrices.columns);
  return matrices;
}

/// Absent unless the store is row-major.
std::optional<Matrices> result_matrices(ProductLoop parts) {
  const kernel::Operand& store = parts.loop.operands[parts.position_of(Role::store)];
  const kernel::Axis rows{parts.rows(), store.strides[parts.row_axis()]};
  const std::optional<std::int64_t> pitch =
      kernel::pitch_of(rows, {parts.columns(), store.strides[parts.column_axis()]});
  const std::int64_t batch_stride = store.strides[parts.batch_axis()];
  if (!pitch || batch_stride < 0) return std::nullopt;
  return Matrices{parts.columns(), parts.rows(), *pitch, batch_stride, alignment_of(parts, store)};
}

/// Enough for the partial sums of a small result; NVIDIA recommends the upper limit for Hopper.
std::int64_t choose_workspace_bytes(ProductLoop parts) {
  constexpr std::int64_t mebibyte = 1 << 20, bytes_per_sum = 128;
  const std::int64_t sums = std::min(parts.batches() * parts.rows() * parts.columns(), mebibyte);
  // With the workspace for it, the library would split K even where memory is the limit, and whole
  // tiles fill the chip. The partial sums then cost an H100 a fifth more time.
  constexpr std::int64_t tile_sums = 64 * 64, tiles_to_fill = 128;
  const bool stays_whole = bit_width(parts.product.format.dtypes.front()) == 16 &&
                           sums >= tiles_to_fill * tile_sums &&
                           std::min(parts.rows(), parts.columns()) <= 128;
  const std::int64_t wanted = stays_whole ? 0 : round_up(bytes_per_sum * sums, mebibyte);
  return std::clamp(wanted, mebibyte, 32 * mebibyte);
}

enum class Addend : std::uint8_t {
  none,
  bias,
  /// The bias of a single row may be the result itself, which the library allows only of a matrix.
  matrix,
};

/// All that the choice of an algorithm depends on.
struct Problem {
  Matrices first;
  Matrices second;
  Matrices result;
  std::int64_t batches;
  std::int64_t workspace_bytes;
  DType input_dtype;
  DType sums;
  DType result_dtype;
  bool transposes_first;
  bool transposes_second;
  Addend addend;
  bool tf32;
  bool unused = false;  // A key has no padding.

  cublasComputeType_t compute_type() const {
    if (sums == int32) return CUBLAS_COMPUTE_32I;
    if (sums == float64) return CUBLAS_COMPUTE_64F;
    return tf32 && input_dtype == sums ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  }
};

/// A problem with the algorithm that cuBLASLt chose for it.
class Algorithm final : public kernel::Code {
 public:
  Algorithm(const Problem& problem, int gpu_index) : problem_(problem) {
    const ContextScope scope(open_gpu(gpu_index));
    const RelaxedCaptureScope relaxed;
    handle_ = library_handle(gpu_index);
    describe(first_, problem.first, problem.input_dtype);
    describe(second_, problem.second, problem.input_dtype);
    describe(result_, problem.result, problem.result_dtype);
    choose();
  }

  void run(std::uint64_t first, std::uint64_t second, std::uint64_t bias, std::uint64_t result,
           std::uint64_t workspace, Stream stream) const {
    cublasLtMatmulDescOpaque_t operation;
    describe(operation, bias);
    static constexpr std::int32_t integer_one = 1;
    static constexpr float single_one = 1;
    static constexpr double double_one = 1, zero = 0;
    const void* one = &integer_one;
    if (problem_.sums == float32) one = &single_one;
    if (problem_.sums == float64) one = &double_one;

    const auto pointer = [](std::uint64_t address) { return reinterpret_cast<void*>(address); };
    const bool adds_matrix = problem_.addend == Addend::matrix;
    check(cublas().cublasLtMatmul(
        handle_, &operation, one, pointer(first), &first_, pointer(second), &second_,
        adds_matrix ? one : &zero, pointer(adds_matrix ? bias : result), &result_, pointer(result),
        &result_, &algorithm_, pointer(round_up(workspace, workspace_alignment)),
        problem_.workspace_bytes, handle_of(stream)));
  }

 private:
  void describe(cublasLtMatrixLayoutOpaque_t& layout, const Matrices& matrices, DType dtype) const {
    check(cublas().cublasLtMatrixLayoutInit_internal(
        &layout, sizeof layout, cuda_type(dtype), matrices.rows, matrices.columns, matrices.pitch));
    const auto setter = cublas().cublasLtMatrixLayoutSetAttribute;
    set(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int>(problem_.batches));
    set(setter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrices.batch_stride);
  }

  void describe(cublasLtMatmulDescOpaque_t& operation, std::uint64_t bias) const {
    check(cublas().cublasLtMatmulDescInit_internal(
        &operation, sizeof operation, problem_.compute_type(), cuda_type(problem_.sums)));
    const auto setter = cublas().cublasLtMatmulDescSetAttribute;
    const auto transposed_if = [](bool condition) { return condition ? CUBLAS_OP_T : CUBLAS_OP_N; };
    set(setter, operation, CUBLASLT_MATMUL_DESC_TRANSA, transposed_if(problem_.transposes_first));
    set(setter, operation, CUBLASLT_MATMUL_DESC_TRANSB, transposed_if(problem_.transposes_second));
    if (problem_.addend != Addend::bias) return;
    set(setter, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(setter, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }

  void choose() {
    cublasLtMatmulDescOpaque_t operation;
    describe(operation, best_alignment);  // The choice looks only at the bias's alignment.
    cublasLtMatmulPreferenceOpaque_t preference;
    check(cublas().cublasLtMatmulPreferenceInit_internal(&preference, sizeof preference));
    const auto setter = cublas().cublasLtMatmulPreferenceSetAttribute;
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, std::int64_t value) {
      set(setter, preference, attribute, static_cast<std::uint32_t>(value));
    };
    set(setter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, problem_.workspace_bytes);
    // Partial sums then stay unrounded, and are added in a fixed order.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem_.first.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem_.second.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem_.result.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem_.result.alignment);

    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    check(cublas().cublasLtMatmulAlgoGetHeuristic(handle_, &operation, &first_, &second_, &result_,
                                                  &result_, &preference, 1, &best, &found));
    if (found == 0) check(CUBLAS_STATUS_NOT_SUPPORTED);
    algorithm_ = best.algo;
  }

  Problem problem_;
  cublasLtHandle_t handle_ = nullptr;
  // The library takes these by pointers to non-const, but only reads them.
  mutable cublasLtMatrixLayoutOpaque_t first_{}, second_{}, result_{};
  cublasLtMatmulAlgo_t algorithm_{};
};

class CublasCall final : public kernel::LibraryCall {
 public:
  CublasCall(kernel::Loop planned, const kernel::Product& product, int gpu_index)
      : LibraryCall(std::move(planned)), product_(product), gpu_index_(gpu_index) {
    const ProductLoop parts{loop(), product_};
    problem_ = {.first = operand_matrices(parts, Side::right),
                .second = operand_matrices(parts, Side::left),
                .result = result_matrices(parts).value(),
                .batches = parts.batches(),
                .workspace_bytes = choose_workspace_bytes(parts),
                .input_dtype = product.format.dtypes.front(),
                .sums = product.arithmetic.sums(),
                .result_dtype = product.result,
                .transposes_first = parts.matrix_of(parts.factor(Side::right)).is_row_major,
                .transposes_second = !parts.matrix_of(parts.factor(Side::left)).is_row_major,
                .addend = product.epilogue != Epilogue::bias ? Addend::none
                          : parts.rows() == 1                ? Addend::matrix
                                                             : Addend::bias,
                .tf32 = product.arithmetic.options.tf32};
  }

  void add_class(Key& key) const override { key.add(problem_); }
  std::int64_t workspace_bytes() const override {
    return problem_.workspace_bytes + workspace_alignment;
  }

  std::shared_ptr<const kernel::Code> configure() const override {
    return std::make_shared<Algorithm>(problem_, gpu_index_);
  }

  std::string describe() const override {
    return fmt::format("matmul by cuBLASLt in {}{}", to_string(problem_.input_dtype),
                       problem_.compute_type() == CUBLAS_COMPUTE_32F_FAST_TF32 ? " as TF32" : "");
  }

  void launch(const kernel::Code& code, std::span<const std::uint64_t> words,
              Stream stream) const override {
    const ProductLoop parts{loop(), product_};
    const auto launch_batch = [&](std::span<const std::uint64_t> moved) {
      static_cast<const Algorithm&>(code).run(
          moved[parts.factor(Side::right).first_operand],
          moved[parts.factor(Side::left).first_operand],
          problem_.addend == Addend::none ? 0 : moved[parts.position_of(Role::load)],
          moved[parts.position_of(Role::store)], moved.back(), stream);
    };
    kernel::for_each_outer_batch(loop(), parts.batch_axis(), words, std::cref(launch_batch));
  }

 private:
  kernel::Product product_;
  int gpu_index_;
  Problem problem_{};
};

/// Its kernels for unaligned operands round the sums before they add a bias.
bool takes_bias(ProductLoop parts) {
  const auto is_aligned = [&](const kernel::Operand& operand, std::int64_t pitch) {
    return alignment_of(parts, operand) == best_alignment &&
           pitch * operand.bits % (8 * best_alignment) == 0;
  };
  const kernel::Operand& bias = parts.loop.operands[parts.position_of(Role::load)];
  const kernel::Operand& store = parts.loop.operands[parts.position_of(Role::store)];
  const DType result = parts.product.result;
  return traits(result).bits <= 32 && kind_of(result) == Kind::floating && parts.batches() == 1 &&
         bias.strides[parts.row_axis()] == 0 && bias.strides[parts.column_axis()] == 1 &&
         is_aligned(bias, parts.columns()) && is_aligned(store, store.strides[parts.row_axis()]) &&
         std::ranges::all_of(parts.product.factors, [&](const kernel::Factor& factor) {
           return is_aligned(parts.operand(factor), parts.matrix_of(factor).pitch);
         });
}

}  // namespace

std::optional<kernel::MatrixFormat> cublas_format(kernel::BySide<DType> dtypes, std::int64_t k,
                                                  std::int64_t columns) {
  if (bit_width(dtypes.front()) > 8) return {{.dtypes = dtypes, .is_for_library = true}};
  if (dtypes.front() != int8) return {{.dtypes = {{float16, float16}}, .is_for_library = true}};
  if (k % 4 != 0 || columns % 4 != 0) return std::nullopt;
  return {{dtypes, best_alignment, true, true}};
}

bool suits_cublas(ProductLoop parts) {
  const kernel::Product& product = parts.product;
  if (product.epilogue == Epilogue::general) return false;
  const DType input_dtype = product.format.dtypes.front();
  const std::optional<Matrices> result = result_matrices(parts);
  if (!result) return false;
  if (product.epilogue == Epilogue::bias) return product.result == input_dtype && takes_bias(parts);
  if (input_dtype != int8)
    return product.result == input_dtype || product.result == product.arithmetic.sums();
  return product.result == int32 && parts.columns() % 4 == 0 && result->pitch % 4 == 0 &&
         result->alignment == best_alignment;
}

std::unique_ptr<kernel::Schedule> schedule_cublas(kernel::Loop loop, const kernel::Product& product,
                                                  int gpu_index) {
  return std::make_unique<CublasCall>(std::move(loop), product, gpu_index);
}

}  // namespace fusewise::gpu
