// What an output tells those who find it on the Hub.
#pragma once

#include "containers/side_files/side_files.h"
#include "formats/encoder.h"

namespace bitfold {

/// Stands for the output in its own card, which does not know where it will be published.
constexpr const char* kPlaceOfModel = "path/to/this/model";

/// `recipe` is the command, without its paths.
Credits credits_for(const Checkpoint& source, const SideFiles& side_files, std::string recipe);

/// `loading`, or else the way through bitfold's Python package, for the output at `path`.
Loading loading_for(const std::optional<Loading>& loading, const Checkpoint& source, const std::string& path);

/// Writes README.md. The source's, if the folder has it, stays under another name.
void write_model_card(const fs::path& folder, const Credits& credits, const Description& description,
                      const Loading& loading);

}  // namespace bitfold
