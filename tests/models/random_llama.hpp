#pragma once

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "formats/support.hpp"

namespace stoker::test {

/// A folder that holds a Llama with random weights and a vocabulary of 256.
class RandomLlama : public FolderTest {
 protected:
  static constexpr std::int64_t kVocabulary = 256;

  struct Sizes {
    std::int64_t width;
    int layers, heads, kv_heads;
    float deviation;  ///< Of the weights.
  };

  explicit RandomLlama(const Sizes& sizes) {
    write("config.json", text(R"({{"model_type": "llama", "vocab_size": {0}, "hidden_size": {1},
        "intermediate_size": {1}, "num_hidden_layers": {2}, "num_attention_heads": {3},
        "num_key_value_heads": {4}, "max_position_embeddings": 131072,
        "tie_word_embeddings": true}})",
                              kVocabulary, sizes.width, sizes.layers, sizes.heads, sizes.kv_heads));
    write_weights(sizes);
  }

 private:
  void write_weights(const Sizes& sizes) const {
    std::string header = R"({"__metadata__": {})";
    std::vector<float> values;
    std::mt19937 bits(0);
    const auto add = [&](const std::string& module, const Dims& shape) {
      const std::size_t begin = values.size();
      std::generate_n(std::back_inserter(values), element_count(shape),
                      [&] { return std::normal_distribution<float>(0, sizes.deviation)(bits); });
      header += text(R"(, "{}.weight": {{"dtype": "F32", "shape": {}, "data_offsets": [{}, {}]}})",
                     module, shape, 4 * begin, 4 * values.size());
    };
    const std::int64_t width = sizes.width;
    add("embed_tokens", {kVocabulary, width});
    add("norm", {width});
    for (int layer = 0; layer < sizes.layers; ++layer) {
      for (const char* norm : {"input_layernorm", "post_attention_layernorm"}) {
        add(text("layers.{}.{}", layer, norm), {width});
      }
      for (const std::string_view matrix : {"self_attn.q", "self_attn.k", "self_attn.v",
                                            "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"}) {
        const bool shared = matrix.ends_with(".k") || matrix.ends_with(".v");
        add(text("layers.{}.{}_proj", layer, matrix),
            {shared ? width / sizes.heads * sizes.kv_heads : width, width});
      }
    }
    write("model.safetensors", safetensors(header + "}", bytes_of(values)));
  }
};

}  // namespace stoker::test
