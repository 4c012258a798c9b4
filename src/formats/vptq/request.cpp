#include "formats/vptq/request.h"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"
#include "formats/module_names.h"
#include "formats/vptq/codebooks.h"
#include "formats/vptq/config.h"

namespace bitfold::vptq {
namespace {

constexpr size_t kDefaultVectorLen = 8;
constexpr double kFewestBits = 1;
constexpr double kMostBits = 8;
constexpr double kMostOutlierPercent = 50;

/// The options that a preset stands for: "3bit", "v4-k256" or "v8-k65536-4096".
Options preset_options(const std::string& preset) {
  if (preset.empty()) return {};
  if (preset.ends_with("bit")) return {{"--bits", preset.substr(0, preset.size() - 3)}};
  const std::vector<std::string_view> parts = split(preset, '-');
  if (parts.size() < 2 || parts.size() > 3 || !parts[0].starts_with('v') || !parts[1].starts_with('k')) {
    throw UsageError("--method vptq:" + preset, "that preset is not supported",
                     "give bits, as in vptq:3bit, or sizes, as in vptq:v8-k65536-4096");
  }
  const std::string_view residuals = parts.size() == 3 ? parts[2] : "0";
  return {{"--vector-len", std::string(parts[0].substr(1))},
          {"--num-centroids", std::string(parts[1].substr(1))},
          {"--num-res-centroids", std::string(residuals.substr(residuals.starts_with('r') ? 1 : 0))}};
}

/// Upstream spells "none" as -1.
std::optional<size_t> codebook_size(const Options& options, std::string_view name, int64_t lowest) {
  const std::optional<int64_t> given = options.integer(name, lowest, kMaxCentroids);
  if (!given) return std::nullopt;
  const auto size = static_cast<size_t>(std::max<int64_t>(*given, 0));
  if (size == 1 || std::popcount(size) > 1)
    options.fail(name, "that is not 2, 4, 8 or a higher power of two", "use one, such as 256");
  return size;
}

std::optional<double> bits_option(const Options& options) {
  return options.number("--bits", kFewestBits, kMostBits);
}

void overrule(Setting& setting, const Options& options) {
  Codec& codec = setting.codec;
  if (bits_option(options)) {
    if (options.has("--num-centroids")) {
      options.fail("--bits", "it chooses the codebooks' sizes, but so does --num-centroids",
                   "leave one of them out");
    }
    codec = {};
  }
  codec.vector_len = options.integer("--vector-len", 2, kLongestVector).value_or(codec.vector_len);
  codec.centroids = codebook_size(options, "--num-centroids", 2).value_or(codec.centroids);
  if (const std::optional<size_t> residuals = codebook_size(options, "--num-res-centroids", -1)) {
    if (codec.centroids == 0 || *residuals > codec.centroids) {
      options.fail("--num-res-centroids", "it needs a main codebook at least as large",
                   "set --num-centroids to that or more");
    }
    codec.residuals = *residuals;
  }
  if (codec.centroids > 0 && codec.vector_len == 0) codec.vector_len = kDefaultVectorLen;
  setting.groups = options.integer("--group-num", 1, kMaxPermutedColumns).value_or(setting.groups);
  setting.outlier_percent =
      options.number("--npercent", 0, kMostOutlierPercent).value_or(setting.outlier_percent);
}

/// A manifest's settings, for the modules of another checkpoint.
class Template {
 public:
  Template(const JsonView& manifest, const Checkpoint& source)
      : origin_(manifest.origin()), config_(*parse_config(manifest)) {
    std::vector<Layout> layouts;
    for (const auto* entries : {&config_.by_name, &config_.shared}) {
      for (const auto& [name, layout] : *entries) {
        if (std::max(layout.codec.vector_len, layout.outlier_codec.vector_len) > kLongestVector) {
          throw Error(origin_, fmt::format("the vectors of {} are longer than {}", name, kLongestVector),
                      "use --method vptq");
        }
        layouts.push_back(layout);
        has_head_ |= names_head(name);
      }
    }
    common_ = common_setting(layouts);
    is_same_model_ = config_.shared.empty() && SourceNames(source).is_described_by(listed_modules(manifest));
  }

  bool takes(const Module& module) const {
    if (module.kind == ModuleKind::Head) return has_head_;
    return module.kind == ModuleKind::Linear &&
           ((common_ && !is_same_model_) || find(module.name) != nullptr);
  }

  Setting setting_for(const Module& module) const {
    if (common_) return *common_;
    if (const Layout* layout = find(module.name)) return setting_of(*layout);
    throw Error(origin_, fmt::format("its settings differ by module, and it has none for {}", module.name),
                "leave that out of --include");
  }

  void require_all_matched(const Checkpoint& source) const {
    if (common_) return;
    std::set<const Layout*> matched;
    for (const Module& module : classify_modules(source)) {
      matched.insert(find(module.name));
      const auto shared = config_.shared.find(last_name_part(module.name));
      if (shared != config_.shared.end()) matched.insert(&shared->second);
    }
    std::vector<std::string> unmatched;
    for (const auto* entries : {&config_.by_name, &config_.shared}) {
      for (const auto& [name, layout] : *entries) {
        if (!matched.contains(&layout)) unmatched.push_back(name);
      }
    }
    require_matched(unmatched, origin_, source);
  }

 private:
  /// Outliers are counted in columns, so the least share is the only one that may explain every width.
  static std::optional<Setting> common_setting(const std::vector<Layout>& layouts) {
    const auto share = [](const Layout& layout) { return setting_of(layout).outlier_percent; };
    const Setting setting = setting_of(std::ranges::min(layouts, {}, share));
    const bool explains_all = std::ranges::all_of(layouts, [&](const Layout& layout) {
      return layout.codec == setting.codec && layout.groups == setting.groups &&
             layout.outlier_codec == setting.outlier_codec && layout.permuted == setting.keeps_permutation &&
             layout.outlier_columns == outlier_columns(setting, layout.columns);
    });
    return explains_all ? std::optional(setting) : std::nullopt;
  }

  /// Compressed or not.
  std::vector<std::string> listed_modules(const JsonView& manifest) const {
    const std::optional<JsonView> block = manifest.find("quantization_config");
    const std::optional<JsonView> dense = block ? block->find("modules_to_not_convert") : block;
    std::vector<std::string> names = dense ? dense->strings() : std::vector<std::string>{};
    for (const auto& entry : config_.by_name) names.push_back(entry.first);
    return names;
  }

  const Layout* find(const std::string& module) const {
    const auto is_listed = [&](const std::string& name) { return config_.by_name.contains(name); };
    return config_.find(known_spelling(module, is_listed).value_or(module));
  }

  std::string origin_;
  Config config_;
  bool has_head_ = false;
  bool is_same_model_ = false;
  /// Nothing if the modules differ.
  std::optional<Setting> common_;
};

void require_quantizable(const Module& module, const Setting& setting) {
  const Tensor& weight = module.weight->expect_dense_float();
  if (module.kind != ModuleKind::Linear && module.kind != ModuleKind::Head) {
    weight.fail(fmt::format("is of kind {}, and VPTQ stores only linear modules", kind_name(module.kind)),
                "leave it out of --include");
  }
  const size_t columns = module.in_features();
  const size_t outliers = outlier_columns(setting, columns);
  if (outliers == columns || module.out_features() == 0) {
    weight.fail(fmt::format("is too small for {} groups of columns", setting.groups),
                "lower --group-num, or leave it dense with --exclude");
  }
  if (columns > kMaxPermutedColumns && (setting.keeps_permutation || setting.groups > 1 || outliers > 0)) {
    weight.fail("is too wide for a 16-bit permutation", "use no groups and no outliers, or --exclude it");
  }
}

}  // namespace

Request read_request(const Checkpoint& source, const Recipe& recipe) {
  const Options preset = preset_options(recipe.preset);
  std::optional<Template> like;
  if (recipe.like) like.emplace(*recipe.like, source).require_all_matched(source);

  Request request{.modules = select_modules(source, recipe, [&](const Module& module) {
                    return like ? like->takes(module) : module.kind == ModuleKind::Linear;
                  })};
  for (const Module& module : request.modules) {
    Setting& setting = request.settings.emplace_back(like ? like->setting_for(module) : Setting{});
    overrule(setting, preset);
    overrule(setting, recipe.options);
    require_quantizable(module, setting);
  }
  if (request.settings.front().codec.centroids == 0) {
    request.bits = bits_option(recipe.options).value_or(bits_option(preset).value_or(kDefaultBits));
  }
  return request;
}

}  // namespace bitfold::vptq
