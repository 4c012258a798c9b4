// Constrained output, through XGrammar.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/json/json_view.h"
#include "text/tokenizer.h"

namespace bitfold {

/// Compiled for one vocabulary. Texts on any thread may share it.
struct Grammar;

/// Safe to share between threads. It keeps the grammars that it has lately compiled.
class GrammarCompiler {
 public:
  using IsAllowed = std::function<bool(std::string_view spelling)>;

  /// A special token is never part of a text, unless it `is_allowed`; it then stands for its spelling.
  /// `tokenizer` outlives this, and is not read before the first grammar.
  explicit GrammarCompiler(const Tokenizer& tokenizer, IsAllowed is_allowed = nullptr);

  /// `format` is one of XGrammar's structural tags, and `origin` names it in errors. Throws if any part of it
  /// would not be enforced.
  std::shared_ptr<const Grammar> compile(const Json& format, std::string_view origin) const;
  /// For a text that is one JSON value.
  std::shared_ptr<const Grammar> compile_schema(const JsonView& schema) const;

 private:
  struct State;

  const Tokenizer& tokenizer_;
  IsAllowed is_allowed_;
  std::shared_ptr<State> state_;
};

/// Follows one text through a grammar.
class GrammarMatch {
 public:
  explicit GrammarMatch(const Grammar& grammar);
  ~GrammarMatch();

  /// Bans what may not come next. `end_tokens` may, once the text is whole.
  void mask(std::span<float> logits, std::span<const Token> end_tokens) const;
  void accept(Token token);
  /// The text is whole, and nothing can follow.
  bool is_over() const;

 private:
  struct Matcher;

  void look_ahead();

  std::unique_ptr<Matcher> matcher_;
  /// A bit for each token.
  std::vector<uint32_t> allowed_;
  bool is_whole_ = false;
};

}  // namespace bitfold
