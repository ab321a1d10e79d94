// The Python tests compare tokens and prompts with those of the libraries that define them.

#include "formats/chat/interpreter.hpp"
#include "formats/json.hpp"
#include "formats/tokenizer/tokenizer.hpp"
#include "support.hpp"

namespace stoker::formats {
namespace {

using test::fails;
using enum ErrorCode;

Tokenizer tokenizer_with(const std::string& stages, const std::string& model = R"("merges": [])") {
  return tokenizer_from_json(parse_json(
      "{" + stages + R"("model": {"vocab": {"a": 0, "b": 1, "ab": 2}, )" + model + "}}", "t.json"));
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

}  // namespace
}  // namespace stoker::formats
