#include "cpu/codegen/print_indirect.hpp"

namespace fusewise::host {
namespace {

/// Branches between one access for the whole vector, as when whole rows are indexed, and one for
/// each lane. It starts in the first of the two blocks.
struct UnitStrideBranch {
  UnitStrideBranch(LlvmText& text, const Typed& addresses, int bits, int lanes)
      : contiguous(text.fresh("contiguous")),
        scattered(text.fresh("scattered")),
        joined(text.fresh("joined")) {
    const Typed first = text.let("i64", "extractelement {}, i32 0", addresses);
    const Typed run =
        text.binary("add", text.splat(first, lanes),
                    constant_vector(lanes, "i64", [&](int i) { return i * bits / 8; }));
    const Typed mismatches =
        text.let(vector_type(lanes, "i1"), "icmp ne {}, {}", addresses, run.name);
    const Typed is_run =
        text.let("i1", "icmp eq {}, 0", text.cast("bitcast", mismatches, integer_type(lanes)));
    start = text.cast("inttoptr", first, "ptr");
    text.line("br {}, label %{}, label %{}",
              text.binary("and", is_run, text.let("i1", "icmp ne {}, 0", first)), contiguous,
              scattered);
    text.begin_block(contiguous);
  }

  void enter(LlvmText& text, const std::string& block) const {
    text.line("br label %{}", joined);
    text.begin_block(block);
  }

  std::string contiguous;
  std::string scattered;
  std::string joined;
  Typed start;
};

Typed are_non_null(LlvmText& text, const Typed& addresses, int lanes) {
  return text.let(vector_type(lanes, "i1"), "icmp ne {}, zeroinitializer", addresses);
}

void print_atomics(LlvmText& text, std::string_view operation, const Typed& addresses,
                   const Typed& values, int lanes) {
  for (int lane = 0; lane < lanes; ++lane) {
    const std::string update = text.fresh("update"), next = text.fresh("next");
    const Typed address = text.let("i64", "extractelement {}, i32 {}", addresses, lane);
    text.line("br {}, label %{}, label %{}", text.let("i1", "icmp ne {}, 0", address), update,
              next);
    text.begin_block(update);
    text.let("i32", "atomicrmw {} {}, {} monotonic", operation,
             text.cast("inttoptr", address, "ptr"),
             text.let("i32", "extractelement {}, i32 {}", values, lane));
    text.line("br label %{}", next);
    text.begin_block(next);
  }
}

}  // namespace

Typed print_fetch(LlvmText& text, const Typed& addresses, int bits, int lanes) {
  const std::string type = vector_type(lanes, integer_type(bits));
  const UnitStrideBranch branch(text, addresses, bits, lanes);
  const Typed loaded = text.let(type, "load {}, {}, align 1", type, branch.start);
  branch.enter(text, branch.scattered);
  const Typed gathered = text.call(type, "masked.gather",
                                   {text.cast("inttoptr", addresses, vector_type(lanes, "ptr")),
                                    {"i32", "1"},
                                    are_non_null(text, addresses, lanes),
                                    {type, "zeroinitializer"}});
  branch.enter(text, branch.joined);
  return text.let(type, "phi {} [{}, %{}], [{}, %{}]", type, loaded.name, branch.contiguous,
                  gathered.name, branch.scattered);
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
                   const Typed& values, int bits, int lanes) {
  if (kind != ir::Scatter::Kind::store) {
    return print_atomics(text, kind == ir::Scatter::Kind::maximum ? "umax" : "xor", addresses,
                         values, lanes);
  }
  const UnitStrideBranch branch(text, addresses, bits, lanes);
  text.line("store {}, {}, align 1", values, branch.start);
  branch.enter(text, branch.scattered);
  text.call("void", "masked.scatter",
            {values,
             text.cast("inttoptr", addresses, vector_type(lanes, "ptr")),
             {"i32", "1"},
             are_non_null(text, addresses, lanes)});
  branch.enter(text, branch.joined);
}

}  // namespace fusewise::host
