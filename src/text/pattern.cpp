#include "text/pattern.h"

#include "text/oniguruma.h"

namespace bitfold {

Pattern Pattern::read(const JsonView& json) {
  const auto literal = json.find("String");
  if (!literal) return regex(json.at("Regex").string(), json.origin());
  // The empty string is found between any two characters.
  return literal->string().empty() ? regex("", json.origin()) : Pattern(literal->string());
}

Pattern Pattern::regex(std::string_view pattern, const std::string& origin) {
  return Pattern(Regex(oniguruma_to_pcre2(pattern, origin), origin));
}

void Pattern::for_each_match(std::string_view text, MatchVisitor visit) const {
  if (text.empty()) return;
  if (const auto* expression = std::get_if<Regex>(&needle_)) return expression->for_each_match(text, visit);
  const auto& literal = std::get<std::string>(needle_);
  for (size_t at = text.find(literal); at != text.npos; at = text.find(literal, at + literal.size())) {
    visit(at, at + literal.size());
  }
}

std::string Pattern::replace(std::string_view text, std::string_view replacement) const {
  std::string result;
  size_t copied = 0;
  for_each_match(text, [&](size_t start, size_t end) {
    result.append(text, copied, start - copied).append(replacement);
    copied = end;
  });
  result.append(text, copied);
  return result;
}

}  // namespace bitfold
