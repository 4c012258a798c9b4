#pragma once

#include <string>

#include "base/table.h"
#include "jobs/inspect.h"

namespace bitfold::cli {

/// A table of modules with repeated layers folded, then the totals, `more_totals` and the notes.
std::string summary_text(const Summary& summary, const std::vector<TableRow>& more_totals = {});

}  // namespace bitfold::cli
