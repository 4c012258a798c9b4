#include "jobs/corpus.h"

#include <algorithm>

#include "bitfold/error.h"

namespace bitfold {

std::vector<Window> read_windows(const fs::path& path, const Tokenizer& tokenizer, size_t context,
                                 size_t max_tokens) {
  if (context <= tokenizer.prefix().size()) {
    throw UsageError("--context", "it leaves no room after BOS", "use a larger one");
  }
  std::vector<Token> tokens = tokenizer.encode(read_text(path), Tokenizer::Specials::Omit, path.string());
  tokens.resize(std::min(tokens.size(), max_tokens));

  std::vector<Window> windows;
  for (const Token token : tokens) {
    if (windows.empty() || windows.back().size() == context) windows.push_back(tokenizer.prefix());
    windows.back().push_back(token);
  }
  if (!windows.empty() && windows.back().size() < 2) windows.pop_back();
  if (windows.empty()) {
    throw Error(path.string(), "it has too little text to predict anything from", "use a longer text");
  }
  return windows;
}

}  // namespace bitfold
