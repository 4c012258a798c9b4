// The parts of `verify`. Each records what it finds, and goes on.
#pragma once

#include "architectures/model_spec.h"
#include "containers/checkpoint.h"
#include "containers/problems.h"
#include "formats/reader.h"
#include "jobs/verify/verify.h"
#include "jobs/verify/weight_distance.h"
#include "quantize/folding.h"

namespace bitfold {

constexpr std::string_view kOtherSourceFix = "check that --source is the model that this one was made from";

/// A checkpoint under verification.
struct Verified {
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

/// What `load` finds unsupported is a note, and not a problem.
void check_unless_unsupported(Problems& problems, std::vector<std::string>& notes, FunctionRef<void()> load);

/// Those of SHA256SUMS, and the Hub's.
void verify_checksums(const fs::path& path, Problems& problems, Verification& result, Reporter& reporter);

/// Finds side files that are lost or do not parse. For a model that `runs`, it also loads the tokenizer and
/// the chat template.
void verify_side_files(const Verified& verified, bool runs, std::vector<std::string>& notes);
void verify_side_files_against(const Verified& verified, const Checkpoint& source,
                               std::vector<std::string>& notes);

/// Finds missing, misshapen and extra tensors. Returns nothing if bitfold does not know the architecture, and
/// so which dense tensors to expect.
std::optional<ModelSpec> verify_inventory(const Verified& verified, std::vector<std::string>& notes);

/// Throws unless a dense model has the tensors that its config calls for. That is not known of a lone file,
/// of custom code, or of an architecture that bitfold does not run.
void require_complete(const Checkpoint& dense);

/// The source's weight for one of the checkpoint's modules, if it has one. A norm's is one row.
using Original = std::function<std::optional<Rows>(const std::string& module)>;
Folds find_folds(const Verified& verified, const ModelSpec& spec, const Original& original, ThreadPool& pool);

/// Finds each difference in the tensors that compression does not explain, and measures their distance.
std::vector<WeightError> verify_against(const Verified& verified, const std::optional<ModelSpec>& spec,
                                        const Checkpoint& source, ThreadPool& pool, Reporter& reporter);

}  // namespace bitfold
