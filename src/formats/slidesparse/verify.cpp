#include <algorithm>

#include <fmt/core.h>

#include "formats/slidesparse/reader.h"
#include "weights/sliding.h"

namespace bitfold::slidesparse {
namespace {

constexpr std::string_view kMismatchFix = "check that the weights and both manifests belong to one model";

void verify_layer(const Layer& layer, const SlidRows& matrix, const Settings& reported) {
  const Shape shape = {matrix.rows(), matrix.columns()};
  if (const Shape listed = {layer.rows, layer.columns}; shape != listed) {
    matrix.weight().fail(fmt::format("stands for a {} matrix, but the report says {}", format_shape(shape),
                                     format_shape(listed)),
                         kMismatchFix);
  }
  // Upstream's --compress turns any type into I8.
  if (reported.dtype && !matrix.is_compressed()) matrix.weight().expect_dtype(*reported.dtype);
}

/// Throws at the first row for which `holds` is false.
void expect_of_rows(const SlidRows& matrix, std::string_view problem, FunctionRef<bool(ConstBytes)> holds) {
  std::vector<std::byte> codes(matrix.row_bytes());
  for (size_t row = 0; row < matrix.rows(); ++row) {
    matrix.read_row(row, codes);
    if (!holds(codes)) matrix.fail_row(row, problem);
  }
}

void expect_pattern(const SlidRows& matrix, Sparsity pattern) {
  if (!matrix.slide()) {
    return expect_of_rows(matrix, "is not " + pattern.name() + " sparse", [&](ConstBytes codes) {
      return count_sparse_groups(pattern, matrix.dtype(), codes) == pattern.groups(matrix.columns());
    });
  }
  // Windows with two weights each leave a group its two zeros.
  for (size_t row = 0; row < matrix.rows(); ++row) matrix.check_windows(row);
}

void expect_ternary(const SlidRows& matrix) {
  expect_of_rows(matrix, "is not ternary", [&](ConstBytes codes) {
    const MagnitudeRange range = magnitude_range(matrix.dtype(), codes);
    return range.largest == 0 || (range.is_ternary() && range.largest == 1);
  });
}

}  // namespace

void SlideSparseReader::verify_manifests(const Checkpoint& checkpoint) const {
  if (!report_) return;
  const Manifest report = *parse_manifest(*report_);
  checkpoint.check([&] {
    if (report.settings.pattern.group_size != settings_.pattern.group_size ||
        report.settings.skip_slide != settings_.skip_slide) {
      report_->fail(fmt::format("has another pattern or slide than {}", kConfigFile), kMismatchFix);
    }
  });
  for (const Layer& layer : report.layers) {
    if (converted_.contains(layer.module)) {
      checkpoint.check(layer.module,
                       [&] { verify_layer(layer, *converted_.at(layer.module), report.settings); });
    }
  }
  for (const std::string& tensor : report.skipped) checkpoint.check([&] { checkpoint.at(tensor); });
}

void SlideSparseReader::verify_module(const CompressedModule& module, const Checkpoint& checkpoint) const {
  checkpoint.check([&] { find_rows(module.name)->scales(); });
  if (!converted_.contains(module.name)) return;
  const SlidRows& matrix = *converted_.at(module.name);
  if (matrix.slide() || settings_.prunes()) {
    checkpoint.check([&] { expect_pattern(matrix, settings_.pattern); });
  }
  if (settings_.ternary) checkpoint.check([&] { expect_ternary(matrix); });
}

}  // namespace bitfold::slidesparse
