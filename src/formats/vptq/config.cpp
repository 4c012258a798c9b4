#include "formats/vptq/config.h"

#include <array>

#include <fmt/core.h>

namespace bitfold::vptq {
namespace {

constexpr std::string_view kFix = "restore the config that was saved with the weights";
// Far beyond any model, and small enough that no size computed from them overflows.
constexpr size_t kMaxFeatures = size_t{1} << 24;
constexpr size_t kMaxVectorLen = 1024;

size_t size_of(const JsonView& value, size_t largest) {
  if (value.integer() < 1 || value.count() > largest) {
    value.fail(fmt::format("should be from 1 to {}", largest), kFix);
  }
  return value.count();
}

size_t codebook_size(const JsonView& value, size_t smallest) {
  const size_t size = size_of(value, kMaxCentroids);
  if (size < smallest || !std::has_single_bit(size)) {
    value.fail(fmt::format("should be a power of two from {} to {}", smallest, kMaxCentroids), kFix);
  }
  return size;
}

/// The outliers' value, and then that of the other columns.
std::array<JsonView, 2> pair_of(const JsonView& value) {
  const std::vector<JsonView> items = value.items();
  if (items.size() != 2) value.fail("should hold two numbers", kFix);
  return {items[0], items[1]};
}

void parse_codecs(const JsonView& entry, Layout& layout) {
  const auto [outlier_len, vector_len] = pair_of(entry.at("vector_lens"));
  const auto [outlier_centroids, centroids] = pair_of(entry.at("num_centroids"));
  const auto [outlier_residuals, residuals] = pair_of(entry.at("num_res_centroids"));
  layout.codec = {size_of(vector_len, kMaxVectorLen), codebook_size(centroids, 2),
                  residuals.integer() > 0 ? codebook_size(residuals, 1) : 0};

  layout.outlier_columns = entry.count_or("outlier_size", 0);
  if (layout.outlier_columns == 0) return;
  if (outlier_len.integer() < 2 || outlier_centroids.integer() < 1) {
    entry.at("outlier_size").fail("is not 0, but the outliers have no codebook", kFix);
  }
  if (outlier_residuals.integer() > 0) outlier_residuals.fail("gives the outliers a residual", kFix);
  layout.outlier_codec = {size_of(outlier_len, kMaxVectorLen), codebook_size(outlier_centroids, 1)};
}

Norm parse_norm(const JsonView& entry) {
  const size_t axis = entry.count_or("norm_dim", 0);
  if (axis > 1) entry.at("norm_dim").fail("should be 0 or 1", kFix);
  if (!entry.boolean_or("enable_norm", false)) return Norm::None;
  return axis == 0 ? Norm::Columns : Norm::Rows;
}

Layout parse_entry(const JsonView& entry) {
  if (entry.string_or("vector_quant_dim", "out") != "out") {
    entry.at("vector_quant_dim").fail("is not \"out\", the only axis that VPTQ defines", kFix);
  }
  Layout layout{.rows = size_of(entry.at("out_features"), kMaxFeatures),
                .columns = size_of(entry.at("in_features"), kMaxFeatures),
                .groups = size_of(entry.at("group_num"), kMaxFeatures),
                .norm = parse_norm(entry),
                .permuted = entry.boolean_or("enable_perm", false),
                .packed = entry.boolean_or("is_indice_packed", false),
                .has_bias = entry.boolean_or("bias", false)};
  parse_codecs(entry, layout);
  const size_t grouped = layout.groups * size_of(entry.at("group_size"), kMaxFeatures);
  if (grouped > layout.columns || layout.columns - grouped != layout.outlier_columns) {
    entry.at("in_features").fail("is not outlier_size + group_num * group_size", kFix);
  }
  if (layout.permuted && layout.columns > kMaxPermutedColumns) {
    entry.at("in_features").fail("is too large for a 16-bit permutation", kFix);
  }
  return layout;
}

std::map<std::string, Layout> parse_entries(const std::optional<JsonView>& entries) {
  std::map<std::string, Layout> layouts;
  if (!entries) return layouts;
  for (const auto& [name, entry] : entries->members()) layouts[name] = parse_entry(entry);
  return layouts;
}

std::optional<JsonView> find_object(const JsonView& parent, std::string_view key) {
  std::optional<JsonView> member = parent.find(key);
  return member && member->is_object() ? member : std::nullopt;
}

/// The legacy form does not name its method.
bool is_legacy_map(const JsonView& map) {
  const auto members = map.members();
  return !members.empty() && members.front().second.is_object() && members.front().second.has("vector_lens");
}

std::optional<Config> parse_scope(const JsonView& scope) {
  const std::optional<JsonView> block = find_object(scope, "quantization_config");
  if (block && block->string_or("quant_method", "") == "vptq") {
    Config config{parse_entries(block->find("config_for_layers")),
                  parse_entries(block->find("shared_layer_config"))};
    if (config.by_name.empty() && config.shared.empty()) block->fail("lists no modules", kFix);
    return config;
  }
  const std::optional<JsonView> legacy = find_object(scope, "quant_config");
  if (legacy && is_legacy_map(*legacy)) return Config{.by_name = parse_entries(legacy)};
  return std::nullopt;
}

}  // namespace

const Layout* Config::find(const std::string& module) const {
  if (const auto entry = by_name.find(module); entry != by_name.end()) return &entry->second;
  const auto entry = shared.find(last_name_part(module));
  return entry == shared.end() ? nullptr : &entry->second;
}

std::string last_name_part(const std::string& module) { return module.substr(module.rfind('.') + 1); }

std::optional<Config> parse_config(const JsonView& model_config) {
  if (!model_config.is_object()) return std::nullopt;
  if (std::optional<Config> config = parse_scope(model_config)) return config;
  const std::optional<JsonView> text_model = find_object(model_config, "text_config");
  return text_model ? parse_scope(*text_model) : std::nullopt;
}

}  // namespace bitfold::vptq
