// The parts of `verify`. Each records what it finds, and goes on.
#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/problems.h"
#include "formats/reader.h"
#include "jobs/verify.h"

namespace bitfold {

constexpr size_t kDecodedRowsPerTask = 64;

/// A checkpoint under verification.
struct Suspect {
  const Checkpoint& checkpoint;
  /// Null if it is dense.
  const Reader* reader;
  Problems& problems;

  /// Those that opened without a problem.
  std::span<const CompressedModule> modules() const {
    if (reader == nullptr) return {};
    return reader->description().modules;
  }
  const CompressedModule* find_compressed(std::string_view module) const {
    return reader != nullptr ? reader->find(module) : nullptr;
  }
  bool is_faulty(std::string_view module) const {
    return problems.state_of(module) == Problems::State::Faulty;
  }
};

/// Finds missing, misshapen and extra tensors. Returns false if bitfold does not know the architecture, and
/// so which dense tensors to expect.
bool verify_inventory(const Suspect& suspect, Runtime& runtime);

/// Throws unless a dense model has the tensors that its config calls for. That is not known of a lone file,
/// of custom code, or of an architecture that bitfold does not run.
void require_complete(const Checkpoint& dense, Runtime& runtime);

/// Finds what the source has and the checkpoint lacks, and measures how far their weights are apart.
std::vector<WeightError> verify_against(const Suspect& suspect, const Checkpoint& source, ThreadPool& pool,
                                        Reporter& reporter);

}  // namespace bitfold
