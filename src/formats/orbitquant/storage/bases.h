#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "formats/orbitquant/manifest/config.h"
#include "formats/orbitquant/storage/codebook.h"
#include "formats/orbitquant/storage/rotation.h"

namespace bitfold::orbitquant {

constexpr const char* kCodebooksFile = "orbitquant_codebooks.safetensors";

/// What an artifact calls a codebook's two tensors, before ".centroids" and ".boundaries".
std::string codebook_name(size_t width, size_t bits);

/// The rotations and codebooks of one config. Modules of one width share them, so each is made once, when it
/// is first asked for, from any thread.
class Bases {
 public:
  /// Version 1 codebooks depend on the machine that solved them, so any copies in `folder` are used.
  explicit Bases(const Config& config, fs::path folder = {}) : config_(config), folder_(std::move(folder)) {}

  std::shared_ptr<const Transform> rotation(size_t width) const;
  CodebookPtr codebook(size_t width, size_t bits) const;

 private:
  using WidthAndBits = std::pair<size_t, size_t>;

  const Config& config_;
  fs::path folder_;
  mutable std::mutex mutex_;
  mutable std::map<size_t, std::shared_ptr<const Transform>> rotations_;
  mutable std::map<WidthAndBits, CodebookPtr> codebooks_;
};

}  // namespace bitfold::orbitquant
