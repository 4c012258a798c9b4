#include "text/post_processor.h"

#include "text/steps.h"
#include "text/vocabulary.h"

namespace bitfold {
namespace {

/// It only trims offsets, which we do not report.
PostProcessor byte_level(const JsonView& /*step*/) { return {}; }

PostProcessor cls_and_sep(const JsonView& step) {
  const auto id_of = [&](std::string_view key) {
    const auto pair = step.at(key).items();
    if (pair.size() != 2) step.at(key).fail("should be a token and its id", kRepairFix);
    return read_token(pair[1]);
  };
  return {{id_of("cls")}, {id_of("sep")}};
}

PostProcessor template_processing(const JsonView& step) {
  constexpr size_t kMaxTokens = 1024;
  const JsonView single = step.at("single");
  PostProcessor result;
  size_t texts = 0;
  for (const JsonView& item : single.items()) {
    if (item.has("Sequence")) {
      ++texts;
      continue;
    }
    std::vector<Token>& side = texts == 0 ? result.prefix : result.suffix;
    const JsonView special = step.at("special_tokens").at(item.at("SpecialToken").at("id").string());
    for (const JsonView& id : special.at("ids").items()) side.push_back(read_token(id));
    if (side.size() > kMaxTokens) single.fail("adds too many tokens", kRepairFix);
  }
  if (texts != 1) single.fail("should hold the text exactly once", kRepairFix);
  return result;
}

constexpr Named<PostProcessor (*)(const JsonView&)> kSteps[] = {
    {"BertProcessing", cls_and_sep},
    {"ByteLevel", byte_level},
    {"RobertaProcessing", cls_and_sep},
    {"TemplateProcessing", template_processing},
};

}  // namespace

PostProcessor PostProcessor::read(const std::optional<JsonView>& stage) {
  PostProcessor all;
  for (const JsonView& step : read_steps(stage, "processors")) {
    const PostProcessor outer = look_up(step.at("type"), kSteps)(step);
    all.prefix.insert(all.prefix.begin(), outer.prefix.begin(), outer.prefix.end());
    all.suffix.insert(all.suffix.end(), outer.suffix.begin(), outer.suffix.end());
  }
  return all;
}

}  // namespace bitfold
