#pragma once

#include "cli/table.h"
#include "jobs/compare.h"

namespace bitfold::cli {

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
  /// One page that loads nothing, and has no script.
  std::string html() const;

  /// A heading, and then each row. One that failed has two cells.
  std::vector<TableRow> table() const;
  /// Sentences that say what the columns are.
  std::vector<std::string> captions() const;
};

}  // namespace bitfold::cli
