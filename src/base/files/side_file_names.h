// What travels with a model's weights: the files that loaders read, and those that a publisher owes. All else
// in a model's folder is its owner's, and may be private. Paths are relative to that folder.
#pragma once

#include "base/os/file.h"

namespace bitfold {

/// A model card, a licence or a notice. No loader reads one.
bool is_document(const fs::path& file);

/// What a sentence-transformers module keeps in its own folder, by the file's name alone.
bool is_module_file(const fs::path& file);

/// Any of those, a config, a tokenizer's file, a chat template, or what may be custom code.
bool is_side_file(const fs::path& file);

}  // namespace bitfold
