#include "cpu/codegen/print_indirect.hpp"

namespace fusewise::host {
namespace {

void print_atomics(LlvmText& text, std::string_view operation, const Typed& addresses,
                   const Typed& mask, const Typed& values, int lanes) {
  for (int lane = 0; lane < lanes; ++lane) {
    const std::string update = text.fresh("update"), next = text.fresh("next");
    const Typed address = text.let("i64", "extractelement {}, i32 {}", addresses, lane);
    text.line("br {}, label %{}, label %{}",
              text.let("i1", "extractelement {}, i32 {}", mask, lane), update, next);
    text.begin_block(update);
    text.let("i32", "atomicrmw {} {}, {} monotonic", operation,
             text.cast("inttoptr", address, "ptr"),
             text.let("i32", "extractelement {}, i32 {}", values, lane));
    text.line("br label %{}", next);
    text.begin_block(next);
  }
}

}  // namespace

Typed print_fetch(LlvmText& text, const Typed& addresses, const Typed& mask, int bits, int lanes) {
  // A load for each lane beats both the gather instructions and a branch for each lane.
  text.declare(zeros_declaration);
  const Typed nowhere = text.splat({"i64", "ptrtoint (ptr @zeros to i64)"}, lanes);
  const Typed safe = text.select(mask, addresses, nowhere);
  const std::string element = integer_type(bits);
  Typed loaded{vector_type(lanes, element), "poison"};
  for (int lane = 0; lane < lanes; ++lane) {
    const Typed address =
        text.cast("inttoptr", text.let("i64", "extractelement {}, i32 {}", safe, lane), "ptr");
    loaded = text.let(loaded.type, "insertelement {}, {}, i32 {}", loaded,
                      text.let(element, "load {}, {}, align 1", element, address), lane);
  }
  return loaded;
}

void print_report(LlvmText& text, const Typed& conditions, const Typed& addresses,
                  const Typed& indices, const Typed& extents, int lanes) {
  const std::string fault = text.fresh("fault"), next = text.fresh("next");
  const Typed bits = text.cast("bitcast", conditions, integer_type(lanes));
  text.branch_rarely(text.let("i1", "icmp ne {}, 0", bits), fault, next);
  text.begin_block(fault);
  const Typed lane = text.call("i64", "cttz", {text.cast("zext", bits, "i64"), {"i1", "true"}});
  const auto of_lane = [&](const Typed& vector) {
    return text.let("i64", "extractelement {}, {}", vector, lane);
  };
  const Typed half =
      text.let("<2 x i64>", "insertelement <2 x i64> poison, {}, i32 0", of_lane(indices));
  const Typed both = text.let("<2 x i64>", "insertelement {}, {}, i32 1", half, of_lane(extents));
  text.line("store volatile {}, {}, align 16", both,
            text.cast("inttoptr", of_lane(addresses), "ptr"));
  text.line("br label %{}", next);
  text.begin_block(next);
}

void print_scatter(LlvmText& text, ir::Scatter::Kind kind, const Typed& addresses,
                   const Typed& mask, const Typed& values, int lanes) {
  if (kind != ir::Scatter::Kind::store) {
    return print_atomics(text, kind == ir::Scatter::Kind::maximum ? "umax" : "xor", addresses, mask,
                         values, lanes);
  }
  text.call(
      "void", "masked.scatter",
      {values, text.cast("inttoptr", addresses, vector_type(lanes, "ptr")), {"i32", "1"}, mask});
}

Typed print_narrow_gather(LlvmText& text, const Typed& addresses, int bits, int lanes) {
  const std::string type = vector_type(lanes, "i32");
  const auto constant = [&](std::uint64_t x) { return uniform_vector(lanes, "i32", x); };
  const Typed offset = text.binary("and", text.cast("trunc", addresses, type), constant(3));
  const Typed before = text.call(type, "umin", {offset, constant(4 - bits / 8)});
  const Typed starts = text.binary("sub", addresses, text.cast("zext", before, addresses.type));
  const Typed words = text.call(type, "masked.gather.i32",
                                {text.cast("inttoptr", starts, vector_type(lanes, "ptr")),
                                 {"i32", "1"},
                                 uniform_vector(lanes, "i1", 1),
                                 {type, "poison"}});
  const Typed shifted = text.binary("lshr", words, text.binary("shl", before, constant(3)));
  return text.binary("and", shifted, constant((1U << bits) - 1));
}

}  // namespace fusewise::host
