#include "cli/summary_report.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/json.h"
#include "base/strings.h"

namespace bitfold::cli {
namespace {

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

/// "layers.3.mlp" and "layers.4.mlp" both give "layers.*.mlp".
std::string without_numbers(std::string_view name) {
  std::vector<std::string> parts;
  for (const std::string_view part : split(name, '.')) parts.emplace_back(parse_integer(part) ? "*" : part);
  return join(parts, ".");
}

/// Merges rows that differ only in the numbers of their first cell, a name, and puts a count after that cell.
std::vector<TableRow> fold(const std::vector<TableRow>& rows) {
  struct Fold {
    TableRow pattern;
    std::string first_name;
    size_t count;
  };
  std::vector<Fold> folds;
  for (const TableRow& row : rows) {
    TableRow pattern = row;
    pattern[0] = without_numbers(row[0]);
    const auto found = std::ranges::find(folds, pattern, &Fold::pattern);
    if (found == folds.end()) {
      folds.push_back({pattern, row[0], 1});
    } else {
      ++found->count;
    }
  }
  std::vector<TableRow> folded;
  for (auto& [row, first_name, count] : folds) {
    if (count == 1) row[0] = first_name;
    row.insert(row.begin() + 1, std::to_string(count));
    folded.push_back(row);
  }
  return folded;
}

std::string bits_text(const std::optional<double>& bits) {
  return bits ? fmt::format("{:.2f}", *bits) : "unknown";
}

std::string module_table(const Summary& summary) {
  std::vector<TableRow> rows;
  for (const CompressedModule& module : summary.compressed.modules) {
    const std::string shape = module.dense_shape.empty() ? "unknown" : format_shape(module.dense_shape);
    rows.push_back({module.name, shape, module.scheme, bits_text(module.bits_per_weight())});
  }
  for (const DenseModule& module : summary.dense) {
    const std::string storage = module.tied ? "tied to the embedding" : ascii_lower(dtype_name(module.dtype));
    rows.push_back({module.name, format_shape(module.shape),
                    fmt::format("dense {}, {}", kind_name(module.kind), storage),
                    module.tied ? "" : std::to_string(8 * dtype_size(module.dtype))});
  }
  rows = fold(rows);
  rows.insert(rows.begin(), {"module", "count", "shape", "stored as", "bits"});
  return format_table(rows);
}

}  // namespace

Json summary_json(const Summary& summary) {
  const Description& compressed = summary.compressed;
  Json modules = Json::array();
  for (const CompressedModule& module : compressed.modules) {
    modules.push_back({{"name", module.name},
                       {"scheme", module.scheme},
                       {"shape", module.dense_shape.empty() ? Json() : Json(module.dense_shape)},
                       {"bits_per_weight", or_null(module.bits_per_weight())}});
    if (module.relative_loss) modules.back()["relative_loss"] = *module.relative_loss;
  }
  Json dense = Json::array();
  for (const DenseModule& module : summary.dense) {
    dense.push_back({{"name", module.name},
                     {"kind", kind_name(module.kind)},
                     {"shape", module.shape},
                     {"dtype", dtype_name(module.dtype)},
                     {"tied", module.tied}});
  }
  return {{"method", compressed.method},
          {"module_count", compressed.modules.size()},
          {"weight_count", or_null(compressed.weight_count())},
          {"bits_per_weight", or_null(compressed.bits_per_weight())},
          {"size_bytes", or_null(summary.size_bytes)},
          {"notes", compressed.notes},
          {"modules", modules},
          {"dense_modules", dense}};
}

std::string summary_text(const Summary& summary, const std::vector<TableRow>& more_totals) {
  const Description& compressed = summary.compressed;
  std::vector<TableRow> totals = {{"method", compressed.method}};
  if (!compressed.modules.empty()) {
    const std::optional<uint64_t> weights = compressed.weight_count();
    totals.push_back({"compressed", fmt::format("{} modules{}", compressed.modules.size(),
                                                weights ? ", " + format_count(*weights) + " weights" : "")});
    totals.push_back({"bits per weight", bits_text(compressed.bits_per_weight())});
  }
  if (summary.size_bytes) totals.push_back({"size", format_bytes(*summary.size_bytes)});
  std::ranges::copy(more_totals, std::back_inserter(totals));

  std::string text = module_table(summary) + '\n' + format_table(totals);
  if (!compressed.notes.empty()) text += '\n';
  for (const std::string& note : compressed.notes) text += printable(note) + '\n';
  return text;
}

}  // namespace bitfold::cli
