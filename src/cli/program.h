#pragma once

#include "jobs/cohort.h"

namespace bitfold::cli {

/// Runs one command line, reports any failure, and returns the exit status. Every process of `cohort` makes
/// the same call.
int run_program(int argc, char** argv, Cohort& cohort);

}  // namespace bitfold::cli
