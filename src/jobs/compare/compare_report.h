#pragma once

#include "base/table.h"
#include "jobs/compare/compare.h"

namespace bitfold {

/// The result of `compare` in its three forms.
struct CompareReport {
  /// For `format_table`.
  static constexpr std::string_view kAlignment = "lrrrrrrrrl";

  /// As the user named it.
  const std::string& model;
  const CompareRequest& request;
  const CompareResult& result;

  Json json() const;
  std::string text() const;
  /// One page that loads nothing, has no script, and names no local path.
  std::string html() const;
  /// Whether the file is such a page, as it was written.
  static bool is_page(const fs::path& file);

  /// A heading, and then each row. One that failed has two cells.
  std::vector<TableRow> table() const;
  /// Sentences that say what the columns are.
  std::vector<std::string> captions() const;
};

}  // namespace bitfold
