#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "base/function_ref.h"

namespace bitfold {

using MatchVisitor = FunctionRef<void(size_t start, size_t end)>;

/// A compiled PCRE2 pattern over UTF-8. Cheap to copy, and safe to share between threads.
class Regex {
 public:
  /// `origin` is the file that errors blame.
  Regex(std::string_view pattern, const std::string& origin);

  static bool compiles(std::string_view pattern);

  /// Visits the matches from left to right. `text` must be valid UTF-8: it is not checked again.
  /// A pattern that backtracks out of all proportion to the text is an Error.
  void for_each_match(std::string_view text, MatchVisitor visit) const;

 private:
  struct Program;
  std::shared_ptr<const Program> program_;
};

}  // namespace bitfold
