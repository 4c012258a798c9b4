#include "jobs/corpus/corpus.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/files/model_file.h"
#include "base/files/text_file.h"
#include "base/json/json_records.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "jobs/corpus/records.h"

namespace bitfold {
namespace {

/// The forms in which the Hub's data sets come, and which would otherwise be called badly encoded text.
void refuse_packed_data(std::string_view bytes, const fs::path& path) {
  refuse_lfs_pointer(bytes, path.string());
  if (bytes.starts_with("PAR1") && contains(bytes, std::string_view("\0", 1))) {
    throw Error(
        path.string(), "it is a Parquet file",
        fmt::format(
            "convert it to JSON Lines, with pandas and pyarrow installed: `python3 -c \"import pandas, sys; "
            "pandas.read_parquet(sys.argv[1]).to_json(sys.stdout, orient='records', lines=True)\" "
            "{} > records.jsonl`",
            fs::is_regular_file(path) ? shell_word(path) : "FILE"));
  }
  for (const auto& [start, program] : {std::pair{"\x1F\x8B", "gzip"}, {"\x28\xB5\x2F\xFD", "zstd"}}) {
    if (!bytes.starts_with(start)) continue;
    throw Error(path.string(), fmt::format("it is compressed with {}", program),
                fmt::format("unpack it with `{} -d`", program));
  }
}

std::vector<Token> read_tokens(const fs::path& path, const Tokenizer& tokenizer) {
  std::string bytes = File(path, File::Mode::Read).read_all();
  refuse_packed_data(bytes, path);
  const std::string text = decode_text(std::move(bytes), path.string());
  const std::string ending = ascii_lower(path.extension().string());
  if (ending == ".json" || ending == ".jsonl" || ending == ".ndjson" || looks_like_json_records(text)) {
    return tokenize_records(text, path.string(), tokenizer);
  }
  return tokenizer.encode(text, Tokenizer::Specials::Omit, path.string());
}

std::vector<Window> windows_of(std::vector<Token> tokens, const Tokenizer& tokenizer, size_t context,
                               size_t max_tokens) {
  const std::vector<Token>& prefix = tokenizer.prefix();
  if (context <= prefix.size())
    throw UsageError("--context", "it leaves no room after BOS", "use a larger one");
  tokens.resize(std::min(tokens.size(), max_tokens));

  std::vector<Window> windows;
  for (const Token token : tokens) {
    const bool starts_window = windows.empty() || windows.back().size() == context;
    if (starts_window) windows.push_back(prefix);
    // A chat template writes a BOS of its own.
    if (!starts_window || prefix.empty() || token != prefix.back()) windows.back().push_back(token);
  }
  if (!windows.empty() && windows.back().size() < 2) windows.pop_back();
  return windows;
}

}  // namespace

std::vector<Window> cut_windows(std::string_view text, const Tokenizer& tokenizer, size_t context,
                                size_t max_tokens) {
  return windows_of(tokenizer.encode(text, Tokenizer::Specials::Omit), tokenizer, context, max_tokens);
}

std::vector<Window> read_windows(const fs::path& path, const Tokenizer& tokenizer, size_t context,
                                 size_t max_tokens) {
  std::vector<Window> windows = windows_of(read_tokens(path, tokenizer), tokenizer, context, max_tokens);
  if (windows.empty()) {
    throw Error(path.string(), "it has too little text to predict anything from", "use a longer text");
  }
  return windows;
}

}  // namespace bitfold
