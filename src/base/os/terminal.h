#pragma once

#include <cstdio>
#include <string>

namespace bitfold {

bool is_terminal(std::FILE* stream);

/// Appends what has arrived on standard input, after a short wait at most. False at the end of the input.
bool read_some_input(std::string& unread);

}  // namespace bitfold
