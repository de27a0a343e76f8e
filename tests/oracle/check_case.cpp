// Runs a case through the library and through the oracle.

#include <iomanip>

#include "oracle/random_case.hpp"

namespace fusewise::oracle {
namespace {

/// A case's buffers on a device, and its tensors in them.
struct Upload {
  std::map<std::shared_ptr<Bytes>, Tensor> memory;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;

  Upload(const Case& test, Device device) {
    const auto place = [&](const Placement& placement) {
      if (!memory.contains(placement.buffer)) {
        memory.emplace(placement.buffer, upload_bytes(*placement.buffer, device));
      }
      return placement.in(memory.at(placement.buffer));
    };
    for (const Case::Input& input : test.inputs) inputs.push_back(place(input.placement));
    for (const Placement& output : test.outputs) outputs.push_back(place(output));
  }
};

/// `leaves` stand for the inputs and then the scalars.
std::vector<Expr> expressions(const Case& test, const std::vector<Built>& leaves) {
  std::map<Term, Built> known;
  auto leaf = leaves.begin();
  for (const Case::Input& input : test.inputs) known.emplace(input.term, *leaf++);
  for (const Case::HostScalar& scalar : test.scalars) known.emplace(scalar.term, *leaf++);
  std::vector<Expr> exprs;
  exprs.reserve(test.results.size());
  for (const Term& result : test.results) exprs.push_back(to_expr(result, known));
  return exprs;
}

std::vector<Expr> expressions(const Case& test, const Upload& upload) {
  std::vector<Built> leaves;
  leaves.reserve(upload.inputs.size() + test.scalars.size());
  for (const Tensor& input : upload.inputs)
    leaves.push_back(test.views_tensors ? Built(input) : Built(Expr(input)));
  for (const Case::HostScalar& scalar : test.scalars) leaves.emplace_back(Expr(scalar.value));
  return expressions(test, leaves);
}

/// Prepares on other memory and other scalars than it runs on.
std::vector<Tensor> prepare_and_run(const Case& test, const Upload& upload, Device device) {
  const Upload example(test, device);
  std::vector<Argument> examples(example.inputs.begin(), example.inputs.end());
  std::vector<Argument> arguments(upload.inputs.begin(), upload.inputs.end());
  for (const Case::HostScalar& scalar : test.scalars) {
    examples.emplace_back(
        std::visit([]<class T>(T) { return Scalar(T(1)); }, scalar.value.value()));
    arguments.emplace_back(scalar.value);
  }
  const TracedFunction function = [&](std::span<const Expr> parameters) {
    return expressions(test, std::vector<Built>(parameters.begin(), parameters.end()));
  };
  return prepare(function, examples, {.out = example.outputs, .order = test.order})
      .run(arguments, {.out = upload.outputs});
}

std::string hex(Bits bits) {
  std::ostringstream text;
  text << "0x" << std::hex;
  if (bits >> 64 != 0)
    text << static_cast<std::uint64_t>(bits >> 64) << std::setfill('0') << std::setw(16);
  text << static_cast<std::uint64_t>(bits);
  return text.str();
}

/// Reports where `actual` differs from `result`, and writes the right elements to `expected`.
void compare(const Term& result, const Placement& placement, const Bytes& actual, Bytes& expected,
             std::ostream& faults) {
  constexpr int shown = 4;
  std::int64_t wrong = 0;
  for_each_index(placement.shape, [&](const Dims& index) {
    const Bits got = placement.read(actual, index),
               wanted = stored_bits(result, index, placement.dtype);
    placement.write(expected, index, wanted);
    if (got != wanted && ++wrong <= shown) {
      faults << "at " << index << ": got " << hex(got) << " (" << decode(got, placement.dtype).real
             << "), expected " << hex(wanted) << " (" << decode(wanted, placement.dtype).real
             << ")\n";
    }
  });
  if (wrong > 0)
    faults << wrong << " of " << count(placement.shape) << " are wrong in " << result->text << "\n";
}

void compare_new_tensor(const Term& result, const Tensor& tensor, std::ostream& faults) {
  if (tensor.dtype() != result->dtype || tensor.shape() != result->shape) {
    faults << "got " << tensor.dtype() << tensor.shape() << ", expected " << result->dtype
           << result->shape << "\n";
  } else if (tensor.size() > 0) {
    const Placement placement{{}, tensor.dtype(), tensor.shape(), tensor.strides()};
    const Shape length{static_cast<std::int64_t>(placement.reach())};
    Bytes actual = wrap(tensor.data(), length, uint8, tensor.device()).to_vector<std::uint8_t>();
    compare(result, placement, actual, actual, faults);
  }
}

std::string find_faults(const Case& test, Device device) {
  const Upload upload(test, device);
  const std::vector<Tensor> results =
      test.is_prepared
          ? prepare_and_run(test, upload, device)
          : eval(expressions(test, upload), {.out = upload.outputs, .order = test.order});
  std::ostringstream faults;
  for (std::size_t i = 0; test.outputs.empty() && i < test.results.size(); ++i) {
    compare_new_tensor(test.results[i], results.at(i), faults);
  }
  for (const auto& [buffer, memory] : upload.memory) {
    const Bytes actual = memory.to_vector<std::uint8_t>();
    Bytes expected = *buffer;
    for (std::size_t i = 0; i < test.outputs.size(); ++i) {
      if (test.outputs[i].buffer == buffer)
        compare(test.results[i], test.outputs[i], actual, expected, faults);
    }
    if (actual != expected && faults.view().empty()) {
      faults << "byte " << std::ranges::mismatch(actual, expected).in1 - actual.begin()
             << " of buffer " << buffer << " is outside every output, and changed\n";
    }
  }
  return faults.str();
}

std::ostream& operator<<(std::ostream& stream, const Placement& placement) {
  return stream << placement.dtype << placement.shape << ", strides " << placement.strides
                << ", offset " << placement.offset << " in buffer " << placement.buffer << "\n";
}

std::string describe(const Case& test) {
  std::ostringstream text;
  for (const Case::Input& input : test.inputs) text << input.term->text << ": " << input.placement;
  for (std::size_t i = 0; i < test.results.size(); ++i) {
    text << "result " << i << " = " << test.results[i]->text << "\n";
    if (!test.outputs.empty()) text << "  into " << test.outputs[i];
  }
  text << (test.is_prepared ? "prepared" : "evaluated")
       << (test.order == Order::keep ? ", keeping the order\n" : "\n");
  return text.str();
}

}  // namespace

testing::AssertionResult agrees_with_oracle(const Case& test, Device device) {
  try {
    const std::string faults = find_faults(test, device);
    if (faults.empty()) return testing::AssertionSuccess();
    const auto plan = [&](const OneOrMore<Expr>& exprs, const EvalOptions& options) {
      return fusewise::explain(exprs, options, device);
    };
    return testing::AssertionFailure()
           << "\n"
           << faults << describe(test) << to_string(explain(test, plan), false);
  } catch (const Error& error) {
    return testing::AssertionFailure() << "\nthrew " << error.what() << "\n" << describe(test);
  }
}

Explanation explain(const Case& test, const Planner& plan) {
  const Upload upload(test, cpu());
  return plan(expressions(test, upload), {.out = upload.outputs, .order = test.order});
}

}  // namespace fusewise::oracle
