#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace bitfold {

using TableRow = std::vector<std::string>;

/// One line a row, with cells made safe for a terminal. A column is aligned left unless its letter in
/// `alignment` is 'r'. The last cell of a row shorter than the first may run on.
std::string format_table(const std::vector<TableRow>& rows, std::string_view alignment = "");

}  // namespace bitfold
