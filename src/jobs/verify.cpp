#include "jobs/verify.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include <fmt/core.h>

#include "base/sha256.h"
#include "bitfold/error.h"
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

/// Throws at the first element whose bits under `mask` are `pattern`.
template <class Bits>
void refuse_bits(const Tensor& tensor, Bits mask, Bits pattern) {
  constexpr size_t kRun = 4096;
  const auto is_refused = [=, data = tensor.data](size_t element) {
    Bits bits;
    std::memcpy(&bits, data + element * sizeof bits, sizeof bits);
    return (bits & mask) == pattern;
  };
  for (size_t first = 0, count = tensor.elements(); first < count; first += kRun) {
    const size_t end = std::min(first + kRun, count);
    uint32_t refused = 0;
#pragma omp simd reduction(+ : refused)
    for (size_t i = first; i < end; ++i) refused += is_refused(i) ? 1 : 0;
    for (size_t i = first; refused > 0 && i < end; ++i) {
      if (is_refused(i)) tensor.fail_not_finite(i / tensor.columns());
    }
  }
}

void expect_finite(const Tensor& tensor) {
  const auto refuse_all_set = [&](auto exponent) { refuse_bits(tensor, exponent, exponent); };
  switch (tensor.dtype) {
    case DType::F64:
      return refuse_all_set(uint64_t{0x7FF} << 52);
    case DType::F32:
      return refuse_all_set(uint32_t{0x7F800000});
    case DType::BF16:
      return refuse_all_set(uint16_t{0x7F80});
    case DType::F16:
      return refuse_all_set(uint16_t{0x7C00});
    case DType::F8_E4M3:
      return refuse_all_set(uint8_t{0x7F});
    case DType::F8_E5M2:
      return refuse_all_set(uint8_t{0x7C});
    case DType::F8_E8M0:
      return refuse_all_set(uint8_t{0xFF});
    case DType::F8_E4M3FNUZ:
    case DType::F8_E5M2FNUZ:
      return refuse_bits(tensor, uint8_t{0xFF}, uint8_t{0x80});
    default:
      return;
  }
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
