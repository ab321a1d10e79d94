#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/chat/chat_template.hpp"
#include "formats/stored_tensor.hpp"
#include "formats/tokenizer/tokenizer.hpp"
#include "models/config.hpp"

namespace stoker::models {

/// What a kind of file calls each module. A tensor's name is that, then ".weight" or ".bias".
struct ModuleNames {
  std::string embedding;
  std::string positions = {};
  std::string final_norm;
  std::string output;

  std::string layers;  ///< A transformer's names below follow this and the layer's number.
  std::string attention_norm = {};
  std::vector<std::string> qkv = {};  ///< Three modules, or one for all.
  std::string query_norm = {};
  std::string key_norm = {};
  std::string attention_output = {};
  std::string mlp_norm = {};
  std::vector<std::string> mlp_input = {};  ///< The gate, if there is one, then the up projection.
  std::string mlp_output = {};

  bool transposed_layers = false;  ///< The layers' matrices are [inputs, outputs].
};

ModuleNames gguf_names(bool is_gpt2);

/// What turns text into tokens and back.
struct Language {
  std::optional<formats::Tokenizer> tokenizer;
  std::optional<formats::ChatTemplate> chat_template;
  std::vector<formats::Token> end_tokens;
};

/// A model's files, with all read but the weights.
struct Checkpoint {
  std::string path;
  Config config;
  ModuleNames names;
  formats::StoredTensors tensors;
  Language language;
};

/// `path` is a folder as transformers saves it, or a GGUF file.
Checkpoint open_checkpoint(const std::string& path);

/// Removes a tensor from `unused`, which began as the checkpoint's. It must be there, in `shape`.
formats::StoredTensor take_tensor(const Checkpoint& checkpoint, formats::StoredTensors& unused,
                                  const std::string& name, const Dims& shape);
void expect_all_taken(const Checkpoint& checkpoint, const formats::StoredTensors& unused);

struct Embeddings {
  formats::StoredTensor input;
  std::optional<formats::StoredTensor> output;  ///< Absent if the input gives the logits too.
};

/// Exporters keep either copy of tied embeddings, or both. As in transformers, two that differ are
/// not tied, whatever the configuration says.
Embeddings take_embeddings(const Checkpoint& checkpoint, formats::StoredTensors& unused);

struct Projection {
  std::string module;
  std::int64_t outputs;
};

/// Projections of one input, whose outputs lie side by side.
struct JoinedProjections {
  std::vector<Projection> projections;
  std::int64_t inputs;
  bool has_bias;
};

struct LayerProjections {
  JoinedProjections qkv;
  JoinedProjections attention_output;
  JoinedProjections mlp_input;
  JoinedProjections mlp_output;
};

/// Of the transformer layer whose modules' names begin with `prefix`.
LayerProjections projections_of_layer(const Checkpoint& checkpoint, const std::string& prefix);

}  // namespace stoker::models
