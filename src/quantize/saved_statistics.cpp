#include "quantize/saved_statistics.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/linear_algebra.h"

namespace bitfold {
namespace {

/// Returns the offset at which it ends.
uint64_t write_triangle(const Matrix& symmetric, const File& file, uint64_t offset) {
  for (size_t row = 0; row < symmetric.rows(); ++row) {
    const std::span<const std::byte> bytes = std::as_bytes(symmetric.row(row).subspan(row));
    file.write_at(offset, bytes);
    offset += bytes.size();
  }
  return offset;
}

Matrix read_triangle(const fs::path& path, uint64_t offset, size_t width) {
  const MappedFile file(path);
  Matrix symmetric(width, width);
  for (size_t row = 0; row < width; ++row) {
    const std::span<float> values = symmetric.row(row).subspan(row);
    std::memcpy(values.data(), file.bytes().data() + offset, values.size_bytes());
    offset += values.size_bytes();
  }
  mirror_upper(symmetric);
  return symmetric;
}

}  // namespace

SavedStatistics::SavedStatistics(const Weights& weights, std::span<const Window> text, Calibration kind,
                                 const std::set<std::string>& modules, fs::path file, Reporter& reporter)
    : file_(std::move(file)) {
  const File output(file_, File::Mode::Overwrite);
  uint64_t end = 0;
  Progress progress(reporter, "calibrating", modules.size());
  const auto save = [&](const std::string& module, const InputStatistics& statistics) {
    // Modules that share an input come one after another.
    if (inputs_.empty() || inputs_.back().mean_squares != statistics.mean_squares) {
      inputs_.push_back({.tokens = statistics.tokens,
                         .mean_squares = statistics.mean_squares,
                         .peaks = statistics.peaks,
                         .offset = end,
                         .is_borrowed = statistics.is_borrowed});
      end = write_triangle(statistics.hessian, output, end);
    }
    inputs_.back().modules.push_back(module);
    progress.advance();
  };
  calibrate(weights, text, kind, modules, progress, save);
}

void SavedStatistics::replay(Calibration kind, const std::set<std::string>& modules,
                             FunctionRef<void(const std::string&, const InputStatistics&)> consume) const {
  const auto is_wanted = [&](const std::string& module) { return modules.contains(module); };
  for (const Input& input : inputs_) {
    if (std::ranges::none_of(input.modules, is_wanted)) continue;
    InputStatistics statistics{.tokens = input.tokens,
                               .mean_squares = input.mean_squares,
                               .peaks = input.peaks,
                               .is_borrowed = input.is_borrowed};
    if (kind == Calibration::Hessian) {
      statistics.hessian = read_triangle(file_, input.offset, input.mean_squares.size());
    }
    for (const std::string& module : input.modules) {
      if (is_wanted(module)) consume(module, statistics);
    }
  }
}

}  // namespace bitfold
