#include "jobs/verify.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "base/sha256.h"
#include "bitfold/error.h"
#include "checkpoint/finite.h"
#include "formats/registry.h"
#include "jobs/inspect.h"
#include "jobs/verify_steps.h"

namespace bitfold {
namespace {

/// Returns how many files were checked.
size_t verify_checksums(const fs::path& path, Problems& problems, Reporter& reporter) {
  const fs::path folder = model_folder(path);
  Checksums checksums;
  problems.passes([&] { checksums = read_checksums(folder); });
  if (!fs::is_directory(path)) {
    std::erase_if(checksums, [&](const auto& entry) { return entry.first != path.filename().string(); });
  }
  Progress progress(reporter, "hashing", checksums.size());
  for (const auto& entry : checksums) {
    problems.passes([&] { expect_checksum(folder, entry.first, entry.second); });
    progress.advance();
  }
  return checksums.size();
}

/// Decoding meets every check that running would make.
void expect_decodable(const Suspect& suspect, const CompressedModule& module, ThreadPool& pool) {
  pool.for_each_run(module.out_features(), kDecodedRowsPerTask, [&](size_t first, size_t count) {
    thread_local Matrix rows;
    rows.reshape(count, module.in_features());
    suspect.reader->decode(module, first, rows);
    if (!std::ranges::all_of(rows.values(), [](float weight) { return std::isfinite(weight); })) {
      throw Error(suspect.checkpoint.path().string(),
                  fmt::format("module {} decodes to weights that overflow", module.name),
                  "download or save the model again");
    }
  });
}

void verify_data(const Suspect& suspect, ThreadPool& pool, Reporter& reporter) {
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
    if (sound) problems.passes(module.name, [&] { expect_decodable(suspect, module, pool); });
    for (const TensorSpec& tensor : module.tensors) finish(checkpoint.at(tensor.name));
  }
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (scanned.contains(tensor.name)) continue;
    scan(tensor);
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
  Verification result{.checksum_count = verify_checksums(path, problems, reporter)};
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
    if (!verify_inventory(suspect, runtime) && !source) {
      result.notes.emplace_back(
          "bitfold does not run this architecture, so only --source would show a lost dense tensor.");
    }
    verify_data(suspect, runtime.pool, reporter);
    if (source) result.errors = verify_against(suspect, *source, runtime.pool, reporter);
  } else {
    result.notes.emplace_back("It does not open, so its tensors were not checked.");
  }
  result.problems = problems.messages();
  return result;
}

}  // namespace bitfold
