#include "cli/summary_report.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include <fmt/core.h>

#include "base/strings.h"
#include "formats/module_names.h"

namespace bitfold::cli {
namespace {

/// "{0-3,7}".
std::string layer_ranges(const std::set<int64_t>& layers) {
  std::vector<std::string> ranges;
  for (const int64_t layer : layers) {
    if (!layers.contains(layer - 1)) {
      ranges.push_back(std::to_string(layer));
    } else if (!layers.contains(layer + 1)) {
      ranges.back() += fmt::format("-{}", layer);
    }
  }
  return "{" + join(ranges, ",") + "}";
}

/// Rows that differ only in the numbers of their first cell, a name.
struct Fold {
  TableRow pattern;
  std::vector<std::string> names;

  /// Where other layers of the same name differ, it says which these are, if that is brief.
  std::string name(bool stands_for_all) const {
    constexpr size_t kLongestRanges = 24;
    if (names.size() == 1) return names.front();
    std::string folded = pattern.front();
    const size_t star = folded.find('*');
    if (stands_for_all || std::ranges::count(folded, '*') != 1) return folded;
    std::set<int64_t> layers;
    for (const std::string& full : names) {
      layers.insert(parse_integer(split(std::string_view(full).substr(star), '.').front()).value_or(0));
    }
    const std::string ranges = layer_ranges(layers);
    return ranges.size() > kLongestRanges ? folded : folded.replace(star, 1, ranges);
  }
};

/// Merges the rows of repeated layers, and puts a count after each name.
std::vector<TableRow> fold(const std::vector<TableRow>& rows) {
  std::vector<std::vector<Fold>> namesakes;
  std::map<std::string, size_t> name_places;
  std::map<TableRow, size_t> pattern_places;
  for (const TableRow& row : rows) {
    TableRow pattern = row;
    pattern[0] = without_layer_numbers(row[0]);
    const auto [name_place, is_new_name] = name_places.emplace(pattern[0], namesakes.size());
    std::vector<Fold>& folds = is_new_name ? namesakes.emplace_back() : namesakes[name_place->second];
    const auto [place, is_new] = pattern_places.emplace(pattern, folds.size());
    if (is_new) folds.push_back({pattern});
    folds[place->second].names.push_back(row[0]);
  }
  std::vector<TableRow> folded;
  for (const std::vector<Fold>& folds : namesakes) {
    for (const Fold& each : folds) {
      TableRow& row = folded.emplace_back(each.pattern);
      row[0] = each.name(folds.size() == 1);
      row.insert(row.begin() + 1, std::to_string(each.names.size()));
    }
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
                    fmt::format("{}{}, {}", module.tied && module.dtype == DType::U8 ? "" : "dense ",
                                kind_name(module.kind), storage),
                    module.tied ? "" : std::to_string(dtype_bits(module.dtype))});
  }
  rows = fold(rows);
  rows.insert(rows.begin(), {"module", "count", "shape", "stored as", "bits"});
  return format_table(rows, "lrllr");
}

/// Nothing where a bare manifest does not say.
std::optional<uint64_t> compressed_bytes(const Description& compressed) {
  const std::optional<double> bits = compressed.bits_per_weight();
  if (!bits) return std::nullopt;
  return std::llround(*bits * static_cast<double>(*compressed.weight_count()) / 8);
}

/// A bare manifest gives at best an estimate, from the matrices that it tells of.
std::optional<uint64_t> dense_bytes(const Summary& summary, uint64_t compressed) {
  if (summary.size_bytes) return *summary.size_bytes - std::min(compressed, *summary.size_bytes);
  if (summary.dense.empty()) return std::nullopt;
  uint64_t bytes = 0;
  for (const DenseModule& module : summary.dense) {
    if (!module.tied) bytes += TensorSpec{.dtype = module.dtype, .shape = module.shape}.byte_size();
  }
  return bytes;
}

std::vector<TableRow> total_rows(const Summary& summary) {
  const Description& compressed = summary.compressed;
  const std::optional<uint64_t> weights = compressed.weight_count();
  const std::optional<uint64_t> bytes = compressed_bytes(compressed);
  std::vector<TableRow> totals = {{"method", compressed.method}};
  if (!compressed.modules.empty()) {
    totals.push_back({"compressed", fmt::format("{} modules{}{}", compressed.modules.size(),
                                                weights ? ", " + format_count(*weights) + " weights" : "",
                                                bytes ? ", in " + format_bytes(*bytes) : "")});
    totals.push_back({"bits per weight", bits_text(compressed.bits_per_weight()) +
                                             (bytes ? ", with every scale, codebook and pad counted" : "")});
  }
  const std::optional<uint64_t> rest = bytes ? dense_bytes(summary, *bytes) : std::nullopt;
  if (rest) {
    const double share = 100 * static_cast<double>(*rest) / static_cast<double>(*rest + *bytes);
    totals.push_back(
        {"stays dense", fmt::format("{}, {:.0f}% of the size: {}{}norms and any biases", format_bytes(*rest),
                                    share, compressed.method == "gguf" ? "the tokenizer, " : "",
                                    summary.dense.empty() ? "" : "the dense modules above, ")});
  }
  if (summary.size_bytes) {
    totals.push_back({"size on disk", format_bytes(*summary.size_bytes)});
  } else if (bytes) {
    totals.push_back({"size on disk", rest ? "about " + format_bytes(*bytes + *rest)
                                           : format_bytes(*bytes) + ", and what stays dense"});
  }
  return totals;
}

}  // namespace

std::string summary_text(const Summary& summary, const std::vector<TableRow>& more_totals) {
  const Description& compressed = summary.compressed;
  std::vector<TableRow> totals = total_rows(summary);
  std::ranges::copy(more_totals, std::back_inserter(totals));

  std::string text = module_table(summary) + '\n' + format_table(totals);
  if (!compressed.notes.empty()) text += '\n';
  for (const std::string& note : compressed.notes) text += printable(note) + '\n';
  return text;
}

}  // namespace bitfold::cli
