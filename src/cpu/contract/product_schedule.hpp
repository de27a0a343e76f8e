#pragma once

#include "cpu/contract/epilogue.hpp"
#include "kernel/backend.hpp"

namespace fusewise::host {

/// A matrix product. Small functions are compiled that pack, multiply and run the epilogue, and the
/// loops around them, which tiling.hpp describes, are those of a `Worker`.
class ProductSchedule final : public kernel::Schedule {
 public:
  ProductSchedule(kernel::Loop loop, kernel::Product product);

  void add_class(Key& key) const override;
  std::string describe() const override;
  std::string print(std::span<const ir::Program> programs, std::size_t scalar_words) const override;
  void launch(const kernel::Code& code, std::span<const std::uint64_t> words,
              Stream stream) const override;

 private:
  class Worker;

  static constexpr std::size_t left_function = Epilogue::function_count;
  /// One for each right factor. With few rows it multiplies, and otherwise it packs.
  static constexpr std::size_t first_right_function = left_function + 1;
  static constexpr std::size_t survey_function = first_right_function + 2;
  static constexpr std::size_t careful_tile_function = survey_function + 1;
  /// One for each height of a tile, from the least.
  static constexpr std::size_t first_tile_function = careful_tile_function + 1;

  kernel::ProductLoop parts() const { return {loop(), product_}; }

  kernel::Product product_;
  Tiling tiling_;
  Epilogue epilogue_;
  /// As a `Call` takes them.
  std::vector<std::int64_t> line_steps_;
  std::vector<std::int64_t> k_steps_;
};

}  // namespace fusewise::host
