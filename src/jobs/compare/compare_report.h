#pragma once

#include "base/table.h"
#include "jobs/compare/compare.h"

namespace bitfold {

/// The result of `compare` in its three forms.
struct CompareReport {
  enum class Paths { AsTyped, Public };

  /// For `format_table`.
  static constexpr std::string_view kAlignment = "lrrrrrrrrl";

  /// As the user named it.
  const std::string& model;
  const CompareRequest& request;
  const CompareResult& result;
  /// That gives this report again. It names no local path.
  std::string command{};

  Json json() const;
  std::string text() const;
  /// One page that loads nothing, has no script, and names no local path.
  std::string html() const;
  /// Whether the file is such a page, as it was written.
  static bool is_page(const fs::path& file);

  bool has_logits() const { return !result.rows.front().measures->states; }
  /// Which row to take, and why. Empty if none was measured.
  std::string recommendation() const;
  /// The command that makes that row, if it is still to be made.
  std::string recommended_command(Paths paths) const;

  /// A heading, and then each row. One that failed has two cells.
  std::vector<TableRow> table() const;
  /// Sentences that say what the columns are.
  std::vector<std::string> captions() const;
};

}  // namespace bitfold
