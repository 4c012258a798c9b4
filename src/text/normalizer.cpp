#include "text/normalizer.h"

#include "text/byte_level.h"
#include "text/character_map.h"
#include "text/pattern.h"
#include "text/steps.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

using Step = Normalizer::Step;

template <NormalForm Form>
Step normal_form(const JsonView& /*step*/) {
  return [](std::string_view text) { return to_normal_form(text, Form); };
}

template <std::string (*Function)(std::string_view)>
Step plain(const JsonView& /*step*/) {
  return Function;
}

Step prepend(const JsonView& step) {
  return [prefix = step.at("prepend").string()](std::string_view text) {
    return text.empty() ? std::string() : prefix + std::string(text);
  };
}

Step replace(const JsonView& step) {
  return [pattern = Pattern::read(step.at("pattern")), content = step.at("content").string()](
             std::string_view text) { return pattern.replace(text, content); };
}

Step strip(const JsonView& step) {
  return [left = step.at("strip_left").boolean(),
          right = step.at("strip_right").boolean()](std::string_view text) {
    if (left) text = strip_leading_space(text);
    if (right) text = strip_trailing_space(text);
    return std::string(text);
  };
}

Step precompiled(const JsonView& step) { return CharacterMap(step.at("precompiled_charsmap")); }

std::string with_spaces_around(const Pattern& pattern, std::string_view text) {
  std::string spaced;
  size_t done = 0;
  pattern.for_each_match(text, [&](size_t start, size_t end) {
    spaced.append(text.substr(done, start - done))
        .append(" ")
        .append(text.substr(start, end - start))
        .append(" ");
    done = end;
  });
  return spaced.append(text.substr(done));
}

Step bert(const JsonView& step) {
  constexpr std::string_view kIdeographs =
      "[\u3400-\u4DBF\u4E00-\u9FFF\uF900-\uFAFF\U00020000-\U0002A6DF\U0002A700-\U0002B81F\U0002B920-"
      "\U0002CEAF"
      "\U0002F800-\U0002FA1F]";
  const auto regex = [&](std::string_view pattern) { return Pattern::regex(pattern, step.origin()); };
  const bool lowers = step.boolean_or("lowercase", true);
  return [lowers, cleans = step.boolean_or("clean_text", true),
          spaces_ideographs = step.boolean_or("handle_chinese_chars", true),
          strips = step.boolean_or("strip_accents", lowers),
          unprintable = regex(R"((?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\uFFFD])"), space = regex(R"((?! )\s)"),
          ideograph = regex(kIdeographs), accent = regex(R"(\p{Mn})")](std::string_view given) {
    std::string text = cleans ? space.replace(unprintable.replace(given, ""), " ") : std::string(given);
    if (spaces_ideographs) text = with_spaces_around(ideograph, text);
    if (strips) text = accent.replace(to_normal_form(text, NormalForm::Nfd), "");
    return lowers ? to_lower_case(text) : text;
  };
}

constexpr Named<Step (*)(const JsonView&)> kSteps[] = {
    {"BertNormalizer", bert},
    {"ByteLevel", plain<to_byte_level>},
    {"Lowercase", plain<to_lower_case>},
    {"NFC", normal_form<NormalForm::Nfc>},
    {"NFD", normal_form<NormalForm::Nfd>},
    {"NFKC", normal_form<NormalForm::Nfkc>},
    {"NFKD", normal_form<NormalForm::Nfkd>},
    {"Precompiled", precompiled},
    {"Prepend", prepend},
    {"Replace", replace},
    {"Strip", strip},
    {"StripAccents", plain<remove_marks>},
};

}  // namespace

Normalizer::Normalizer(const std::optional<JsonView>& stage) {
  for (const JsonView& step : read_steps(stage, "normalizers")) {
    steps_.push_back(look_up(step.at("type"), kSteps)(step));
  }
}

std::string Normalizer::apply(std::string_view text) const {
  std::string normal(text);
  for (const Step& step : steps_) normal = step(normal);
  return normal;
}

}  // namespace bitfold
