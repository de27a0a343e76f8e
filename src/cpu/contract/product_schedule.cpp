#include "cpu/contract/product_schedule.hpp"

#include "cpu/contract/packing.hpp"
#include "cpu/contract/tile.hpp"

namespace fusewise::host {

using Kind = MicroKernel::Kind;

ProductSchedule::ProductSchedule(kernel::Loop planned, kernel::Product product)
    : Schedule(std::move(planned)),
      product_(std::move(product)),
      tiling_(parts()),
      epilogue_(parts(), tiling_) {
  line_steps_.reserve(loop().operands.size());
  k_steps_.reserve(loop().operands.size());
  for (const kernel::Operand& operand : loop().operands) {
    // A factor's operands, and its scales, stand still along one of the two axes.
    const std::int64_t stride =
        operand.strides[parts().row_axis()] + operand.strides[parts().column_axis()];
    line_steps_.push_back(stride * operand.kernel_address_step());
    k_steps_.push_back(operand.strides.back() * operand.kernel_address_step());
  }
}

void ProductSchedule::add_class(Key& key) const {
  const MicroKernel& micro = tiling_.micro;
  key.add(tiling_.left_side, tiling_.has_few_rows, micro.rows, micro.columns, micro.k_block);
  tiling_.left.add_to(key);
  for (const Reading& right : tiling_.rights) right.add_to(key);
  epilogue_.add_class(key);
}

std::string ProductSchedule::describe() const {
  const MicroKernel& micro = tiling_.micro;
  return fmt::format(
      "matmul by {} in tiles of ({}, {}) and blocks of ({}, {}){} on {} thread{}{}; left packed "
      "{}, "
      "right{} {} {};{}",
      name_of(micro.kind), micro.rows, micro.columns, tiling_.block_rows, tiling_.block_columns,
      tiling_.left_side == kernel::Side::left ? "" : " of the transpose", tiling_.threads,
      tiling_.threads == 1 ? "" : "s", tiling_.shares_chunks ? " that share K" : "",
      tiling_.left.describe(), tiling_.rights.size() == 1 ? "" : "s",
      tiling_.has_few_rows ? "streamed" : "packed", tiling_.rights[0].describe(),
      epilogue_.describe());
}

std::string ProductSchedule::print(std::span<const ir::Program> programs,
                                   std::size_t scalar_words) const {
  const MicroKernel& micro = tiling_.micro;
  const auto code_of = [&](const Reading& reading) {
    const ir::Program& prologue = programs[kernel::prologue_program(reading.factor)];
    const DType dtype = product_.format.dtypes[product_.factors[reading.factor].side];
    FactorCode code{reading, loop().operands, prologue, dtype, scalar_words};
    const bool is_widened = micro.kind == Kind::fma && traits(dtype).bits >= 16;
    code.is_plain = product_.factors[reading.factor].is_plain;
    if (code.is_plain || (!is_widened && dtype != bfloat16)) return code;
    const DType stored = is_widened ? traits(dtype).compute : dtype;
    if (std::optional<ShortPrologue> shorter = shorten_dequantising(prologue, dtype, stored)) {
      code.prologue = std::move(shorter->prologue);
      code.dtype = stored;
      code.shortcut = std::move(shorter->shortcut);
    }
    return code;
  };
  LlvmText text;
  epilogue_.print(text, programs, scalar_words);
  print_left_packing(text, left_function, micro, code_of(tiling_.left));
  for (std::size_t number = first_right_function; const Reading& right : tiling_.rights) {
    (tiling_.has_few_rows ? print_few_rows : print_right_packing)(text, number++, micro,
                                                                  code_of(right));
  }
  if (needs_survey(micro, kernel::Side::left)) print_survey(text, survey_function, micro);
  if (tiling_.has_few_rows) return text.finish();

  if (micro.flushes())
    print_tile_function(text, careful_tile_function, micro.careful(), micro.careful().rows);
  if (micro.kind != Kind::amx) print_tile_functions(text, first_tile_function, micro);
  return text.finish();
}

}  // namespace fusewise::host
