#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/os/file.h"
#include "base/progress.h"

namespace bitfold {

/// A model on the Hugging Face Hub: "org/name", "org/name/subfolder" or one of the oldest, such as "gpt2".
/// Any may go on with ":TYPE" for one of its GGUF files, and end in "@revision".
struct HubName {
  std::string repository;
  std::string revision = "main";
  std::string subfolder;
  std::string gguf{};

  bool has_owner() const { return repository.find('/') != repository.npos; }
  /// The model's own folder, within a copy of the repository.
  fs::path inside(const fs::path& root) const { return subfolder.empty() ? root : root / subfolder; }

  /// Nothing if `text` does not have that form.
  static std::optional<HubName> parse(std::string_view text);
};

/// How much of a model a command needs.
enum class Need {
  SideFiles,  ///< configs, manifests and the tokenizer
  Headers,    ///< those, and each tensor's name, type and shape
  Weights,    ///< everything
};

/// A local folder with the model's files, or its GGUF, downloaded into the standard Hugging Face cache if
/// need be. With `Need::Headers` the tensors' data may read as zeros. A GGUF comes whole.
fs::path fetch_from_hub(const HubName& name, Need need, Reporter& reporter);

struct HubSettings;

/// The same, with `settings` in place of the environment's.
fs::path fetch_from_hub(const HubName& name, Need need, Reporter& reporter, const HubSettings& settings);

}  // namespace bitfold
