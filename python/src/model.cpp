#include "stoker/model.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "binding.hpp"

namespace stoker::python {
namespace {

using namespace nb::literals;
using Tokens = std::vector<Token>;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

/// Lets Ctrl-C end a long call. The caller holds the GIL.
void check_signals() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void load(Model* self, const std::filesystem::path& source, std::string_view device,
          const std::optional<std::string>& dtype, std::optional<Contract> contract,
          std::optional<std::int64_t> context, std::optional<std::string_view> kv_dtype) {
  const ModelOptions options = {
      .device = device_named(device),
      .dtype = dtype,
      .contract = contract.value_or(Contract{}),
      .context = context,
      .kv_dtype = kv_dtype ? std::optional(parse_dtype(*kv_dtype)) : std::nullopt,
      .on_progress = [](const Progress&) {
        const nb::gil_scoped_acquire locked;
        check_signals();
      }};
  const nb::gil_scoped_release unlocked;
  new (self) Model(source.native(), options);
}

Tokens encode_chat(const Model& self,
                   const std::vector<std::map<std::string, std::string>>& conversation) {
  std::vector<Message> messages;
  for (const auto& fields : conversation) {
    if (fields.size() != 2 || !fields.contains("role") || !fields.contains("content")) {
      refuse(R"(a message must have the keys "role" and "content", and no others)");
    }
    messages.push_back({fields.at("role"), fields.at("content")});
  }
  return self.encode_chat(messages);
}

using Prompt = std::variant<std::string, Tokens>;

std::vector<std::string> generate_all(Model& self, const std::vector<Prompt>& prompts,
                                      const GenerateOptions& options) {
  std::vector<Tokens> encoded;
  for (const Prompt& prompt : prompts) {
    const auto* text = std::get_if<std::string>(&prompt);
    encoded.push_back(text ? self.encode(*text) : std::get<Tokens>(prompt));
  }
  std::vector<std::string> texts;
  for (const Generation& result : self.generate(encoded, options)) texts.push_back(result.text);
  return texts;
}

/// An empty list counts as one of prompts.
std::variant<std::string, std::vector<std::string>> generate(
    Model& self, const std::variant<std::string, std::vector<Prompt>, Tokens>& text,
    std::int64_t max_tokens, double temperature, std::int64_t top_k, double top_p,
    std::uint64_t seed, const std::optional<nb::callable>& on_text) {
  const auto* list = std::get_if<std::vector<Prompt>>(&text);
  const GenerateOptions options = {
      .max_tokens = max_tokens,
      .temperature = temperature,
      .top_k = top_k,
      .top_p = top_p,
      .seed = seed,
      .on_prompt_text = [&](std::size_t index, std::string_view piece) {
        const nb::gil_scoped_acquire locked;
        check_signals();
        if (on_text) list ? (*on_text)(index, piece) : (*on_text)(piece);
      }};
  const nb::gil_scoped_release unlocked;
  if (list) return generate_all(self, *list, options);
  if (const auto* ids = std::get_if<Tokens>(&text)) return self.generate(*ids, options).text;
  return self.generate(std::get<std::string>(text), options).text;
}

}  // namespace

void bind_model(nb::module_& module) {
  const GenerateOptions defaults;
  nb::class_<Model>(module, "Model", "A decoder-only language model with its tokenizer.")
      .def("__init__", load, "source"_a, "device"_a = "cpu", "dtype"_a = nb::none(),
           "contract"_a = nb::none(), nb::kw_only(), "context"_a = nb::none(),
           "kv_dtype"_a = nb::none(), "Loads a Hugging Face hub name, a folder or a GGUF file.")
      .def("encode", &Model::encode, "text"_a, Unlocked(),
           "The tokens of `text`, with the special ones that transformers would add.")
      .def("encode_chat", encode_chat, "messages"_a, Unlocked(),
           "The tokens of a conversation, up to where the assistant's reply begins.")
      .def(
          "decode", [](const Model& self, const Tokens& ids) { return self.decode(ids); }, "ids"_a,
          Unlocked(), "The text of `ids`, with special tokens spelled out.")
      .def(
          "logits", [](Model& self, const Tokens& ids) { return TensorObject{self.logits(ids)}; },
          "ids"_a, Unlocked(), "The f32 logits [len(ids), vocabulary].")
      .def("generate", generate, "text"_a, "max_tokens"_a = defaults.max_tokens,
           "temperature"_a = defaults.temperature, nb::kw_only(), "top_k"_a = defaults.top_k,
           "top_p"_a = defaults.top_p, "seed"_a = defaults.seed, "on_text"_a = nb::none(),
           "What follows `text`, which may also be tokens. `on_text` gets it piece by piece.\n"
           "A list of prompts is decoded together and gives a list; `on_text` then gets each piece "
           "after its prompt's index.");
}

}  // namespace stoker::python
