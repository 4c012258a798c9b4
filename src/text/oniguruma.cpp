#include "text/oniguruma.h"

#include <algorithm>
#include <vector>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"
#include "text/regex.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

/// An escape that the two libraries read differently.
struct Shorthand {
  std::string_view letter;
  std::string alone;
  std::string inside_class;  ///< empty if there is no way to say it
};

// PCRE2's \s also takes U+180E, its \w leaves out marks, and its \h and \v are kinds of space.
const std::vector<Shorthand>& shorthands() {
  constexpr std::string_view kWord = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
  static const std::vector<Shorthand> table = {
      {"s", R"(\p{White_Space})", R"(\p{White_Space})"},
      {"S", R"(\P{White_Space})", R"(\P{White_Space})"},
      {"h", R"(\p{ASCII_Hex_Digit})", R"(\p{ASCII_Hex_Digit})"},
      {"H", R"(\P{ASCII_Hex_Digit})", R"(\P{ASCII_Hex_Digit})"},
      {"v", R"(\x{0B})", R"(\x{0B})"},
      {"w", fmt::format("[{}]", kWord), std::string(kWord)},
      {"W", fmt::format("[^{}]", kWord), ""},
      {"b", fmt::format("(?(?<=[{0}])(?![{0}])|(?=[{0}]))", kWord), R"(\x{08})"},
      {"B", fmt::format("(?(?<=[{0}])(?=[{0}])|(?![{0}]))", kWord), ""},
  };
  return table;
}

class Translator {
 public:
  Translator(std::string_view pattern, std::string_view origin) : rest_(pattern), origin_(origin) {}

  std::string run() && {
    while (!rest_.empty()) {
      if (!quantifier()) atom();
    }
    return std::move(out_);
  }

 private:
  bool skip(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  std::string_view take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_character() { return take(rest_.empty() ? 0 : utf8_length(rest_[0])); }
  std::string_view take_any_of(std::string_view set) { return take(rest_.find_first_not_of(set)); }
  std::string_view take_until(std::string_view end) { return take(rest_.find(end)); }

  [[noreturn]] void refuse(std::string_view construct) const {
    throw Error(origin_, fmt::format("a pattern uses {}, which is not supported", construct),
                "spell the pattern without it");
  }

  bool quantifier() {
    const size_t close = rest_.find_first_not_of("0123456789,", 1);
    if (rest_[0] != '{' || close == 1 || close == rest_.npos || rest_[close] != '}') return false;
    const std::string_view bounds = take(close + 1).substr(1);
    out_ += fmt::format("{{{}{}", bounds.starts_with(',') ? "0" : "", bounds);
    // x{1,3}+ and x{2}? repeat the repetition, where PCRE2 would make it possessive or lazy.
    if (rest_.starts_with('+') || (rest_.starts_with('?') && !contains(bounds, ","))) {
      out_.insert(atom_start_, "(?:");
      out_ += ')';
    }
    return true;
  }

  void atom() {
    atom_start_ = out_.size();
    if (skip("\\")) return escape(false);
    if (skip("[")) return character_class();
    if (skip("(")) return open_group();
    if (rest_[0] == ')' && !group_starts_.empty()) {
      atom_start_ = group_starts_.back();
      group_starts_.pop_back();
    }
    out_ += take_character();
  }

  void open_group() {
    group_starts_.push_back(out_.size());
    out_ += '(';
    if (!skip("?")) return;
    std::string options(take_any_of("imx-"));
    std::ranges::replace(options, 'm', 's');  // the option that lets a dot match a newline
    out_ += '?' + options;
  }

  /// A class inside a class is a union, so its brackets can go.
  void character_class() {
    out_ += skip("^") ? "[^" : "[";
    if (skip("]")) out_ += "\\]";
    for (size_t depth = 1; depth > 0 && !rest_.empty();) {
      if (skip("&&")) refuse("an intersection of classes (&&)");
      if (skip("[^")) refuse("a negated class inside a class");
      if (skip("\\")) {
        escape(true);
      } else if (rest_.starts_with("[:")) {
        out_ += take_until("]");
        out_ += take(1);
      } else if (skip("[")) {
        ++depth;
        if (skip("-")) out_ += "\\-";
      } else if (skip("]")) {
        if (--depth == 0) out_ += ']';
      } else if (rest_.starts_with("-]")) {
        out_ += fmt::format("\\{}", take(1));
      } else {
        out_ += take_character();
      }
    }
  }

  void escape(bool in_class) {
    for (const Shorthand& shorthand : shorthands()) {
      if (!skip(shorthand.letter)) continue;
      if (in_class && shorthand.inside_class.empty())
        refuse(fmt::format("\\{} inside a class", shorthand.letter));
      out_ += in_class ? shorthand.inside_class : shorthand.alone;
      return;
    }
    if (skip("p{")) return property(skip("^"));
    if (skip("P{")) return property(!skip("^"));
    if (skip("u")) {
      out_ += fmt::format("\\x{{{}}}", take(4));
    } else if (skip("x{")) {
      out_ += fmt::format("\\x{{{}", take_until("}"));
      out_ += take(1);
    } else {
      out_ += fmt::format("\\{}", take_character());
    }
  }

  /// PCRE2 would add to a script the punctuation that it shares with others.
  void property(bool negated) {
    const std::string_view name = take_until("}");
    const bool is_script = Regex::compiles(fmt::format("\\p{{sc:{}}}", name));
    out_ += fmt::format("\\{}{{{}{}", negated ? 'P' : 'p', is_script ? "sc:" : "", name);
    out_ += take(1);
  }

  std::string_view rest_;
  std::string_view origin_;
  std::string out_;
  size_t atom_start_ = 0;
  std::vector<size_t> group_starts_;
};

}  // namespace

std::string oniguruma_to_pcre2(std::string_view pattern, std::string_view origin) {
  return Translator(pattern, origin).run();
}

}  // namespace bitfold
