// A checkpoint's SHA256SUMS. The weights are listed as sha256sum lists them. The side files follow as
// comments: people edit those, which is no damage, but the record tells their work from ours.
#pragma once

#include <optional>

#include "base/files/sha256.h"
#include "base/progress.h"
#include "containers/checkpoint.h"

namespace bitfold {

/// Lists every file of `folder`, unless its format has written a list of its own.
void write_checksums(const fs::path& folder, Reporter& reporter);

/// The side files as bitfold wrote them. Nothing if it left no such record in `folder`.
std::optional<Checksums> recorded_side_files(const fs::path& folder);

/// Whether the file is in the Hub's cache, where each is a link to a blob that is named by its hash.
bool has_hub_checksum(const fs::path& file);
/// Throws unless such a file has that hash. `progress` is given no work, only the chance to cancel.
void expect_hub_checksum(const fs::path& file, Progress& progress);

/// Throws if a weights file differs from what its SHA256SUMS or the Hub says. A job asks before it writes
/// checksums of its own over what may be damage.
void require_intact_weights(const Checkpoint& checkpoint, Reporter& reporter);

}  // namespace bitfold
