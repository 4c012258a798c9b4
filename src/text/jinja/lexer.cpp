#include "text/jinja/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/files/text_file.h"
#include "base/strings.h"
#include "text/jinja/python_text.h"
#include "text/unicode.h"

namespace bitfold::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789_";
constexpr std::string_view kNameCharacters =
    "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

/// The end of the run of `characters` that starts at `from`.
size_t end_of_run(std::string_view text, std::string_view characters, size_t from = 0) {
  return std::min(text.find_first_not_of(characters, from), text.size());
}

template <class Number, class... Base>
Number parse_number(std::string_view spelled, Base... base) {
  std::string digits(spelled);
  std::erase(digits, '_');
  Number number{};
  const auto [stop, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base...);
  if (error == std::errc::result_out_of_range) fail_unsupported("a number as extreme as " + quoted(spelled));
  if (error != std::errc{} || stop != digits.data() + digits.size())
    fail_syntax(quoted(spelled) + " is not a number");
  return number;
}

/// Reads what follows a backslash, by Python's rules.
std::string unescape(std::string_view& rest) {
  constexpr std::string_view kLetters = "\\'\"abfnrtv";
  constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
  if (consume(rest, "\n")) return "";
  if (rest.starts_with('N')) fail_unsupported("the escape \"\\N\"");
  if (const size_t letter = kLetters.find(rest[0]); letter != kNowhere) {
    rest.remove_prefix(1);
    return {kMeanings[letter]};
  }
  const size_t hex_digits = consume(rest, "x") ? 2 : consume(rest, "u") ? 4 : consume(rest, "U") ? 8 : 0;
  const size_t digits = hex_digits > 0 ? hex_digits : end_of_run(rest.substr(0, 3), "01234567");
  if (digits == 0) return "\\";
  if (rest.size() < digits) fail_syntax("an escape is cut short");
  const auto character = parse_number<uint32_t>(rest.substr(0, digits), hex_digits > 0 ? 16 : 8);
  if (character > 0x10FFFF || (character >= 0xD800 && character <= 0xDFFF)) {
    fail_unsupported("an escape that is no character");
  }
  rest.remove_prefix(digits);
  std::string spelled;
  append_utf8(spelled, character);
  return spelled;
}

/// Reads `{% name %}` up to its closing, which it leaves in `text`.
bool consume_bare_tag(std::string_view& text, std::string_view name) {
  std::string_view rest = text;
  if (!consume(rest, "{%")) return false;
  if (!consume(rest, "-")) consume(rest, "+");
  rest = strip(rest, Side::Left);
  if (!consume(rest, name)) return false;
  rest = strip(rest, Side::Left);
  if (!rest.starts_with("%}") && !rest.starts_with("-%}") && !rest.starts_with("+%}")) return false;
  text = rest;
  return true;
}

class Lexer {
 public:
  Lexer(std::string_view source, size_t& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Lexeme> run() {
    for (read_data(next_tag()); !rest_.empty(); read_data(next_tag())) {
      if (rest_.starts_with("{#")) {
        skip_comment();
      } else if (consume_bare_tag(rest_, "raw")) {
        read_raw();
      } else {
        read_tag();
      }
    }
    add(Lexeme::Kind::End, {});
    return std::move(lexemes_);
  }

 private:
  size_t offset() const { return source_.size() - rest_.size(); }

  void count_lines() {
    line_ += std::ranges::count(source_.substr(counted_, offset() - counted_), '\n');
    counted_ = offset();
  }

  void add(Lexeme::Kind kind, Value value) { lexemes_.push_back({kind, line_, std::move(value)}); }

  std::string_view take(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  size_t next_tag() const {
    size_t at = rest_.find('{');
    while (at != kNowhere && (at + 1 == rest_.size() || !contains("{%#", rest_.substr(at + 1, 1)))) {
      at = rest_.find('{', at + 1);
    }
    return at;
  }

  /// Drops the white space that the tag after the data asks to drop.
  void read_data(size_t length) {
    const bool starts_line = offset() == 0 || source_[offset() - 1] == '\n';
    std::string_view data = take(length);
    const std::string_view sign = rest_.empty() ? "+" : rest_.substr(2, 1);
    if (sign == "-") {
      data = strip(data, Side::Right);
    } else if (sign != "+" && !rest_.starts_with("{{")) {
      const size_t line_start = data.rfind('\n') + 1;
      const bool only_indent = strip(data.substr(line_start), Side::Left).empty();
      if (only_indent && (line_start > 0 || starts_line)) data = data.substr(0, line_start);
    }
    if (!data.empty()) add(Lexeme::Kind::Data, data);
    count_lines();
  }

  /// If the tag closes here, passes that and the white space that goes with it.
  bool consume_closing(std::string_view closing) {
    const bool is_block = closing != "}}";
    const bool strips = rest_.starts_with('-');
    const bool keeps = is_block && rest_.starts_with('+');
    std::string_view after = rest_.substr(strips || keeps ? 1 : 0);
    if (!consume(after, closing)) return false;
    rest_ = strips ? strip(after, Side::Left) : after;
    if (is_block && !keeps) consume(rest_, "\n");
    return true;
  }

  std::string_view consume_opening() {
    const std::string_view opening = take(2);
    if (!consume(rest_, "-")) consume(rest_, "+");
    return opening;
  }

  void skip_comment() {
    consume_opening();
    while (!consume_closing("#}")) {
      if (take(1).empty()) fail_syntax("the comment never ends");
    }
  }

  void read_raw() {
    if (!consume(rest_, "%}")) consume_closing("%}");  // this tag alone keeps the line end after it
    for (size_t at = rest_.find("{%"); at != kNowhere; at = rest_.find("{%", at + 1)) {
      if (std::string_view after = rest_.substr(at); consume_bare_tag(after, "endraw")) {
        read_data(at);
        rest_ = after;
        consume_closing("%}");
        return;
      }
    }
    fail_syntax("the raw block never ends");
  }

  void read_tag() {
    const std::string_view opening = consume_opening();
    const std::string_view closing = opening == "{{" ? "}}" : "%}";
    add(Lexeme::Kind::Word, opening);
    for (int open_braces = 0;;) {
      rest_ = strip(rest_, Side::Left);
      if (rest_.empty()) fail_syntax("the tag never ends");
      count_lines();
      if (open_braces <= 0 && consume_closing(closing)) break;
      open_braces += rest_[0] == '{' ? 1 : rest_[0] == '}' ? -1 : 0;
      if (rest_[0] == '"' || rest_[0] == '\'') {
        add(Lexeme::Kind::Constant, read_string());
      } else if (is_digit(rest_[0])) {
        add(Lexeme::Kind::Constant, read_number());
      } else {
        add(Lexeme::Kind::Word, read_word());
      }
    }
    add(Lexeme::Kind::Word, closing);
  }

  Text read_string() {
    const std::string_view quote = take(1);
    Text text;
    while (!consume(rest_, quote)) {
      if (rest_.size() < 2) fail_syntax("the string never ends");
      text += consume(rest_, "\\") ? unescape(rest_) : std::string(take(1));
    }
    return text;
  }

  Value read_number() {
    for (const auto& [prefix, base] : {std::pair{"0x", 16}, {"0o", 8}, {"0b", 2}}) {
      if (consume(rest_, prefix))
        return parse_number<int64_t>(take(end_of_run(rest_, kNameCharacters)), base);
    }
    const size_t whole = end_of_run(rest_, kDigits);
    size_t end = whole;
    const auto extend = [&](std::string_view mark) {
      const size_t next = end + mark.size();
      if (next < rest_.size() && rest_.substr(end).starts_with(mark) && is_digit(rest_[next])) {
        end = end_of_run(rest_, kDigits, next);
      }
    };
    if (source_[offset() - 1] != '.') {  // `rows.0.1` has two indices
      for (const std::string_view mark : {".", "e", "e+", "e-", "E", "E+", "E-"}) extend(mark);
    }
    return end == whole ? Value(parse_number<int64_t>(take(end), 10)) : parse_number<double>(take(end));
  }

  std::string_view read_word() {
    constexpr std::array kPairs = {"**", "//", "==", "!=", "<=", ">="};
    if (is_name(rest_)) return take(end_of_run(rest_, kNameCharacters));
    if (std::ranges::count(kPairs, rest_.substr(0, 2)) > 0) return take(2);
    if (contains("+-*/%~<>=()[]{}.,:|", rest_.substr(0, 1))) return take(1);
    fail_syntax("the character " + quoted(first_character(rest_)) + " has no meaning here");
  }

  std::string_view source_;
  std::string_view rest_;
  size_t& line_;
  size_t counted_ = 0;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source, size_t& line) {
  Text plain(with_line_feeds(std::string(source)));
  if (plain.ends_with('\n')) plain.pop_back();
  line = 1;
  return Lexer(plain, line).run();
}

bool is_name(std::string_view word) { return contains(kNameCharacters, word.substr(0, 1)); }

}  // namespace bitfold::jinja
