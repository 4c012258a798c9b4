#include "jobs/verify/verify.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include <fmt/core.h>

#include "bitfold/error.h"
#include "containers/finite.h"
#include "containers/modules.h"
#include "formats/registry.h"
#include "jobs/inspect.h"
#include "jobs/verify/verify_steps.h"

namespace bitfold {
namespace {

/// A model can be made with a matrix of zeros, but one is far more often what a failed copy left.
[[noreturn]] void fail_zeros(const Checkpoint& checkpoint, const std::string& module) {
  throw Error(checkpoint.path().string(), fmt::format("the weights of {} are all zeros", module),
              "download or save the model again, or show with --source that the original's are too");
}

/// Decoding meets every check that running would make. Returns false if all the weights are zeros.
bool expect_decodable(const Verified& verified, const CompressedModule& module, ThreadPool& pool) {
  const CodedMatrix matrix = verified.reader->matrix(module, pool);
  std::atomic<bool> has_values = module.weight_count() == 0;
  pool.for_each_run(module.out_features(), kDecodedRowsPerTask, [&](size_t first, size_t count) {
    thread_local Matrix rows;
    rows.reshape(count, module.in_features());
    decode_rows(matrix, first, rows);
    if (!std::ranges::all_of(rows.values(), [](float weight) { return std::isfinite(weight); })) {
      throw Error(verified.checkpoint.path().string(),
                  fmt::format("module {} decodes to weights that overflow", module.name),
                  "download or save the model again");
    }
    if (std::ranges::any_of(rows.values(), [](float weight) { return weight != 0; })) has_values = true;
  });
  return has_values;
}

bool is_zeroed_weight(const Tensor& tensor, bool vectors_too) {
  return tensor.name.ends_with(".weight") && (vectors_too || tensor.shape.size() > 1) &&
         tensor.elements() > 0 && !tensor.derivation &&
         std::ranges::all_of(tensor.bytes(), [](std::byte byte) { return byte == std::byte{0}; });
}

struct DataChecks {
  /// Some architectures store a norm's weights less one, so that zeros are at home there.
  bool refuses_zero_norms;
  /// A source settles whether zeros belong.
  bool refuses_zeros;
};

void verify_data(const Verified& verified, DataChecks checks, ThreadPool& pool, Reporter& reporter) {
  const Checkpoint& checkpoint = verified.checkpoint;
  Problems& problems = verified.problems;
  uint64_t bytes = 0;  // not those of the files, since some may be missing
  for (const Tensor& tensor : checkpoint.tensors()) bytes += tensor.byte_size();
  Progress progress(reporter, "verifying", bytes);
  std::set<std::string_view> scanned;
  const auto scan = [&](const Tensor& tensor) {
    if (verified.reader != nullptr && verified.reader->holds_integers(tensor)) return;
    if (tensor.name.ends_with("put_min") || tensor.name.ends_with("put_max")) return;  // bounds may be open
    problems.check([&] { expect_finite(tensor); });
  };
  const auto finish = [&](const Tensor& tensor) {
    scanned.insert(tensor.name);
    tensor.release();
    progress.advance(tensor.byte_size());
  };

  for (const CompressedModule& module : verified.modules()) {
    const bool sound = problems.check(module.name, [&] {
      for (const TensorSpec& tensor : module.tensors) scan(checkpoint.at(tensor.name));
      verified.reader->verify_module(module, checkpoint);
    });
    if (sound) {
      problems.check(module.name, [&] {
        if (!expect_decodable(verified, module, pool) && checks.refuses_zeros)
          fail_zeros(checkpoint, module.name);
      });
    }
    for (const TensorSpec& tensor : module.tensors) finish(checkpoint.at(tensor.name));
  }
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (scanned.contains(tensor.name)) continue;
    scan(tensor);
    if (checks.refuses_zeros && is_zeroed_weight(tensor, checks.refuses_zero_norms)) {
      problems.check([&] { fail_zeros(checkpoint, *module_of_weight(tensor.name)); });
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
  problems.check([&] {
    const bool whole = problems.check([&] { checkpoint.emplace(path, &problems); });
    if (!checkpoint || (!whole && checkpoint->tensors().empty())) return;
    reader = open_reader(*checkpoint);
    result.method = reader ? reader->description().method : "dense";
  });

  if (result.method) {
    const Verified verified{*checkpoint, reader.get(), problems};
    result.module_count = verified.modules().size();
    result.tensor_count = checkpoint->tensors().size();
    if (reader) problems.check([&] { reader->verify_manifests(*checkpoint); });
    const std::optional<ModelSpec> spec = verify_inventory(verified, result.notes);
    const bool runs = spec.has_value();
    if (!runs && !source) {
      result.notes.emplace_back(
          "bitfold does not run this model, so only --source would show a lost dense tensor.");
    }
    verify_side_files(verified, runs, result.notes);
    verify_data(
        verified,
        {.refuses_zero_norms = runs && !spec->is_multimodal && spec->norms().back()->weight_offset == 0,
         .refuses_zeros = !source},
        runtime.pool, reporter);
    if (source) {
      problems.check([&] { verify_side_files_against(verified, *source, result.notes); });
      result.errors = verify_against(verified, spec, *source, runtime.pool, reporter);
    }
  } else {
    result.notes.emplace_back("It does not open, so its tensors were not checked.");
  }
  result.problems = problems.messages();
  return result;
}

}  // namespace bitfold
