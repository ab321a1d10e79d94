// Reads a tokenizer.json. Whatever could change the tokens and is not understood is refused.

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "formats/tokenizer/tokenizer.hpp"

namespace stoker::formats {
namespace {

/// Each splitter costs a level of recursion. Real files have up to five.
constexpr std::size_t kMaxSteps = 64;
/// In bytes. Real steps insert one character.
constexpr std::size_t kLongestInsertion = 16;
constexpr std::size_t kLongestPattern = 1 << 14;
/// Around each text.
constexpr std::size_t kMaxSpecialTokens = 64;

std::string read_string(const Setting& setting, std::size_t longest) {
  std::string string = setting.string();
  if (string.size() > longest)
    setting.reject_as_unsupported(text("the limit is {} bytes", longest));
  return string;
}

std::string read_character(const Setting& setting) {
  std::string string = setting.string();
  const std::optional<Character> first = first_character(string);
  if (!first || first->bytes != string.size()) setting.reject_as_damaged("one character");
  return string;
}

Token read_token(const Setting& setting) {
  return static_cast<Token>(setting.integer(0, kMaxToken));
}

/// The steps of a stage, with sequences flattened. A sequence keeps its steps under `list_key`.
void collect_steps(const Setting& stage, std::string_view list_key, std::vector<Setting>& steps) {
  if (!stage.given()) return;
  if (stage["type"].string() != "Sequence") {
    if (steps.size() == kMaxSteps) stage.reject_as_unsupported("there are too many steps");
    steps.push_back(stage);
    return;
  }
  for (const Setting& step : stage[list_key].items()) collect_steps(step, list_key, steps);
  stage.reject_unread();
}

using StepReader = void (*)(const Setting& step, std::string_view type, Pipeline& pipeline);

void read_stage(const Setting& stage, std::string_view list_key, StepReader read_step,
                Pipeline& pipeline) {
  std::vector<Setting> steps;
  collect_steps(stage, list_key, steps);
  for (const Setting& step : steps) {
    read_step(step, step["type"].string(), pipeline);
    step.reject_unread();
  }
}

Rewriter read_replace(const Setting& step) {
  const Setting pattern = step["pattern"];
  pattern.ignore({"String"});
  pattern.reject_unread();
  return replacing(read_string(pattern["String"], kLongestPattern),
                   read_string(step["content"], kLongestInsertion));
}

struct Metaspace {
  explicit Metaspace(const Setting& step)
      : mark(read_character(step["replacement"])), splits(step["split"].flag(true)) {
    const Setting scheme = step["prepend_scheme"];
    if (!step["add_prefix_space"].flag(true) || scheme.value() == "never") {
      prepends = Where::never;
    } else if (scheme.value() == "first") {
      prepends = Where::first;
    } else {
      scheme.allow_only("always");
    }
    step.ignore({"str_rep"});
  }

  std::string mark;
  bool splits;
  Where prepends = Where::always;
};

void read_normalizer(const Setting& step, std::string_view type, Pipeline& pipeline) {
  pipeline.normalizers.push_back([&] {
    if (type == "NFC") return normalizing(NormalForm::nfc);
    if (type == "NFD") return normalizing(NormalForm::nfd);
    if (type == "NFKC") return normalizing(NormalForm::nfkc);
    if (type == "NFKD") return normalizing(NormalForm::nfkd);
    if (type == "Prepend") return prepending(read_string(step["prepend"], kLongestInsertion));
    if (type == "Replace") return read_replace(step);
    step["type"].reject_as_unsupported();
  }());
}

void read_pre_tokenizer(const Setting& step, std::string_view type, Pipeline& pipeline) {
  std::vector<Splitter>& splitters = pipeline.splitters;
  if (type == "ByteLevel") {
    if (step["add_prefix_space"].flag(true)) splitters.push_back(each_word(ensuring_prefix(" ")));
    if (step["use_regex"].flag(true)) splitters.push_back(splitting(kGpt2Pattern));
    splitters.push_back(each_word(encoding_bytes()));
    step.ignore({"trim_offsets"});
  } else if (type == "Metaspace") {
    const Metaspace metaspace(step);
    splitters.push_back(each_word(replacing(" ", metaspace.mark)));
    splitters.push_back(each_word(ensuring_prefix(metaspace.mark, metaspace.prepends)));
    if (metaspace.splits) splitters.push_back(splitting_before(metaspace.mark));
  } else if (type == "Digits") {
    splitters.push_back(splitting(step["individual_digits"].flag() ? R"(\p{N})" : R"(\p{N}+)"));
  } else if (type == "Split") {
    step["behavior"].allow_only("Isolated");
    step.ignore({"invert"});  // Isolating the matches also isolates what lies between them.
    const Setting pattern = step["pattern"];
    pattern.ignore({"Regex"});
    pattern.reject_unread();
    splitters.push_back(splitting(read_string(pattern["Regex"], kLongestPattern)));
  } else {
    step["type"].reject_as_unsupported();
  }
}

void read_template(const Setting& step, Pipeline& pipeline) {
  std::vector<Token> prefix;
  int texts = 0;
  const Setting single = step["single"];
  for (const Setting& item : single.items()) {
    if (item["Sequence"].given()) {
      ++texts;
      continue;
    }
    const Setting ids = step["special_tokens"][item["SpecialToken"]["id"].string()]["ids"];
    if (ids.list().empty()) ids.reject_as_damaged("one token or more");
    for (const Setting& id : ids.items()) {
      (texts == 0 ? prefix : pipeline.suffix).push_back(read_token(id));
    }
    if (prefix.size() + pipeline.prefix.size() + pipeline.suffix.size() > kMaxSpecialTokens) {
      single.reject_as_unsupported(text("the limit is {} special tokens", kMaxSpecialTokens));
    }
  }
  if (texts != 1) single.reject_as_unsupported("it must hold the text once");
  pipeline.prefix.insert(pipeline.prefix.begin(), prefix.begin(), prefix.end());
  step.ignore({"pair", "special_tokens"});
}

void read_post_processor(const Setting& step, std::string_view type, Pipeline& pipeline) {
  if (type == "TemplateProcessing") {
    read_template(step, pipeline);
  } else if (type == "ByteLevel") {
    step.ignore({"add_prefix_space", "trim_offsets", "use_regex"});  // It only moves offsets.
  } else {
    step["type"].reject_as_unsupported();
  }
}

void read_decoder(const Setting& step, std::string_view type, Pipeline& pipeline) {
  std::vector<Rewriter>& decoders = pipeline.decoders;
  if (type == "ByteLevel") {
    decoders.push_back(decoding_bytes());
    step.ignore({"add_prefix_space", "trim_offsets", "use_regex"});
  } else if (type == "Metaspace") {
    const Metaspace metaspace(step);
    if (metaspace.prepends != Where::never) {
      decoders.push_back(replacing(metaspace.mark, "", Where::first));
    }
    decoders.push_back(replacing(metaspace.mark, " "));
  } else if (type == "Replace") {
    decoders.push_back(read_replace(step));
  } else if (type == "ByteFallback") {
    decoders.push_back(decoding_byte_fallback());
  } else {
    step["type"].reject_as_unsupported();
  }
}

/// Tokens are decoded one by one, so that text can stream. All that may follow the step that
/// fuses them is to strip the start.
void read_decoders(const Setting& stage, Pipeline& pipeline) {
  if (!stage.given()) {
    pipeline.decoders = {prepending(" "), stripping_prefix(" ", Where::first)};
    return;
  }
  std::vector<Setting> steps;
  collect_steps(stage, "decoders", steps);
  bool fused = false;
  for (const Setting& step : steps) {
    const std::string type = step["type"].string();
    if (type == "Strip") {
      step["stop"].allow_only(std::int64_t{0});
      if (step["start"].integer(0, kMaxToken) > 0) {
        step["start"].allow_only(std::int64_t{1});
        pipeline.decoders.push_back(
            stripping_prefix(step["content"].string(), fused ? Where::first : Where::always));
      }
      step.ignore({"content"});
    } else if (type == "Fuse") {
      fused = true;
    } else {
      if (fused) step["type"].reject_as_unsupported("only 'Strip' may follow 'Fuse'");
      read_decoder(step, type, pipeline);
    }
    step.reject_unread();
  }
}

std::vector<std::string> read_vocabulary(const Setting& vocabulary) {
  if (std::ssize(vocabulary.map()) > kMaxToken) {
    vocabulary.reject_as_damaged(text("at most {} tokens", kMaxToken));
  }
  std::vector<std::string> spellings(vocabulary.map().size());
  for (const auto& [spelling, value] : vocabulary.map()) {
    const auto* token = value.as<std::int64_t>();
    if (token == nullptr || *token < 0 || *token > kMaxToken) {
      vocabulary[spelling].reject_as_damaged("a token id");
    }
    const auto index = static_cast<std::size_t>(*token);
    if (index >= spellings.size()) spellings.resize(index + 1);
    if (!spellings[index].empty()) vocabulary[spelling].reject_as_damaged("an id of its own");
    spellings[index] = spelling;
  }
  return spellings;
}

void read_model(const Setting& model, Pipeline& pipeline) {
  model["type"].allow_only("BPE");
  model["dropout"].allow_only(0.0);
  model["continuing_subword_prefix"].allow_only("");
  model["end_of_word_suffix"].allow_only("");
  pipeline.bpe = Bpe(read_vocabulary(model["vocab"]));
  pipeline.bpe.add_merges(model["merges"]);
  const Setting unknown = model["unk_token"];
  pipeline.bpe_options = {.unknown = pipeline.bpe.find(unknown.string("")),
                          .fuse_unknown = model["fuse_unk"].flag(false),
                          .byte_fallback = model["byte_fallback"].flag(false),
                          .ignore_merges = model["ignore_merges"].flag(false)};
  model.reject_unread();
}

AddedToken read_added_token(const Setting& setting) {
  const bool special = setting["special"].flag(false);
  AddedToken added{.content = setting["content"].string(),
                   .token = read_token(setting["id"]),
                   .special = special,
                   .normalized = setting["normalized"].flag(!special),
                   .single_word = setting["single_word"].flag(false),
                   .strips_left = setting["lstrip"].flag(false),
                   .strips_right = setting["rstrip"].flag(false)};
  setting.reject_unread();
  return added;
}

}  // namespace

Tokenizer tokenizer_from_json(const Setting& json) {
  Pipeline pipeline;
  json["version"].allow_only("1.0");
  read_model(json["model"], pipeline);
  for (const Setting& added : json["added_tokens"].items()) {
    pipeline.added_tokens.push_back(read_added_token(added));
  }
  read_stage(json["normalizer"], "normalizers", read_normalizer, pipeline);
  read_stage(json["pre_tokenizer"], "pretokenizers", read_pre_tokenizer, pipeline);
  read_stage(json["post_processor"], "processors", read_post_processor, pipeline);
  read_decoders(json["decoder"], pipeline);
  // These are left over from the last call before saving; transformers sets them on each call.
  json.ignore({"truncation", "padding"});
  json.reject_unread();
  return Tokenizer(std::move(pipeline));
}

}  // namespace stoker::formats
