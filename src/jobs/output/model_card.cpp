#include "jobs/output/model_card.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "base/files/text_file.h"
#include "base/json/json.h"
#include "base/median.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "bitfold/version.h"
#include "containers/problems.h"
#include "formats/gguf/reader.h"

namespace bitfold {
namespace {

constexpr const char* kCard = "README.md";
constexpr std::array kInheritedKeys = {"license", "license_name", "license_link", "language", "pipeline_tag"};

using Entries = std::vector<std::pair<std::string, std::string>>;

/// Whole entries of the front matter, as they are written.
Entries inherited_from(const fs::path& card) {
  constexpr size_t kLargestCard = 10'000'000;
  if (fs::file_size(card) > kLargestCard) return {};
  // A body that is no valid text should not cost the model its licence.
  std::string text = File(card, File::Mode::Read).read_all();
  Problems().check([&] { text = read_text(card); });
  std::erase(text, '\r');
  const std::string_view body = trim(text);
  const size_t end = body.find("\n---");
  if (!body.starts_with("---") || end == body.npos) return {};
  Entries entries;
  for (const std::string_view line : split(body.substr(0, end), '\n')) {
    if (glob_match("[A-Za-z_\"']*:*", std::string(line)) || entries.empty()) {
      entries.emplace_back(line.substr(0, line.find(':')), line);
    } else if (!trim(line).empty() && !line.starts_with('#')) {
      entries.back().second.append("\n").append(line);
    }
  }
  std::erase_if(entries, [](const auto& entry) {
    return std::ranges::count(kInheritedKeys, entry.first) == 0 || find_invalid_utf8(entry.second);
  });
  return entries;
}

std::string quoted(const std::string& text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

Entries inherited_from(const gguf::Metadata& metadata) {
  Entries entries;
  for (const std::string key : kInheritedKeys) {
    std::string stored = "general." + key;
    if (key.starts_with("license_")) stored[stored.find('_')] = '.';
    if (key.starts_with("license") && metadata.has(stored))
      entries.emplace_back(key, key + ": " + quoted(metadata.string_or(stored, "")));
  }
  return entries;
}

/// Returns its new name, which is still a document's.
std::optional<std::string> set_aside_card(const fs::path& folder) {
  if (!fs::exists(folder / kCard)) return std::nullopt;
  std::string name = "MODEL_CARD_OF_SOURCE.md";
  for (int number = 2; fs::exists(folder / name); ++number)
    name = fmt::format("MODEL_CARD_OF_SOURCE_{}.md", number);
  fs::rename(folder / kCard, folder / name);
  return name;
}

std::string front_matter(const Credits& credits, const Description& description) {
  std::string text = "---\n";
  if (credits.source.is_on_hub())
    text += fmt::format("base_model: {}\nbase_model_relation: quantized\n", credits.source.model_id);
  for (const auto& [key, entry] : credits.inherited) text += entry + '\n';
  return text + fmt::format("tags:\n- bitfold\n- {}\n---\n", description.method);
}

std::string facts(const Credits& credits, const Description& description) {
  const Provenance& source = credits.source;
  std::string text = source.is_on_hub()
                         ? fmt::format("- Source: [{0}](https://huggingface.co/{0}), at revision `{1}`\n",
                                       source.model_id, source.revision)
                         : fmt::format("- Source: {}\n", source.model_id);
  text += fmt::format("- Made by bitfold {}: `{}`\n", version(), credits.recipe);
  if (const std::optional<double> bits = description.bits_per_weight()) {
    text += fmt::format("- {} modules, at {:.2f} bits a weight\n", description.modules.size(), *bits);
  }
  if (credits.quality) text += "- " + credits.quality->sentence() + '\n';
  std::vector<double> losses;
  for (const CompressedModule& module : description.modules) {
    if (module.relative_loss) losses.push_back(*module.relative_loss);
  }
  if (!losses.empty())
    text += fmt::format(
        "- On the calibration text, the median module's outputs have a relative squared error of {:.4f}\n",
        median(losses));
  return text;
}

}  // namespace

Credits credits_for(const Checkpoint& source, const SideFiles& side_files, std::string recipe) {
  Credits credits{Provenance(source), {}, std::move(recipe)};
  if (const gguf::GgufContainer* container = gguf::container_of(source))
    credits.inherited = inherited_from(container->metadata());
  if (std::ranges::count(side_files.copied(), kCard) > 0)
    credits.inherited = inherited_from(source.folder() / kCard);
  return credits;
}

Loading loading_for(const std::optional<Loading>& loading, const Checkpoint& source,
                    const std::string& path) {
  const std::string model = model_class(source);
  Loading chosen = loading.value_or(
      Loading{"bitfold's Python package", "python",
              model.empty() ? "from bitfold.torch import load_into\n"
                              "load_into(model, {path})  # a model that its own code has built"
                            : "from bitfold.torch import empty_weights, load_into\n"
                              "from transformers import AutoConfig, {model}\n"
                              "with empty_weights():\n"
                              "    model = {model}(AutoConfig.from_pretrained({path})).float()\n"
                              "load_into(model, {path})"});
  chosen.example = fmt::format(fmt::runtime(chosen.example),
                               fmt::arg("path", chosen.language == "sh" ? shell_word(path) : quoted(path)),
                               fmt::arg("model", model));
  return chosen;
}

void write_model_card(const fs::path& folder, const Credits& credits, const Description& description,
                      const Loading& loading) {
  const std::optional<std::string> original = set_aside_card(folder);
  std::string text =
      fmt::format("{}\n# {} ({})\n\n{}\nThe source's licence applies.", front_matter(credits, description),
                  credits.source.model_id, description.method, facts(credits, description));
  if (original) text += fmt::format(" [Its own card]({}) says what the model is for.", *original);
  text += fmt::format("\n\n## Load it with {}\n\n```{}\n{}\n```\n", loading.tool, loading.language,
                      loading.example);
  write_text(folder / kCard, text);
}

}  // namespace bitfold
