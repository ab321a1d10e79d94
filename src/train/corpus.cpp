#include "train/corpus.hpp"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <fstream>
#include <utility>

#include "core/fail.hpp"
#include "formats/json.hpp"
#include "formats/tokenizer/unicode.hpp"

namespace stoker::train {
namespace {

using formats::kByteOrderMark;
using formats::Setting;
using formats::Token;

bool is_named_as_json(const std::string& path) {
  std::string extension = std::filesystem::path(path).extension();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(letter & 0xFF));
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
}

Setting parse_record(std::string_view line, const std::string& place) try {
  return formats::parse_json(line, place);
} catch (const Error& error) {
  fail(error.code(), "{}; JSON Lines has one whole object on each line", error.what());
}

class CorpusReader {
 public:
  CorpusReader(const std::string& path, const models::Checkpoint& model)
      : path_(path), model_(model), language_(model.language), is_json_(is_named_as_json(path)) {}

  /// `line` comes without its end.
  void add_line(std::string_view line) {
    const std::string place = text("{}, line {}", path_, ++lines_);
    // Files that were joined have a mark where each began.
    if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
    const std::size_t valid = std::min(formats::valid_utf8_prefix(line), line.find('\0'));
    if (valid < line.size()) {
      fail(ErrorCode::bad_file, "{}: byte {} is not UTF-8 text; save the file as UTF-8", place,
           valid + 1);
    }
    const std::string_view content = formats::strip_leading_spaces(line);
    if (content.empty()) return;
    if (text_.empty() && content.starts_with("{\"")) is_json_ = true;
    if (is_json_) {
      add_record(parse_record(line, place));
    } else {
      text_.append(line).push_back('\n');
    }
  }

  std::vector<Token> finish() && {
    add_text(text_, path_);
    return std::move(tokens_);
  }

 private:
  void add_record(const Setting& record) {
    if (record["text"].given()) {
      add_text(record["text"].string(), record.file());
    } else if (record["messages"].given()) {
      add_conversation(record["messages"]);
    } else {
      fail(ErrorCode::bad_file, R"({}: expected an object with "text" or "messages")",
           record.file());
    }
  }

  void add_text(std::string_view document, const std::string& place) {
    if (document.empty()) return;
    std::vector<Token> tokens = language_.tokenizer->encode(document);
    const std::vector<Token>& ends = language_.end_tokens;
    const bool can_end = !tokens.empty() && !ends.empty() && ends[0] >= 0;
    if (can_end && tokens.back() != ends[0]) tokens.push_back(ends[0]);
    append(tokens, place);
  }

  void add_conversation(const Setting& messages) {
    if (messages.list().empty()) messages.reject_as_damaged("at least one message");
    formats::Value::List conversation;
    for (const Setting& message : messages.items()) {
      conversation.emplace_back(formats::Value::Map{{"role", message["role"].string()},
                                                    {"content", message["content"].string()}});
    }
    std::string rendered;
    try {
      if (!language_.chat_template) {
        fail(ErrorCode::unsupported, "{} has no chat template for messages", model_.path);
      }
      rendered = language_.chat_template->render(std::move(conversation), false);
    } catch (const Error& error) {
      fail(error.code(), "{}: {}", messages.file(), error.what());
    }
    // The template writes the special tokens itself.
    append(language_.tokenizer->encode_bare(rendered), messages.file());
  }

  void append(const std::vector<Token>& tokens, const std::string& place) {
    for (const Token token : tokens) {
      if (token >= model_.config.vocabulary) {
        fail(ErrorCode::bad_file, "{}: token {} is outside the model's vocabulary of {}", place,
             token, model_.config.vocabulary);
      }
      tokens_.push_back(token);
    }
  }

  const std::string& path_;
  const models::Checkpoint& model_;
  const models::Language& language_;
  bool is_json_;
  std::int64_t lines_ = 0;
  std::string text_;  ///< A text file is one document.
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> read_corpus(const std::string& path, const models::Checkpoint& model,
                               const ByteProgress& on_progress) {
  if (!model.language.tokenizer) {
    fail(ErrorCode::unsupported, "{} has no tokenizer.json to read the data with", model.path);
  }
  const std::int64_t size = formats::File(path).size();
  std::ifstream file(path, std::ios::binary);
  CorpusReader reader(path, model);
  std::int64_t done = 0;
  for (std::string stretch; std::getline(file, stretch);) {
    // A line ends in LF, CRLF or CR.
    std::string_view rest = stretch;
    do {
      const std::size_t end = std::min(rest.find('\r'), rest.size());
      reader.add_line(rest.substr(0, end));
      rest.remove_prefix(std::min(end + 1, rest.size()));
    } while (!rest.empty());
    done += std::ssize(stretch) + 1;
    if (done < size) on_progress(done, size);
  }
  if (!file.eof()) fail_io("read", path);
  std::vector<Token> tokens = std::move(reader).finish();
  on_progress(size, size);
  return tokens;
}

}  // namespace stoker::train
