// A process that keeps meeting new formulas, or keeps calling, should stop growing.

#include <fmt/core.h>
#include <unistd.h>

#include <fstream>
#include <stdexcept>

#include "parts.hpp"

namespace fusewise::bench {
namespace {

constexpr int formulas = 20'000, calls = 1'000'000, rows_of_each = 4;

void report_row(std::string_view work, int count) {
  std::int64_t mapped_pages = 0, resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  const auto mebibytes = [](std::int64_t pages) {
    return static_cast<double>(pages * getpagesize()) / (1 << 20);
  };
  const CacheStats stats = cache_stats();
  fmt::print("| {:>7} {:17} | {:8} | {:6} | {:12.1f} | {:10.1f} |\n", count, work, stats.misses,
             stats.kernels, mebibytes(resident_pages), mebibytes(mapped_pages));
}

/// Each digit of `number`, in base 4, chooses an operation.
template <class T>
T formula(int number, const T& x) {
  T y = x;
  for (; number > 0; number /= 4) {
    const int digit = number % 4;
    y = digit == 0 ? y + x : digit == 1 ? y * x : digit == 2 ? y ^ x : ~y;
  }
  return y;
}

void run_formula(int number, const Tensor& x, std::uint32_t value) {
  if (eval(formula<Expr>(number, x)).item({-1}).as<std::uint32_t>() != formula(number, value)) {
    throw std::runtime_error(fmt::format("Formula {} has a wrong result.", number));
  }
}

}  // namespace

void report_footprint() {
  constexpr std::uint32_t value = 12345;
  const Tensor x = from_vector(std::vector(1024, value));
  fmt::print(
      "\nThe process's memory, with kernels for the CPU.\n\n"
      "| After                     | Compiled | Cached | Resident MiB | Mapped MiB |\n"
      "|---------------------------|---------:|-------:|-------------:|-----------:|\n");
  for (int number = 1; number <= formulas; ++number) {
    run_formula(number, x, value);
    if (number == 1 || number % (formulas / rows_of_each) == 0)
      report_row("distinct formulas", number);
  }
  for (int call = 1; call <= calls; ++call) {
    run_formula(formulas - call % 100, x, value);
    if (call % (calls / rows_of_each) == 0) report_row("small calls", call);
  }
}

}  // namespace fusewise::bench
