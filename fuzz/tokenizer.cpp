#include "formats/json.hpp"
#include "round_trip.hpp"

namespace stoker::fuzz {

std::vector<std::string> seeds() {
  const auto with = [](const std::string& stages, const std::string& model) {
    return R"({"added_tokens":[{"id":5,"content":"<s>","special":true,"lstrip":true},)"
           R"({"id":6,"content":"<x>","single_word":true,"rstrip":true,"normalized":true}],)" +
           stages + R"(,"model":{"type":"BPE","vocab":{"a":0,"b":1,"ab":2,"_":3,"<0x0A>":4},)" +
           model + "}}";
  };
  return {
      with(R"("normalizer":{"type":"NFKC"},"pre_tokenizer":{"type":"Sequence","pretokenizers":[)"
           R"({"type":"Digits","individual_digits":true},{"type":"Split","behavior":"Isolated",)"
           R"x("pattern":{"Regex":"(?i:'s)| ?\\p{L}+|\\s+(?!\\S)"}},{"type":"ByteLevel"}]},)x"
           R"("post_processor":{"type":"ByteLevel"},"decoder":{"type":"ByteLevel"})",
           R"("merges":["a b"],"ignore_merges":true)"),
      with(R"("normalizer":{"type":"Sequence","normalizers":[{"type":"Prepend","prepend":"_"},)"
           R"({"type":"Replace","pattern":{"String":" "},"content":"_"}]},)"
           R"("decoder":{"type":"Sequence","decoders":[{"type":"ByteFallback"},{"type":"Fuse"},)"
           R"({"type":"Strip","content":" ","start":1,"stop":0}]})",
           R"("merges":[["a","b"]],"byte_fallback":true,"fuse_unk":true,"unk_token":"_")"),
      with(R"("pre_tokenizer":{"type":"Metaspace","replacement":"_","prepend_scheme":"first"},)"
           R"("post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"s"}},)"
           R"({"Sequence":{"id":"A"}}],"special_tokens":{"s":{"ids":[5]}}},)"
           R"("decoder":{"type":"Metaspace","replacement":"_"})",
           R"("merges":[])")};
}

void parse(std::string_view input) {
  round_trip(formats::tokenizer_from_json(formats::parse_json(input, "tokenizer.json")));
}

}  // namespace stoker::fuzz
