#pragma once

#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"

namespace bitfold {

uint64_t side_file_bytes(const Checkpoint& source);

/// Copies what travels with the weights (config, tokenizer, chat template, custom code, licence) into
/// `folder`, but for the files named in `left_out`.
void copy_side_files(const Checkpoint& source, const fs::path& folder,
                     const std::vector<std::string>& left_out);

}  // namespace bitfold
