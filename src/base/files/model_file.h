#pragma once

#include "base/os/file.h"

namespace bitfold {

/// Whether a model's folder has this file. Throws for a pipe or a device, which might never end, and for a
/// broken link, as when a snapshot was copied out of the Hub's cache: ignoring it would change results.
bool has_model_file(const fs::path& path);

/// Whether `inner` is `outer` or lies below it, by their spelling alone.
bool is_within(const fs::path& inner, const fs::path& outer);

/// Throws for what Git leaves in a file's place when it clones without LFS.
void refuse_lfs_pointer(std::string_view contents, std::string_view origin);

}  // namespace bitfold
