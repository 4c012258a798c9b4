#include "text/oniguruma.h"

#include <algorithm>
#include <vector>

#include <fmt/core.h>

#include "base/strings.h"
#include "base/unsupported.h"
#include "text/regex.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

constexpr size_t kMaxPatternBytes = 1 << 15;

struct Additions {
  std::string_view property;
  std::string_view ranges;
};

// What Unicode 15 and 16 added. `tokenizers` knows these characters; Debian 12's PCRE2 stops at Unicode 14.
constexpr Additions kRecentCharacters[] = {
    {"Ll", "1C8A A7CD A7DB 10D70-10D85 1DF25-1DF2A"},
    {"Lm", "10D4E 10D6F 16D40-16D42 16D6B-16D6C 1E030-1E06D 1E4EB"},
    {"Lo",
     "105C0-105F3 10D4A-10D4D 10D4F 10EC2-10EC4 1123F-11240 11380-11389 1138B 1138E 11390-113B5 113B7 "
     "113D1 113D3 11BC0-11BE0 11F02 11F04-11F10 11F12-11F33 1342F 13441-13446 13460-143FA 16100-1611D "
     "16D43-16D6A 18CFF 1B132 1B155 1E4D0-1E4EA 1E5D0-1E5ED 1E5F0 2B739 2EBF0-2EE5D 31350-323AF"},
    {"Lu", "1C89 A7CB-A7CC A7DA A7DC 10D50-10D65"},
    {"Mc",
     "CF3 113B8-113BA 113C2 113C5 113C7-113CA 113CC-113CD 113CF 1171E 11F03 11F34-11F35 11F3E-11F3F "
     "11F41 1612A-1612C"},
    {"Mn",
     "897 ECE 10D69-10D6D 10EFC-10EFF 11241 113BB-113C0 113CE 113D0 113D2 113E1-113E2 11F00-11F01 "
     "11F36-11F3A 11F40 11F42 11F5A 13440 13447-13455 1611E-16129 1612D-1612F 1E08F 1E4EC-1E4EF "
     "1E5EE-1E5EF"},
    {"Nd",
     "10D40-10D49 116D0-116E3 11BF0-11BF9 11F50-11F59 16130-16139 16D70-16D79 1CCF0-1CCF9 1E4F0-1E4F9 "
     "1E5F1-1E5FA"},
    {"No", "1D2C0-1D2D3"},
    {"Pd", "10D6E"},
    {"Po", "1B4E-1B4F 1B7F 113D4-113D5 113D7-113D8 11B00-11B09 11BE1 11F43-11F4F 16D6D-16D6F 1E5FF"},
    {"Sm", "10D8E-10D8F"},
    {"So",
     "2427-2429 2FFC-2FFF 31E4-31E5 31EF 1CC00-1CCEF 1CD00-1CEB3 1F6DC 1F774-1F776 1F77B-1F77F 1F7D9 "
     "1F8B2-1F8BB 1F8C0-1F8C1 1FA75-1FA77 1FA87-1FA89 1FA8F 1FAAD-1FAAF 1FABB-1FABF 1FAC6 1FACE-1FACF "
     "1FADA-1FADC 1FADF 1FAE8-1FAE9 1FAF7-1FAF8 1FBCB-1FBEF"},
    {"Han", "2B739 2EBF0-2EE5D 31350-323AF"},
};

/// The members of a class that holds a general category or a script, recent characters included.
std::string members_of(std::string_view property) {
  // Without "sc:", PCRE2 adds to a script the punctuation that it shares with others.
  const std::string script = fmt::format("\\p{{sc:{}}}", property);
  std::string members = Regex::compiles(script) ? script : fmt::format("\\p{{{}}}", property);
  for (const auto& [name, ranges] : kRecentCharacters) {
    const bool belongs = name == property || (property.size() == 1 && name.starts_with(property));
    if (!belongs) continue;
    for (const std::string_view range : split(ranges, ' ')) {
      const auto ends = split(range, '-');
      members += fmt::format("\\x{{{}}}-\\x{{{}}}", ends.front(), ends.back());
    }
  }
  return members;
}

std::string word_members() {
  return R"(\p{Alphabetic}\p{Pc})" + members_of("L") + members_of("M") + members_of("Nd");
}

/// Outside a class, Oniguruma also counts the superscripts and fractions of Latin-1.
std::string lone_word_members() { return word_members() + "²³¹¼½¾"; }

class Translator {
 public:
  Translator(std::string_view pattern, std::string_view origin) : rest_(pattern), origin_(origin) {}

  std::string run() && {
    if (rest_.size() > kMaxPatternBytes) refuse(fmt::format("more than {} bytes", kMaxPatternBytes));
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

  std::string_view take_character() { return take(first_character(rest_).size()); }
  std::string_view take_any_of(std::string_view set) { return take(rest_.find_first_not_of(set)); }

  /// Skips `end` too.
  std::string_view take_until(std::string_view end) {
    const std::string_view taken = take(rest_.find(end));
    skip(end);
    return taken;
  }

  [[noreturn]] void refuse(std::string_view construct) const {
    throw Unsupported(origin_, fmt::format("a pattern uses {}, which is not supported", construct),
                      "spell the pattern another way");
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
      } else if (skip("[:")) {
        posix_class();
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

  void posix_class() {
    if (skip("alpha:]")) return set(R"(\p{Alphabetic})" + members_of("L"), false, true);
    if (skip("alnum:]")) return set(R"(\p{Alphabetic})" + members_of("L") + members_of("Nd"), false, true);
    if (skip("digit:]")) return set(members_of("Nd"), false, true);
    if (skip("punct:]")) return set(members_of("P") + members_of("S"), false, true);
    if (skip("space:]")) return set(R"(\p{White_Space})", false, true);
    refuse(fmt::format("[:{}]", take_until("]")));
  }

  // PCRE2's \s also takes U+180E, its \w leaves out marks, and its \h and \v are kinds of space.
  void escape(bool in_class) {
    if (skip("s")) return emit(R"(\p{White_Space})");
    if (skip("S")) return emit(R"(\P{White_Space})");
    if (skip("h")) return emit(R"(\p{ASCII_Hex_Digit})");
    if (skip("H")) return emit(R"(\P{ASCII_Hex_Digit})");
    if (skip("v")) return emit(R"(\x{0B})");
    if (skip("d")) return set(members_of("Nd"), false, in_class);
    if (skip("D")) return in_class ? emit(R"(\D)") : set(members_of("Nd"), true, false);
    if (skip("w")) return set(in_class ? word_members() : lone_word_members(), false, in_class);
    if (skip("W")) return in_class ? refuse(R"(\W inside a class)") : set(lone_word_members(), true, false);
    if (skip("p{")) return property(skip("^"), in_class);
    if (skip("P{")) return property(!skip("^"), in_class);
    if (!in_class && skip("b")) {
      return emit(fmt::format("(?(?<=[{0}])(?![{0}])|(?=[{0}]))", lone_word_members()));
    }
    if (!in_class && skip("B")) {
      return emit(fmt::format("(?(?<=[{0}])(?=[{0}])|(?![{0}]))", lone_word_members()));
    }
    if (skip("u")) return emit(fmt::format("\\x{{{}}}", take(4)));
    if (skip("x{")) return emit(fmt::format("\\x{{{}}}", take_until("}")));
    emit(fmt::format("\\{}", take_character()));
  }

  void property(bool negated, bool in_class) {
    const std::string members = members_of(take_until("}"));
    // A class cannot take characters back, so there the complement is PCRE2's own.
    if (negated && in_class) return emit("\\P" + members.substr(2, members.find('}') - 1));
    set(members, negated, in_class);
  }

  void set(std::string_view members, bool negated, bool in_class) {
    emit(in_class ? std::string(members) : fmt::format("[{}{}]", negated ? "^" : "", members));
  }

  void emit(std::string_view text) { out_ += text; }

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
