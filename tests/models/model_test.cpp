// The Python tests compare the arithmetic with transformers. These test the interface.

#include "stoker/model.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "models/random_llama.hpp"

namespace stoker {
namespace {

using namespace stoker::test;
using namespace ::testing;
using enum ErrorCode;
using Stop = Generation::Stop;
using Tokens = std::vector<Token>;

constexpr std::int64_t kWidth = 32;

/// Its tokens are the bytes.
class TinyModel : public RandomLlama {
 protected:
  TinyModel()
      : RandomLlama({.width = kWidth, .layers = 1, .heads = 2, .kv_heads = 2, .deviation = 0.5F}) {
    write_tokenizer();
  }

  [[nodiscard]] Model load(const ModelOptions& options = {}) const {
    return Model(folder(), options);
  }

 private:
  void write_tokenizer() const {
    std::string vocabulary = R"("<0x00>": 0)";
    for (int byte = 1; byte < kVocabulary; ++byte)
      vocabulary += text(R"(, "<0x{0:02X}>": {0})", byte);
    write("tokenizer.json", R"({"decoder": {"type": "ByteFallback"},
        "model": {"byte_fallback": true, "merges": [], "vocab": {)" +
                                vocabulary + "}}}");
  }
};

TEST_F(TinyModel, DescribesItself) {
  const ModelInfo info = load().info();
  EXPECT_EQ(info.architecture, "llama");
  EXPECT_EQ(info.dtype, "f32");
  EXPECT_EQ(info.kv_dtype, DType::f32);
  EXPECT_EQ(info.vocabulary, kVocabulary);
  EXPECT_EQ(info.context, 4096);
  EXPECT_EQ(info.cache_bytes, 4096 * 2 * kWidth * 4);
  EXPECT_FALSE(info.has_chat_template);

  const ModelInfo quantised = load({.dtype = "q8_0", .context = 5000}).info();
  EXPECT_EQ(quantised.dtype, "q8_0");
  EXPECT_EQ(quantised.cache_bytes, 5000 * 2 * kWidth * 2);
  EXPECT_THAT(quantised.weight_bytes, AllOf(Gt(info.weight_bytes / 4), Lt(info.weight_bytes / 2)));
}

TEST_F(TinyModel, ReportsProgressUpToTheTotal) {
  std::vector<double> shares;
  std::ignore = load({.on_progress = [&](const Progress& progress) {
    EXPECT_EQ(progress.stage, Progress::Stage::load);
    shares.push_back(static_cast<double>(progress.done_bytes) /
                     static_cast<double>(progress.total_bytes));
  }});
  ASSERT_GT(shares.size(), 1);
  EXPECT_TRUE(std::ranges::is_sorted(shares));
  EXPECT_EQ(shares.back(), 1);
}

TEST_F(TinyModel, GivesTheSameLogitsHoweverTheTokensAreFed) {
  Model model = load();
  const Tokens tokens = model.encode("one token after another");
  const Tensor whole = model.logits(tokens);
  for (const std::size_t piece : {1, 5, 23}) {
    model.reset();
    for (std::size_t begin = 0; begin < tokens.size(); begin += piece) {
      const std::span fed =
          std::span(tokens).subspan(begin, std::min(piece, tokens.size() - begin));
      const auto end = static_cast<std::int64_t>(begin + fed.size());
      EXPECT_THAT(model.feed(fed).to_vector<float>(),
                  Pointwise(FloatNear(1e-4F), whole.slice(0, end - 1, end).to_vector<float>()));
    }
  }
}

TEST_F(TinyModel, StreamsWholeCharacters) {
  Model model = load();
  std::string streamed;
  const Generation result = model.generate(
      "a", {.max_tokens = 500, .temperature = 5, .on_text = [&](std::string_view piece) {
              EXPECT_NO_THROW(std::ignore = model.encode(piece));
              streamed += piece;
            }});
  EXPECT_EQ(streamed, result.text);
  EXPECT_EQ(result.text, model.decode(result.tokens));
  EXPECT_EQ(result.prompt_tokens, 1);
  EXPECT_GT(result.prefill_seconds, 0);
  EXPECT_GT(result.decode_seconds, 0);
}

TEST_F(TinyModel, SaysWhyItStopped) {
  const Generation free = load().generate("abc", {.max_tokens = 9});
  EXPECT_EQ(free.stop, Stop::max_tokens);
  EXPECT_EQ(free.tokens.size(), 9);
  EXPECT_THAT(load().generate("abc", {.max_tokens = 0}).tokens, IsEmpty());

  const Generation cramped = load({.context = 6}).generate("abc");
  EXPECT_EQ(cramped.stop, Stop::context_full);
  EXPECT_THAT(cramped.tokens, ElementsAreArray(free.tokens.data(), 4));

  write("generation_config.json", text(R"({{"eos_token_id": [999, {}]}})", free.tokens[0]));
  const Generation ended = load().generate("abc");
  EXPECT_EQ(ended.stop, Stop::end_of_text);
  EXPECT_THAT(ended.tokens, ElementsAre(free.tokens[0]));
  EXPECT_EQ(ended.text, "");
}

TEST_F(TinyModel, ContinuesAListOfPromptsAsItDoesEachAlone) {
  write("generation_config.json", R"({"eos_token_id": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]})");
  Model model = load({.contract = {.batch_invariant = true}, .context = 60});
  // More than run at once, so that the later ones take the pages that others have left.
  std::vector<std::string> prompts;
  prompts.reserve(100);
  for (int i = 0; i < 100; ++i)
    prompts.emplace_back(1 + i * 7 % 60, static_cast<char>(' ' + i % 90));
  for (const double temperature : {0.0, 9.0}) {
    GenerateOptions options{.max_tokens = 20, .temperature = temperature, .seed = 3};
    std::vector<std::string> streamed(prompts.size());
    options.on_prompt_text = [&](std::size_t i, std::string_view piece) { streamed[i] += piece; };
    const std::vector<Generation> together = model.generate(prompts, options);
    options.on_prompt_text = {};
    ASSERT_EQ(together.size(), prompts.size());
    for (std::size_t i = 0; i < prompts.size(); ++i, ++options.seed) {
      const Generation alone = model.generate(prompts[i], options);
      EXPECT_THAT(together[i],
                  FieldsAre(alone.text, alone.tokens, alone.stop, alone.prompt_tokens, Gt(0), _))
          << i;
      EXPECT_EQ(streamed[i], alone.text);
    }
    for (const Stop stop : {Stop::max_tokens, Stop::context_full, Stop::end_of_text}) {
      EXPECT_TRUE(temperature == 0 || std::ranges::count(together, stop, &Generation::stop) > 0);
    }
  }
}

TEST_F(TinyModel, ChecksAWholeListBeforeItBegins) {
  Model model = load({.context = 4});
  using Texts = std::vector<std::string>;
  const GenerateOptions silent{.on_prompt_text = [](auto, auto) { ADD_FAILURE(); }};
  EXPECT_THAT([&] { model.generate(Texts{"a", "b", ""}, silent); },
              fails(invalid_argument, "prompt 2: the prompt is empty"));
  EXPECT_THAT([&] { model.generate(Texts{"a", "12345"}, silent); },
              fails(invalid_argument, "prompt 1: 5 tokens do not fit"));
  EXPECT_THAT([&] { model.generate(std::vector<Tokens>{{256}}); },
              fails(out_of_range, "prompt 0: token id 256"));
  EXPECT_THAT([&] { model.generate(Texts{"a"}, {.on_text = [](auto) {}}); },
              fails(invalid_argument, "on_prompt_text"));
  EXPECT_THAT(model.generate(Texts{}), IsEmpty());
  EXPECT_THAT(model.generate(Texts{"a"}, {.max_tokens = 0}),
              ElementsAre(Field(&Generation::tokens, IsEmpty())));
}

TEST_F(TinyModel, CarriesOnAfterACallbackThrows) {
  Model model = load();
  const Generation before = model.generate("abc");
  EXPECT_THROW(model.generate("xyz", {.on_text = [](auto) { throw std::logic_error("enough"); }}),
               std::logic_error);
  EXPECT_EQ(model.generate("abc").tokens, before.tokens);
}

TEST_F(TinyModel, TakesOnlyTokensIfItHasNoTokenizer) {
  std::filesystem::remove(path("tokenizer.json"));
  Model model = load();
  EXPECT_THAT(model.generate(Tokens{1}, {.max_tokens = 3}).tokens, SizeIs(3));
  EXPECT_THAT([&] { model.generate("a"); }, fails(unsupported, "has no tokenizer"));
}

TEST_F(TinyModel, RefusesBadPrompts) {
  Model model = load({.context = 4});
  EXPECT_THAT([&] { model.generate(""); }, fails(invalid_argument, "the prompt is empty"));
  EXPECT_THAT([&] { model.generate("12345"); },
              fails(invalid_argument, "5 tokens do not fit in the context of 4"));
  EXPECT_THAT([&] { return model.logits(Tokens{256}); }, fails(out_of_range, "token id 256"));
  EXPECT_THAT([&] { model.feed(Tokens{-1}); }, fails(out_of_range, "token id -1"));
  model.feed(Tokens{1, 2, 3});
  EXPECT_THAT([&] { model.feed(Tokens{4, 5}); }, fails(invalid_argument, "5 tokens do not fit"));
}

TEST_F(TinyModel, RefusesBadOptions) {
  const auto loading = [&](const ModelOptions& options) {
    return [this, options] { return load(options); };
  };
  EXPECT_THAT(loading({.dtype = "i8"}), fails(invalid_argument, "dtype 'i8'"));
  EXPECT_THAT(loading({.dtype = "q9"}), fails(invalid_argument, "dtype 'q9'"));
  EXPECT_THAT(loading({.kv_dtype = DType::u8}), fails(invalid_argument, "kv_dtype"));
  EXPECT_THAT(loading({.context = 0}), fails(invalid_argument, "context"));
  EXPECT_THAT(loading({.context = INT64_MAX}), fails(out_of_memory, "a context of"));

  Model model = load();
  EXPECT_THAT([&] { model.generate("a", {.max_tokens = -1}); },
              fails(invalid_argument, "max_tokens"));
  EXPECT_THAT([&] { model.generate("a", {.temperature = -1}); },
              fails(invalid_argument, "temperature"));
  EXPECT_THAT([&] { model.generate("a", {.top_p = 0}); }, fails(invalid_argument, "top_p"));
}

TEST_F(TinyModel, ReportsADeviceThatIsFull) {
  const Allocator none{.allocate = [](std::size_t) { return nullptr; },
                       .release = [](void*, std::size_t) {}};
  EXPECT_THAT([&] { return load({.device = Device::open("cpu", {.allocator = none})}); },
              fails(out_of_memory, "bytes"));
}

}  // namespace
}  // namespace stoker
