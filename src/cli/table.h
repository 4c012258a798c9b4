#pragma once

#include <string>
#include <vector>

namespace bitfold::cli {

using TableRow = std::vector<std::string>;

/// Left-aligned columns, one line a row. Cells are made safe for a terminal.
std::string format_table(const std::vector<TableRow>& rows);

}  // namespace bitfold::cli
