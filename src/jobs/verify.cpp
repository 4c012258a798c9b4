#include "jobs/verify.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include <fmt/core.h>

#include "bitfold/error.h"
#include "checkpoint/finite.h"
#include "checkpoint/modules.h"
#include "formats/registry.h"
#include "jobs/inspect.h"
#include "jobs/verify_steps.h"

namespace bitfold {
namespace {

/// A model can be made with a matrix of zeros, but one is far more often what a failed copy left.
[[noreturn]] void fail_zeros(const Checkpoint& checkpoint, const std::string& module) {
  throw Error(checkpoint.path().string(), fmt::format("the weights of {} are all zeros", module),
              "download or save the model again, or show with --source that the original's are too");
}

/// Decoding meets every check that running would make. Returns false if all the weights are zeros.
bool expect_decodable(const Suspect& suspect, const CompressedModule& module, ThreadPool& pool) {
  std::atomic<bool> has_values = module.weight_count() == 0;
  pool.for_each_run(module.out_features(), kDecodedRowsPerTask, [&](size_t first, size_t count) {
    thread_local Matrix rows;
    rows.reshape(count, module.in_features());
    suspect.reader->decode(module, first, rows);
    if (!std::ranges::all_of(rows.values(), [](float weight) { return std::isfinite(weight); })) {
      throw Error(suspect.checkpoint.path().string(),
                  fmt::format("module {} decodes to weights that overflow", module.name),
                  "download or save the model again");
    }
    if (std::ranges::any_of(rows.values(), [](float weight) { return weight != 0; })) has_values = true;
  });
  return has_values;
}

/// Some architectures store a norm's gain less one, so that zeros are at home there. None that `runs` does.
bool is_zeroed_weight(const Tensor& tensor, bool runs) {
  return tensor.name.ends_with(".weight") && (runs || tensor.shape.size() > 1) && tensor.elements() > 0 &&
         std::ranges::all_of(tensor.bytes(), [](std::byte byte) { return byte == std::byte{0}; });
}

struct DataChecks {
  bool runs;
  /// A source settles whether zeros belong.
  bool refuses_zeros;
};

void verify_data(const Suspect& suspect, DataChecks checks, ThreadPool& pool, Reporter& reporter) {
  const Checkpoint& checkpoint = suspect.checkpoint;
  Problems& problems = suspect.problems;
  uint64_t bytes = 0;  // not those of the files, since some may be missing
  for (const Tensor& tensor : checkpoint.tensors()) bytes += tensor.byte_size();
  Progress progress(reporter, "verifying", bytes);
  std::set<std::string_view> scanned;
  const auto scan = [&](const Tensor& tensor) {
    if (suspect.reader != nullptr && suspect.reader->holds_integers(tensor)) return;
    problems.passes([&] { expect_finite(tensor); });
  };
  const auto finish = [&](const Tensor& tensor) {
    scanned.insert(tensor.name);
    tensor.release();
    progress.advance(tensor.byte_size());
  };

  for (const CompressedModule& module : suspect.modules()) {
    const bool sound = problems.passes(module.name, [&] {
      for (const TensorSpec& tensor : module.tensors) scan(checkpoint.at(tensor.name));
      suspect.reader->verify_module(module, checkpoint);
    });
    if (sound) {
      problems.passes(module.name, [&] {
        if (!expect_decodable(suspect, module, pool) && checks.refuses_zeros)
          fail_zeros(checkpoint, module.name);
      });
    }
    for (const TensorSpec& tensor : module.tensors) finish(checkpoint.at(tensor.name));
  }
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (scanned.contains(tensor.name)) continue;
    scan(tensor);
    if (checks.refuses_zeros && is_zeroed_weight(tensor, checks.runs)) {
      problems.passes([&] { fail_zeros(checkpoint, *module_of_weight(tensor.name)); });
    }
    finish(tensor);
  }
}

}  // namespace

Verification verify(const fs::path& path, const std::optional<fs::path>& source_path, Runtime& runtime,
                    Reporter& reporter) {
  if (!names_checkpoint(path)) {
    throw Error(path.string(), "it has no tensors to verify",
                "name the checkpoint's folder, or use `bitfold inspect` on a manifest");
  }
  std::optional<Checkpoint> source;
  if (source_path) source.emplace(*source_path);

  Problems problems;
  Verification result;
  verify_checksums(path, problems, result, reporter);
  std::optional<Checkpoint> checkpoint;
  std::unique_ptr<Reader> reader;
  problems.passes([&] {
    const bool whole = problems.passes([&] { checkpoint.emplace(path, &problems); });
    if (!checkpoint || (!whole && checkpoint->tensors().empty())) return;
    reader = open_reader(*checkpoint);
    result.method = reader ? reader->description().method : "dense";
  });

  if (result.method) {
    const Suspect suspect{*checkpoint, reader.get(), problems};
    result.module_count = suspect.modules().size();
    result.tensor_count = checkpoint->tensors().size();
    if (reader) problems.passes([&] { reader->verify_manifests(*checkpoint); });
    const bool runs = verify_inventory(suspect, runtime, result.notes);
    if (!runs && !source) {
      result.notes.emplace_back(
          "bitfold does not run this model, so only --source would show a lost dense tensor.");
    }
    verify_side_files(suspect, runs, result.notes);
    verify_data(suspect, {.runs = runs, .refuses_zeros = !source}, runtime.pool, reporter);
    if (source) {
      problems.passes([&] { verify_side_files_against(suspect, *source, result.notes); });
      result.errors = verify_against(suspect, *source, runtime.pool, reporter);
    }
  } else {
    result.notes.emplace_back("It does not open, so its tensors were not checked.");
  }
  result.problems = problems.messages();
  return result;
}

}  // namespace bitfold
