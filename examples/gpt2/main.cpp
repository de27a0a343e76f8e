#include <algorithm>
#include <charconv>
#include <chrono>
#include <iostream>
#include <stdexcept>
#include <string>
#include <utility>

#include "cuda_graph.hpp"
#include "decoder.hpp"

namespace gpt2 {
namespace {

constexpr const char* usage = R"(Usage: fusewise_gpt2 [options] model.safetensors id...
Continues the token ids greedily, and prints them all.
  --device cpu|cuda  by default, the GPU if there is one
  --tokens N         how many tokens to add; 20 by default
  --logits FILE.npy  saves each step's logits, a row for every token but the last
  --time             decodes five more times, and prints the median time per token)";

struct Options {
  std::string model, logits;
  std::vector<std::int64_t> prompt;
  std::int64_t count = 20;
  fw::Device device = fw::cuda_device_count() > 0 ? fw::cuda(0) : fw::cpu();
  bool time = false;
};

std::int64_t integer(const std::string& word) {
  std::int64_t value = 0;
  const char* last = word.data() + word.size();
  const auto [end, error] = std::from_chars(word.data(), last, value);
  if (error != std::errc() || end != last) {
    throw std::invalid_argument("'" + word + "' is not a 64-bit integer.");
  }
  return value;
}

Options parse(const std::vector<std::string>& words) {
  Options options;
  for (auto word = words.begin(); word != words.end(); ++word) {
    const bool has_value = word + 1 != words.end();
    if (*word == "--device" && has_value && (word[1] == "cpu" || word[1] == "cuda")) {
      options.device = *++word == "cpu" ? fw::cpu() : fw::cuda(0);
    } else if (*word == "--tokens" && has_value) {
      options.count = integer(*++word);
    } else if (*word == "--logits" && has_value) {
      options.logits = *++word;
    } else if (*word == "--time") {
      options.time = true;
    } else if (word->starts_with("--")) {
      throw std::invalid_argument(usage);
    } else if (options.model.empty()) {
      options.model = *word;
    } else {
      options.prompt.push_back(integer(*word));
    }
  }
  if (options.prompt.empty()) throw std::invalid_argument(usage);
  return options;
}

std::function<void()> stepper(const Decoder& decoder) {
#ifdef GPT2_HAS_CUDA
  if (decoder.tokens().device() != fw::cpu() && decoder.steps() > 0) {
    return record_cuda_graph([&](fw::Stream stream) { decoder.step(stream); });
  }
#endif
  return [&] { decoder.step(); };
}

double microseconds_per_step(const Decoder& decoder, const std::function<void()>& step) {
  std::vector<std::chrono::duration<double, std::micro>> times;
  while (times.size() < 5) {
    decoder.rewind();
    fw::synchronize(decoder.tokens().device());
    const auto start = std::chrono::steady_clock::now();
    for (std::int64_t i = 0; i < decoder.steps(); ++i) step();
    fw::synchronize(decoder.tokens().device());
    times.emplace_back(std::chrono::steady_clock::now() - start);
  }
  std::ranges::sort(times);
  return times[times.size() / 2].count() / static_cast<double>(decoder.steps());
}

void run(const Options& options) {
  const Weights weights = load_weights(options.model, options.device);
  const Decoder decoder(weights, options.prompt, options.count);
  const auto step = stepper(decoder);

  const bool saves_logits = !options.logits.empty();
  const fw::Tensor logits = fw::empty({saves_logits ? decoder.steps() : 0, weights.vocabulary()},
                                      fw::float32, options.device);
  for (std::int64_t i = 0; i < decoder.steps(); ++i) {
    step();
    if (saves_logits) logits({i, i + 1}) = decoder.logits();
  }
  if (saves_logits) fw::save_npy(options.logits, logits);

  const char* separator = "";
  for (const std::int64_t id : decoder.tokens().to_vector<std::int64_t>()) {
    std::cout << std::exchange(separator, " ") << id;
  }
  std::cout << '\n';
  if (options.time) std::cout << microseconds_per_step(decoder, step) << " us per token\n";
}

}  // namespace
}  // namespace gpt2

int main(int argc, char** argv) try {
  gpt2::run(gpt2::parse({argv + 1, argv + argc}));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
