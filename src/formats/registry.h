#pragma once

#include <span>

#include "formats/format.h"

namespace bitfold {

std::span<const Format* const> all_formats();

/// Throws UsageError for an unknown name.
const Format& format_named(std::string_view method);

/// Null if no format recognises the checkpoint.
std::unique_ptr<Reader> detect_format(const Checkpoint& checkpoint);

/// Null for a dense checkpoint. Throws if it is quantized in a way that no format reads.
std::unique_ptr<Reader> open_reader(const Checkpoint& checkpoint);

/// Throws if no format recognises the manifest.
Description describe_manifest(const JsonView& manifest);

/// Every format's `own_files`.
std::vector<std::string> format_side_files();

}  // namespace bitfold
