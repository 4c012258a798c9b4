#pragma once

#include <string>

namespace bitfold::cuda {

/// Prints the tables whose titles contain `filter`.
void print_timings(const std::string& filter);

}  // namespace bitfold::cuda
