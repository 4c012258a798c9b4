#include "base/table.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/strings.h"

namespace bitfold {

std::string format_table(const std::vector<TableRow>& rows, std::string_view alignment) {
  const auto runs_on = [&](const TableRow& row, size_t i) {
    return i + 1 == row.size() && row.size() < rows.front().size();
  };
  std::vector<size_t> widths;
  for (const TableRow& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size() && !runs_on(row, i); ++i) {
      widths[i] = std::max(widths[i], printable(row[i]).size());
    }
  }
  std::string text;
  for (const TableRow& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = printable(row[i]);
      const bool right = i < alignment.size() && alignment[i] == 'r' && !runs_on(row, i);
      line += right ? fmt::format("{:>{}}  ", cell, widths[i]) : fmt::format("{:{}}  ", cell, widths[i]);
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

}  // namespace bitfold
