#pragma once

#include <filesystem>
#include <fusewise/fusewise.hpp>
#include <vector>

namespace gpt2 {

namespace fw = fusewise;

/// In every size of GPT-2. The file does not say.
inline constexpr std::int64_t head_width = 64;

/// Of a layer norm, or of a linear layer, whose weight is (inputs, outputs).
struct Affine {
  fw::Tensor weight, bias;
};

struct Block {
  Affine attention_norm, attention_in, attention_out, mlp_norm, mlp_in, mlp_out;
};

struct Weights {
  fw::Tensor token_embeddings, position_embeddings;
  std::vector<Block> blocks;
  Affine final_norm;

  std::int64_t vocabulary() const { return token_embeddings.shape()[0]; }
  std::int64_t context() const { return position_embeddings.shape()[0]; }
  std::int64_t heads() const { return token_embeddings.shape()[1] / head_width; }
};

/// Reads a safetensors file with the names that transformers gives, as float32.
Weights load_weights(const std::filesystem::path& path, fw::Device device);

}  // namespace gpt2
