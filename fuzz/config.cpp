#include "models/config.hpp"

#include "core/fail.hpp"
#include "formats/json.hpp"
#include "harness.hpp"

namespace stoker::fuzz {

std::vector<std::string> seeds() {
  const auto decoder = [](std::string_view type, std::string_view more) {
    return text(R"({{"model_type":"{}","vocab_size":9,"hidden_size":64,"intermediate_size":8,)"
                R"("num_hidden_layers":2,"num_attention_heads":4,"pad_token_id":-1,{}}})",
                type, more);
  };
  return {
      decoder("llama", R"("rope_theta":5e5,"rope_scaling":{"rope_type":"llama3","factor":8,)"
                       R"("low_freq_factor":1,"high_freq_factor":4},"note":NaN)"),
      decoder("qwen3", R"("rope_parameters":{"type":"yarn","factor":2,"mscale":1,)"
                       R"("mscale_all_dim":1,"beta_fast":32,"rope_theta":100},"head_dim":8)"),
      decoder("qwen2", R"("use_sliding_window":true,"sliding_window":4,)"
                       R"("layer_types":["full_attention","sliding_attention"])"),
      decoder("mistral", R"("rope_scaling":{"type":"linear","factor":2.5},"mlp_bias":true)"),
      R"({"model_type":"gpt2","vocab_size":9,"n_embd":8,"n_head":2,"n_layer":1,"n_inner":null})",
      R"({"model_type":"mamba","vocab_size":9,"hidden_size":8,"num_hidden_layers":1,)"
      R"("time_step_rank":"auto","expand":2})",
      R"({"model_type":"mamba2","vocab_size":9,"hidden_size":8,"num_hidden_layers":1,)"
      R"("num_heads":2,"head_dim":8,"n_groups":1,"time_step_limit":[0.0,Infinity]})"};
}

void parse(std::string_view input) {
  const models::Config config = models::config_from_json(formats::read_json(as_file(input)));
  expect(config.head_size <= models::kMaxHeadSize, "sizes keep their limits");
}

}  // namespace stoker::fuzz
