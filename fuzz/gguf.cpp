#include "formats/gguf.hpp"

#include "formats/chat/chat_template.hpp"
#include "formats/gguf_writer.hpp"
#include "formats/json.hpp"
#include "models/config.hpp"
#include "round_trip.hpp"

namespace stoker::fuzz {
namespace {

std::string written(const std::string& metadata) {
  const formats::StoredTensor tensors[]{
      {.name = "token_embd.weight", .encoding = Format::q8_0, .shape = {2, 32}},
      {.name = "rope_freqs.weight", .encoding = DType::f32, .shape = {2}}};
  formats::GgufWriter writer(draft_path());
  writer.write_header(formats::parse_json("{" + metadata + "}", "seed").map(), tensors);
  for (const auto& tensor : tensors) writer.write_tensor(std::string(tensor.bytes(), '@'));
  writer.publish();
  return take_draft();
}

}  // namespace

std::vector<std::string> seeds() {
  const std::string llama = R"("general.architecture": "llama", "general.alignment": 32,
      "general.quantization_version": 2, "llama.context_length": 64, "llama.embedding_length": 32,
      "llama.feed_forward_length": 8, "llama.attention.head_count": 8, "llama.block_count": 2,
      "llama.attention.layer_norm_rms_epsilon": 0.001, "llama.rope.scaling.type": "yarn",
      "llama.rope.scaling.factor": 2.0, "nested": [[1], [5000000000]],)";
  const std::string vocabulary = R"("tokenizer.ggml.tokens": ["a", "b", "ab", "<s>", "<0x20>"],
      "tokenizer.ggml.token_type": [1, 1, 1, 3, 6], "tokenizer.ggml.bos_token_id": 3,
      "tokenizer.ggml.add_bos_token": true, "tokenizer.chat_template": "{{ bos_token }}",)";
  return {written(llama + vocabulary + R"("tokenizer.ggml.model": "llama",
              "tokenizer.ggml.scores": [0.0, -1.0, -2.0, 0.0, 0.0])"),
          written(llama + vocabulary + R"("tokenizer.ggml.model": "gpt2",
              "tokenizer.ggml.pre": "qwen2", "tokenizer.ggml.merges": ["a b"])"),
          written(R"("general.architecture": "gpt2", "gpt2.context_length": 8,
              "gpt2.embedding_length": 32, "gpt2.feed_forward_length": 8, "gpt2.block_count": 1,
              "gpt2.attention.head_count": 2, "gpt2.attention.layer_norm_epsilon": 0.001)")};
}

void parse(std::string_view input) {
  const formats::Gguf gguf = formats::read_gguf(as_file(input));
  for (const auto& [name, tensor] : gguf.tensors) {
    expect(tensor.offset >= 0 && tensor.offset + tensor.bytes() <= tensor.file->size(),
           "a tensor lies in its file");
  }
  if (const auto tokenizer = formats::tokenizer_from_gguf(gguf.metadata)) round_trip(*tokenizer);
  formats::chat_template_from_gguf(gguf.metadata);
  models::config_from_gguf(gguf);
}

}  // namespace stoker::fuzz
