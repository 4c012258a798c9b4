#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "base/json/json_view.h"

namespace bitfold {

/// A stretch of text on its way through the tokenizer. It is never empty.
struct Piece {
  std::string_view text;
  bool starts_text;  ///< whether nothing came before it

  Piece slice(size_t start, size_t end) const {
    return {text.substr(start, end - start), starts_text && start == 0};
  }
};

using PieceVisitor = FunctionRef<void(Piece piece)>;

/// The "pre_tokenizer" of tokenizer.json: cuts text into the words that merges stay within.
class PreTokenizer {
 public:
  using Step = std::function<void(Piece piece, PieceVisitor visit)>;

  explicit PreTokenizer(const std::optional<JsonView>& stage);

  /// A word's text lasts only while it is visited.
  void for_each_word(Piece piece, PieceVisitor visit) const { run_from(0, piece, visit); }

 private:
  void run_from(size_t step, Piece piece, PieceVisitor visit) const;

  std::vector<Step> steps_;
};

}  // namespace bitfold
