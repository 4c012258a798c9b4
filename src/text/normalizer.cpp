#include "text/normalizer.h"

#include "text/byte_level.h"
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

constexpr Named<Step (*)(const JsonView&)> kSteps[] = {
    {"ByteLevel", plain<to_byte_level>},
    {"Lowercase", plain<to_lower_case>},
    {"NFC", normal_form<NormalForm::Nfc>},
    {"NFD", normal_form<NormalForm::Nfd>},
    {"NFKC", normal_form<NormalForm::Nfkc>},
    {"NFKD", normal_form<NormalForm::Nfkd>},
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
