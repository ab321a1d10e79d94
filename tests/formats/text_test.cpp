// The Python tests compare tokens and prompts with those of the libraries that define them.

#include <cmath>

#include "formats/chat/chat_template.hpp"
#include "formats/chat/interpreter.hpp"
#include "formats/json.hpp"
#include "formats/tokenizer/tokenizer.hpp"
#include "support.hpp"

namespace stoker::formats {
namespace {

using test::fails;
using test::repeated;
using enum ErrorCode;

Tokenizer tokenizer_with(const std::string& stages, const std::string& model = R"("merges": [])") {
  return tokenizer_from_json(parse_json(
      "{" + stages + R"("model": {"vocab": {"a": 0, "b": 1, "ab": 2}, )" + model + "}}", "t.json"));
}

class TextFile : public test::FolderTest {
 protected:
  Setting read(const std::string& content) {
    write("a.json", content);
    return read_json(path("a.json"));
  }
};

TEST_F(TextFile, TakesWhatPythonWrites) {
  const Setting json = read(
      "\xEF\xBB\xBF\r\n"
      R"({"a": [NaN, -Infinity, Infinity, -1], "b": "\\", "c": "\"NaN", "d": 8e3})");
  EXPECT_TRUE(std::isnan(json["a"].item(0).number()));
  EXPECT_EQ(json["a"].item(1).number(), -HUGE_VAL);
  EXPECT_EQ(json["a"].item(2).number(), HUGE_VAL);
  EXPECT_EQ(json["a"].item(3).number(), -1);
  EXPECT_EQ(json["c"].string(), "\"NaN");
  EXPECT_EQ(json["d"].integer(0, 9999), 8000);
  EXPECT_THAT([&] { return json["a"].item(2).integer(0, 9); }, fails(bad_file, "but is inf"));
}

TEST_F(TextFile, SaysWhereJsonIsWrongOrWhatItIsInstead) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{\n \"a\": 1,\n }", "a.json: invalid JSON near line 3, column 2"},
      {R"({"a": [1)", "cut short"},
      {"version https://git-lfs.example/v1", "a.json is not a JSON file: it is a Git LFS pointer"},
      {"<!doctype html>", "a web page"},
      {"\xFF\xFE{", "UTF-16"},
      {"\n", "empty"},
      {"{" + std::string(1 << 22, ','), "more than 4194304 values"}};
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { read(entry.first); }, fails(bad_file, entry.second));
  }
  const Setting wide = read("{" + repeated(R"("":0,)", 4096) + R"("":0})");
  EXPECT_THAT([&] { wide.reject_unread(); }, fails(bad_file, "at most 4096 settings"));
}

TEST_F(TextFile, ATemplatesByteOrderMarkIsNoPartOfThePrompt) {
  write("chat_template.jinja", "\xEF\xBB\xBF{{ 1 }}\r\n");
  EXPECT_EQ(chat_template_from_folder(folder())->render({}), "1");
  write("chat_template.jinja", "\xFF\xFE{");
  EXPECT_THAT([&] { chat_template_from_folder(folder()); }, fails(bad_file, "UTF-16"));
}

TEST(Utf8Stream, HoldsBackAnUnfinishedCharacter) {
  Utf8Stream stream;
  EXPECT_EQ(stream.push("a\xF0\x9F"), "a");
  EXPECT_EQ(stream.push("\x99"), "");
  EXPECT_EQ(stream.push("\x82\xC3"), "\U0001F642");
  EXPECT_EQ(stream.push("!\xFF\xE2\x82"), "\uFFFD!\uFFFD");
  EXPECT_EQ(stream.finish(), "\uFFFD");
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  EXPECT_THAT([] { return tokenizer_with("").encode("ab\xFF"); },
              fails(invalid_argument, "not UTF-8 at byte 2"));
}

TEST(Tokenizer, NamesAStageThatItDoesNotUnderstand) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("normalizer": {"type": "Lowercase"})", "normalizer.type = 'Lowercase'"},
      {R"("normalizer": {"type": "NFC", "twice": true})", "normalizer.twice = true"},
      {R"("normalizer": {"type": "Replace", "pattern": {"Regex": "a"}})", "pattern.Regex"},
      {R"("pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Whitespace"}]})",
       "pretokenizers[0].type = 'Whitespace'"},
      {R"("pre_tokenizer": {"type": "Split", "behavior": "Removed"})", "behavior = 'Removed'"},
      {R"("pre_tokenizer": {"type": "Split", "pattern": {"Regex": "(a"}})", "expression '(a'"},
      {R"("post_processor": {"type": "BertProcessing"})", "'BertProcessing'"},
      {R"("decoder": {"type": "WordPiece"})", "decoder.type = 'WordPiece'"},
      {R"("spell_checker": 1)", "spell_checker"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { tokenizer_with(entry.first + ","); }, fails(unsupported, entry.second));
  }
}

TEST(Tokenizer, NamesWhatIsWrongWithTheModel) {
  const auto with = [](const std::string& model) { return [=] { tokenizer_with("", model); }; };
  EXPECT_THAT(with(R"("type": "Unigram")"), fails(unsupported, "model.type = 'Unigram'"));
  EXPECT_THAT(with(R"("dropout": 0.1)"), fails(unsupported, "model.dropout = 0.1"));
  EXPECT_THAT(with(R"("merges": ["a b", "b a"])"), fails(bad_file, "t.json: model.merges[1]"));
  EXPECT_THAT(with(R"("merges": [["a"]])"), fails(bad_file, "model.merges[0]"));
  EXPECT_THAT(with(R"("vocab": {"a": -1})"), fails(bad_file, "model.vocab.a"));
}

TEST(Tokenizer, CannotMakeATextGrowWithoutBound) {
  const auto encoding = [](const std::string& stage, const char* list, const std::string& step) {
    return [=] {
      return tokenizer_with('"' + stage + R"(": {"type": "Sequence", ")" + list + "\": [" +
                            repeated(step + ",", 63) + step + "]},")
          .encode("a\u00e9");
    };
  };
  const auto replacing_a = [&](std::size_t times) {
    return encoding("normalizer", "normalizers",
                    R"({"type": "Replace", "pattern": {"String": "a"}, "content": ")" +
                        std::string(times, 'a') + "\"}");
  };
  EXPECT_EQ(replacing_a(1)(), std::vector{0});
  EXPECT_THAT(replacing_a(2), fails(unsupported, "256 times as long"));
  EXPECT_THAT(replacing_a(17), fails(unsupported, "the limit is 16 bytes"));
  EXPECT_THAT(encoding("pre_tokenizer", "pretokenizers", R"({"type": "ByteLevel"})"),
              fails(unsupported, "256 times as long"));
}

TEST(Tokenizer, TakesOneCharacterAsTheMarkOfASpace) {
  // An empty mark would cut between the bytes of a character.
  EXPECT_THAT(
      [] { tokenizer_with(R"("pre_tokenizer": {"type": "Metaspace", "replacement": ""},)"); },
      fails(bad_file, "replacement should be one character"));
}

TEST(Tokenizer, InGgufNeedsNoScoresAndFindsAddedTokens) {
  const Setting metadata = parse_json(R"({"tokenizer.ggml.model": "llama",
      "tokenizer.ggml.tokens": ["a", "b", "ab", "<x>"], "tokenizer.ggml.added_tokens": ["<x>"],
      "tokenizer.ggml.add_bos_token": false, "tokenizer.ggml.add_space_prefix": false})",
                                      "");
  EXPECT_EQ(tokenizer_from_gguf(metadata)->encode("ab<x>a"), (std::vector{2, 3, 0}));
}

std::string render(const std::string& source) {
  const Setting variables = parse_json(R"({"xs": [1, 2, 3], "m": {"k": "v", "n": null}})", "");
  return jinja::render(source, variables.map());
}

TEST(Jinja, EvaluatesAsPythonDoes) {
  EXPECT_EQ(render("{{ 1 + 2 * 3 }} {{ -7 // 2 }} {{ -7 % 2 }} {{ 1 ~ 2 }}"), "7 -4 1 12");
  EXPECT_EQ(render("{{ '' or 'b' }} {{ 0 and x.y }} {{ not 1 == 2 }} {{ m.n }}"), "b 0 True None");
  EXPECT_EQ(render("{{ xs[-1] }} {{ xs[::-1] | join }} {{ xs[1:9] | join(',') }}"), "3 321 2,3");
  EXPECT_EQ(render(R"({{ 'a\u00e9b'[1:] }} {{ 'k' in m }} {{ 4 not in xs }})"),
            "\u00e9b True True");
  EXPECT_EQ(render("{{ m.z }}{{ m.z | default('d') }} {{ m.get('z', 1) }}"), "d 1");
  EXPECT_EQ(render("{{ {'a': {'b': 'user' | capitalize}}['a'].b }}"), "User");
}

TEST(Jinja, ScopesVariablesToALoopsPass) {
  EXPECT_EQ(render("{% set a = 0 %}{% set s = namespace(a=0) %}{% for x in xs %}"
                   "{% set a = a + x %}{% set s.a = s.a + x %}{% endfor %}{{ a }} {{ s.a }}"),
            "0 6");
  EXPECT_EQ(render("{% for k, v in m.items() if v %}{{ k ~ v ~ loop.last }}{% endfor %}"),
            "kvTrue");
}

TEST(Jinja, TrimsWhiteSpaceAroundStatements) {
  EXPECT_EQ(render("  {% if 1 %}\r\n  a {{ 1 }}\n  {# note #}\n  {% endif %}\nb\n"), "  a 1\nb");
  EXPECT_EQ(render("a \n{{- 1 -}}\n b {% if 1 -%} c\n {%+ endif %}"), "a1b c\n ");
}

TEST(Jinja, NamesWhatItLacksOnlyIfThatIsReached) {
  EXPECT_EQ(render("{% if 0 %}{{ xs | tojson }}{% endif %}fine"), "fine");
  EXPECT_THAT([] { render("{{ xs | tojson }}"); }, fails(unsupported, "'|tojson'"));
  EXPECT_THAT([] { render("{{ 'a,b'.split(',', 1) }}"); }, fails(unsupported, "'.split'"));
}

TEST(Jinja, RefusesBrokenAndEndlessTemplates) {
  for (const char* source : {"{{ 1", "{{ 'a }}", "{% if 1 %}", "{% endif %}", "{{ 1 + }}", "{#",
                             "{{ 1 % 0 }}", "{{ x.y }}", "{{ 1 + 'a' }}", "{{ range(9999999) }}"}) {
    EXPECT_THAT([&] { render(source); }, fails(unsupported, "chat template")) << source;
  }
  EXPECT_THAT([] { render("{{" + std::string(9999, '(') + "}}"); },
              fails(unsupported, "too deeply"));
  EXPECT_THAT(
      [] {
        render(
            "{% set r = range(9999) %}{% for a in r %}{% for b in r if 0 %}{% endfor %}"
            "{% endfor %}");
      },
      fails(unsupported, "too long"));
  EXPECT_THAT(
      [] {
        render("{% set s = namespace() %}{% for a in range(99) %}{% set s.a = s %}{% endfor %}");
      },
      fails(unsupported, "too deeply"));
}

TEST(Jinja, PaysForWhatItCopiesAndCompares) {
  const std::string doubling =
      "{% set s = namespace(a='x') %}{% for i in range(99) %}{% set s.a = s.a ~ s.a %}{% endfor %}";
  const std::string ranges = "{% for i in range(99999) if range(99999) %}{% endfor %}";
  const std::string shared = "{% set a = 1 %}" + repeated("{% for a in [[a, a]] %}", 50) +
                             "{{ a == a }}" + repeated("{% endfor %}", 50);
  for (const std::string& source : {doubling, ranges, shared}) {
    EXPECT_THAT([&] { render(source); }, fails(unsupported, "runs for too long")) << source;
  }
  EXPECT_THAT([] { render(std::string(300'000, 'a')); }, fails(unsupported, "the limit of"));
}

// Copying the result for each character would make this quadratic.
TEST(Jinja, SlicesALongMessage) {
  const std::string content(3'000'000, 'a');
  const ChatTemplate chat{"{{ messages[0][1:-1] }}"};
  EXPECT_TRUE(chat.render({content}) == content.substr(2));
}

TEST(Jinja, CountsOperatorsOnEitherSideOfABracket) {
  const std::string sum = repeated("+1", 200);
  EXPECT_EQ(render("{{ (1" + sum + ")" + sum + " }}"), "401");
  EXPECT_THAT([&] { render("{{ ((1" + sum + ")" + sum + ")" + sum + " }}"); },
              fails(unsupported, "too deeply"));
}

TEST(Jinja, AllowsALongConversationItsSteps) {
  const Value message = Value::Map{{"content", std::string(4000, 'a')}};
  const ChatTemplate chat{
      "{% for m in messages if messages | length %}{{ messages[loop.index0].content | trim }}{% "
      "endfor %}"};
  EXPECT_EQ(chat.render(Value::List(5000, message)).size(), 20'000'000U);
}

}  // namespace
}  // namespace stoker::formats
