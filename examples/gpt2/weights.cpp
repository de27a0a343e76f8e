#include "weights.hpp"

#include <stdexcept>
#include <string>

namespace gpt2 {

Weights load_weights(const std::filesystem::path& path, fw::Device device) {
  const auto file = fw::load_safetensors(path);
  const std::string prefix = file.contains("wte.weight") ? "" : "transformer.";

  const auto tensor = [&](const std::string& name, std::size_t rank) {
    const auto found = file.find(prefix + name);
    if (found == file.end() || found->second.ndim() != rank) {
      throw std::runtime_error(path.string() + " is not a GPT-2: it has no " + name + " of rank " +
                               std::to_string(rank) + ".");
    }
    const fw::Tensor moved = found->second.to(device);
    return moved.dtype() == fw::float32 ? moved : fw::eval(fw::astype(moved, fw::float32));
  };
  const auto norm = [&](const std::string& name) {
    return Affine{tensor(name + ".weight", 1), tensor(name + ".bias", 1)};
  };
  const auto linear = [&](const std::string& name) {
    return Affine{tensor(name + ".weight", 2), tensor(name + ".bias", 1)};
  };

  Weights weights{tensor("wte.weight", 2), tensor("wpe.weight", 2), {}, norm("ln_f")};
  if (weights.heads() * head_width != weights.token_embeddings.shape()[1]) {
    throw std::runtime_error(path.string() + " is not a GPT-2: its width is no multiple of 64.");
  }
  while (true) {
    const std::string block = "h." + std::to_string(weights.blocks.size()) + ".";
    if (!file.contains(prefix + block + "ln_1.weight")) return weights;
    weights.blocks.push_back({norm(block + "ln_1"), linear(block + "attn.c_attn"),
                              linear(block + "attn.c_proj"), norm(block + "ln_2"),
                              linear(block + "mlp.c_fc"), linear(block + "mlp.c_proj")});
  }
}

}  // namespace gpt2
