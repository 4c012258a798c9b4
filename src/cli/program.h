#pragma once

#include "base/communicator.h"

namespace bitfold::cli {

/// Runs one command line, reports any failure, and returns the exit status. Every process of `ranks` makes
/// the same call.
int run_program(int argc, char** argv, Communicator& ranks);

}  // namespace bitfold::cli
