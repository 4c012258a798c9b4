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

void overrule(Setting& setting, const Sizes& sizes) {
  Codec& codec = setting.codec;
  if (sizes.budget) codec = {};
  codec.vector_len = sizes.vector_len.value_or(codec.vector_len);
  codec.centroids = sizes.centroids.value_or(codec.centroids);
  if (sizes.residuals && (codec.centroids == 0 || *sizes.residuals > codec.centroids)) {
    throw UsageError(fmt::format("--num-res-centroids {}", *sizes.residuals),
                     "it needs a main codebook at least as large", "set --num-centroids to that or more");
  }
  codec.residuals = sizes.residuals.value_or(codec.residuals);
  if (codec.centroids > 0 && codec.vector_len == 0) codec.vector_len = kDefaultVectorLen;
  setting.groups = sizes.groups.value_or(setting.groups);
  setting.outlier_percent = sizes.outlier_percent.value_or(setting.outlier_percent);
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

Request read_request(const Checkpoint& source, const Recipe& recipe, const Choices& choices) {
  std::optional<Template> like;
  if (recipe.like) like.emplace(*recipe.like, source).require_all_matched(source);

  Request request{.modules = select_modules(source, recipe, [&](const Module& module) {
                    return like ? like->takes(module) : module.kind == ModuleKind::Linear;
                  })};
  for (const Module& module : request.modules) {
    Setting& setting = request.settings.emplace_back(like ? like->setting_for(module) : Setting{});
    overrule(setting, choices.preset);
    overrule(setting, choices.options);
    if (setting.codec.centroids == 0)
      request.budget =
          choices.options.budget.value_or(choices.preset.budget.value_or(Budget{.bits = kDefaultBits}));
    if (const auto type = choices.widths.fixed_type(module.name)) overrule(setting, parse_preset(*type));
    require_quantizable(module, setting);
  }
  choices.widths.require_matches(source, request.modules);
  return request;
}

}  // namespace bitfold::vptq
