#include "text/detokenizer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <utility>

#include "text/byte_level.h"
#include "text/pattern.h"
#include "text/steps.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

using Step = Detokenizer::Step;

struct Context {
  bool continues_text;
  bool fused = false;  ///< an earlier step joined the tokens, so this one sees parts of a single text
};

/// The byte that a token such as "<0x0A>" stands for.
std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

Step byte_fallback(const JsonView& /*step*/, Context& /*context*/) {
  return [assembler = Utf8Assembler()](std::string_view piece, bool last) mutable {
    const auto byte = fallback_byte(piece);
    return assembler.push(byte ? std::string_view(&*byte, 1) : piece, last);
  };
}

Step byte_level(const JsonView& /*step*/, Context& context) {
  context.fused = true;
  return [assembler = Utf8Assembler()](std::string_view piece, bool last) mutable {
    return assembler.push(from_byte_level(piece), last);
  };
}

Step fuse(const JsonView& /*step*/, Context& context) {
  context.fused = true;
  return [](std::string_view piece, bool /*last*/) { return std::string(piece); };
}

Step metaspace(const JsonView& step, Context& context) {
  const Metaspace settings = Metaspace::read(step);
  return [marker = Pattern(settings.replacement),
          drops = settings.prepend != Metaspace::Prepend::Never && !context.continues_text](
             std::string_view piece, bool /*last*/) mutable {
    return marker.replace(piece, std::exchange(drops, false) ? "" : " ");
  };
}

Step replace(const JsonView& step, Context& /*context*/) {
  return [pattern = Pattern::read(step.at("pattern")), content = step.at("content").string()](
             std::string_view piece, bool /*last*/) { return pattern.replace(piece, content); };
}

/// Removes up to `leading` copies of a character from the start of a text, and `trailing` from its end.
struct Strip {
  std::string character;
  size_t leading;
  size_t trailing;
  std::string held{};  ///< what will go if the text ends here

  std::string operator()(std::string_view piece, bool /*last*/) {
    for (; leading > 0 && piece.starts_with(character); --leading) piece.remove_prefix(character.size());
    if (!piece.empty()) leading = 0;
    const std::string text = held.append(piece);
    std::string_view kept = text;
    for (size_t i = 0; i < trailing && kept.ends_with(character); ++i) kept.remove_suffix(character.size());
    held = text.substr(kept.size());
    return std::string(kept);
  }
};

Step strip(const JsonView& step, Context& context) {
  Strip fresh{read_character(step.at("content")), step.at("start").count(), step.at("stop").count()};
  if (!context.fused) return [fresh](std::string_view piece, bool last) { return Strip(fresh)(piece, last); };
  if (context.continues_text) fresh.leading = 0;
  return fresh;
}

/// Its cleanup takes the space away before punctuation and contractions.
Step word_piece(const JsonView& step, Context& context) {
  return [prefix = step.string_or("prefix", "##"), cleans = step.boolean_or("cleanup", true),
          separates = context.continues_text](std::string_view piece, bool last) mutable {
    if (last || !std::exchange(separates, true)) return std::string(piece);
    if (piece.starts_with(prefix)) return std::string(piece.substr(prefix.size()));
    const auto starts_it = [&](std::string_view start) { return piece.starts_with(start); };
    const bool clings =
        cleans &&
        std::ranges::any_of(std::array{".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"}, starts_it);
    return (clings ? "" : " ") + std::string(piece);
  };
}

/// What a file with no decoder asks for.
Step join_with_spaces(bool continues_text) {
  return [separates = continues_text](std::string_view piece, bool last) mutable {
    return (std::exchange(separates, true) && !last ? " " : "") + std::string(piece);
  };
}

constexpr Named<Step (*)(const JsonView&, Context&)> kSteps[] = {
    {"ByteFallback", byte_fallback}, {"ByteLevel", byte_level}, {"Fuse", fuse},
    {"Metaspace", metaspace},        {"Replace", replace},      {"Strip", strip},
    {"WordPiece", word_piece},
};

}  // namespace

Detokenizer::Detokenizer(const std::optional<JsonView>& stage, bool continues_text) {
  if (!stage) steps_.push_back(join_with_spaces(continues_text));
  Context context{continues_text};
  for (const JsonView& step : read_steps(stage, "decoders")) {
    steps_.push_back(look_up(step.at("type"), kSteps)(step, context));
  }
}

std::string Detokenizer::bytes_of(std::string_view spelling) const {
  Detokenizer alone = *this;
  std::string text = alone.push(spelling);
  text += alone.finish();
  if (text.find("\uFFFD") == text.npos) return text;
  // Only these two spellings can split a character.
  const std::optional<char> byte = fallback_byte(spelling);
  return byte ? std::string(1, *byte) : from_byte_level(spelling);
}

std::string Detokenizer::run(std::string_view spelling, bool last) {
  std::string piece(spelling);
  for (Step& step : steps_) piece = step(piece, last);
  return piece;
}

}  // namespace bitfold
