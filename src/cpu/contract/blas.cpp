#include "cpu/contract/blas.hpp"

#include <cblas.h>
#include <fmt/core.h>

#include <algorithm>
#include <atomic>

#include "core/dtype_traits.hpp"
#include "core/fork_safe_mutex.hpp"
#include "core/interrupts.hpp"
#include "cpu/runtime/address_space.hpp"
#include "cpu/runtime/threads.hpp"

namespace fusewise::host {
namespace {

using kernel::Matrix;
using kernel::ProductLoop;
using kernel::Side;

/// BLAS gives no more than one thread to a product of so many terms, so threads share the batch.
constexpr double max_small_product = 1 << 18;
constexpr double min_terms_per_thread = 1 << 17;
/// BLAS cannot be interrupted, so no call gives a thread more than about a tenth of a second.
constexpr double max_float32_terms_per_thread = 0x1p32;
constexpr int min_tile_side = 256;

/// A thread holds a permit while it is in BLAS, and `fork` takes them all. OpenBLAS hangs if a fork
/// stops its threads during a call, and crashes on hundreds of calls at once.
class Permits {
 public:
  std::unique_lock<std::mutex> acquire() {
    for (std::mutex& permit : permits_) {
      if (std::unique_lock taken(permit, std::try_to_lock); taken) return taken;
    }
    return std::unique_lock(permits_[waiters_++ % permits_.size()]);
  }

  void lock() {
    for (std::mutex& permit : permits_) permit.lock();
  }
  void unlock() {
    for (std::mutex& permit : permits_) permit.unlock();
  }

 private:
  std::array<std::mutex, 48> permits_;
  std::atomic<std::size_t> waiters_ = 0;
};

/// One product, with a row-major result.
struct Problem {
  int rows;
  int columns;
  int k;
  kernel::BySide<Matrix> matrices;
  int result_pitch;
};

CBLAS_TRANSPOSE transposed_if(bool condition) { return condition ? CblasTrans : CblasNoTrans; }

/// `one` and `zero` are numbers for the real routines, and addresses for the complex ones.
template <class T, auto gemm, auto gemv>
void multiply(const Problem& problem, std::uint64_t a_address, std::uint64_t b_address,
              std::uint64_t c_address) {
  static constexpr std::array<T, 2> scales{0, 1};
  const auto scale = [](int value) {
    if constexpr (std::is_floating_point_v<T>) {
      return scales[value];
    } else {
      return &scales[value];
    }
  };
  const auto *a = reinterpret_cast<const T*>(a_address), *b = reinterpret_cast<const T*>(b_address);
  auto* c = reinterpret_cast<T*>(c_address);
  const Matrix of_a = problem.matrices[Side::left], of_b = problem.matrices[Side::right];

  // gemm would first copy the matrix, which costs more than multiplying it by a vector.
  const auto by_vector = [&](const T* matrix, Matrix of_matrix, int extent, const T* vector,
                             Matrix of_vector, int result_step) {
    gemv(of_matrix.is_row_major ? CblasRowMajor : CblasColMajor, CblasNoTrans, extent, problem.k,
         scale(1), matrix, static_cast<int>(of_matrix.pitch), vector,
         static_cast<int>(of_vector.is_row_major ? 1 : of_vector.pitch), scale(0), c, result_step);
  };
  if (problem.rows == 1) return by_vector(b, of_b, problem.columns, a, of_a, 1);
  if (problem.columns == 1) return by_vector(a, of_a, problem.rows, b, of_b, problem.result_pitch);
  gemm(CblasRowMajor, transposed_if(!of_a.is_row_major), transposed_if(of_b.is_row_major),
       problem.rows, problem.columns, problem.k, scale(1), a, static_cast<int>(of_a.pitch), b,
       static_cast<int>(of_b.pitch), scale(0), c, problem.result_pitch);
}

auto routine_for(DType dtype) {
  switch (dtype) {
    case float32:
      return multiply<float, cblas_sgemm, cblas_sgemv>;
    case float64:
      return multiply<double, cblas_dgemm, cblas_dgemv>;
    case complex64:
      return multiply<std::complex<float>, cblas_cgemm, cblas_cgemv>;
    default:
      return multiply<std::complex<double>, cblas_zgemm, cblas_zgemv>;
  }
}

class BlasCall final : public kernel::LibraryCall {
 public:
  BlasCall(kernel::Loop planned, const kernel::Product& product)
      : LibraryCall(std::move(planned)), dtype_(product.result) {
    const ProductLoop parts{loop()};
    problem_ = {static_cast<int>(parts.rows()),
                static_cast<int>(parts.columns()),
                static_cast<int>(parts.k()),
                {{parts.matrix_of(Side::left), parts.matrix_of(Side::right)}},
                static_cast<int>(library_result(parts, product)->pitch)};
    choose_tiles();
  }

  void add_class(Key& /*key*/) const override {}
  std::shared_ptr<const kernel::Code> configure() const override {
    return std::make_shared<kernel::Code>();
  }

  std::string describe() const override {
    return fmt::format("matmul by BLAS in {}, as always on the CPU", to_string(dtype_));
  }

  void launch(const kernel::Code& /*code*/, std::span<const std::uint64_t> words,
              Stream /*stream*/) const override {
    const ProductLoop parts{loop()};
    const auto multiply_batches = [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t batch = begin; batch < end; ++batch) {
        const auto address = [&](std::size_t position) {
          return words[position] + parts.offset_of(position, batch);
        };
        multiply_in_tiles(address(parts.position_of(Side::left)),
                          address(parts.position_of(Side::right)), address(0));
      }
    };
    check_memory_for_blas();
    const std::int64_t batches = parts.outer_batches() * parts.batches();
    const double terms = 1.0 * problem_.rows * problem_.columns * problem_.k;
    const auto threads = static_cast<int>(
        std::min({batches * terms / min_terms_per_thread, 1.0 * batches, 1.0 * thread_count()}));
    if (threads > 1 && terms <= max_small_product) {
      run_in_parallel(batches, threads, multiply_batches);
    } else {
      multiply_batches(0, batches);
    }
  }

 private:
  void multiply_in_tiles(std::uint64_t a_address, std::uint64_t b_address,
                         std::uint64_t c_address) const {
    const std::int64_t bytes = traits(dtype_).bits / 8;
    const auto step_of = [&](Side side) {
      const Matrix matrix = problem_.matrices[side];
      return bytes * (matrix.is_row_major ? matrix.pitch : 1);
    };
    for (std::int64_t row = 0; row < problem_.rows; row += tile_rows_) {
      for (std::int64_t column = 0; column < problem_.columns; column += tile_columns_) {
        Problem tile = problem_;
        tile.rows = static_cast<int>(std::min(tile_rows_, problem_.rows - row));
        tile.columns = static_cast<int>(std::min(tile_columns_, problem_.columns - column));
        poll_interrupts();
        const std::unique_lock permit = fork_safe_mutex<BlasCall, Permits>().acquire();
        routine_for(dtype_)(tile, a_address + row * step_of(Side::left),
                            b_address + column * step_of(Side::right),
                            c_address + (row * problem_.result_pitch + column) * bytes);
      }
    }
  }

  /// Halves the longer side of the result until a call is short enough.
  void choose_tiles() {
    const double cost = traits(dtype_).bits / 32.0 * (is_complex(dtype_) ? 2 : 1);
    const double most_sums = max_float32_terms_per_thread * thread_count() / cost / problem_.k;
    tile_rows_ = problem_.rows, tile_columns_ = problem_.columns;
    while (static_cast<double>(tile_rows_ * tile_columns_) > most_sums) {
      std::int64_t& longer = tile_rows_ >= tile_columns_ ? tile_rows_ : tile_columns_;
      if (longer <= min_tile_side) return;
      longer = round_up(ceil_divide(longer, 2), 64);
    }
  }

  DType dtype_;
  Problem problem_{};
  std::int64_t tile_rows_ = 0;
  std::int64_t tile_columns_ = 0;
};

}  // namespace

DType blas_dtype(DType dtype, std::int64_t k) {
  // A product of int8 is at most 2^14, and float32 counts exactly to 2^24.
  constexpr std::int64_t max_k_in_float32 = 1 << 10;
  if (dtype == int8) return k <= max_k_in_float32 ? float32 : float64;
  return traits(dtype).compute;
}

bool suits_blas(const kernel::Loop& loop, const kernel::Product& product) {
  return product.epilogue == kernel::Epilogue::plain && product.result == product.format.sums() &&
         library_result({loop}, product).has_value();
}

std::unique_ptr<kernel::Schedule> schedule_blas(kernel::Loop loop, const kernel::Product& product) {
  return std::make_unique<BlasCall>(std::move(loop), product);
}

}  // namespace fusewise::host
