#include "formats/slidesparse/verify.h"

#include <algorithm>

#include <fmt/core.h>

#include "formats/slidesparse/slide.h"

namespace bitfold::slidesparse {
namespace {

constexpr std::string_view kMismatchFix = "check that the weights and both manifests belong to one model";

void verify_layer(const Layer& layer, const StoredMatrix& matrix, const Settings& reported) {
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
void expect_of_rows(const StoredMatrix& matrix, std::string_view problem,
                    FunctionRef<bool(ConstBytes)> holds) {
  std::vector<std::byte> codes(matrix.row_bytes());
  for (size_t row = 0; row < matrix.rows(); ++row) {
    matrix.read_row(row, codes);
    if (!holds(codes)) matrix.fail_row(row, problem);
  }
}

void expect_pattern(const StoredMatrix& matrix, Pattern pattern) {
  if (!matrix.slide()) {
    return expect_of_rows(matrix, "is not " + pattern.name() + " sparse", [&](ConstBytes codes) {
      return count_sparse_groups(pattern, matrix.dtype(), codes) == pattern.groups(matrix.columns());
    });
  }
  // Windows with two weights each leave a group its two zeros.
  std::vector<std::byte> slid(pattern.slid_columns(matrix.columns()) * dtype_size(matrix.dtype()));
  for (size_t row = 0; row < matrix.rows(); ++row) matrix.read_slid_row(row, slid);
}

void expect_ternary(const StoredMatrix& matrix) {
  expect_of_rows(matrix, "is not ternary", [&](ConstBytes codes) {
    const MagnitudeRange range = magnitude_range(matrix.dtype(), codes);
    return range.largest == 0 || (range.is_ternary() && range.largest == 1);
  });
}

}  // namespace

void verify_report(const Contents& contents, const Checkpoint& checkpoint) {
  if (!contents.report) return;
  const Manifest report = *parse_manifest(*contents.report);
  checkpoint.check([&] {
    if (report.settings.pattern.group_size != contents.settings.pattern.group_size ||
        report.settings.skip_slide != contents.settings.skip_slide) {
      contents.report->fail(fmt::format("has another pattern or slide than {}", kConfigFile), kMismatchFix);
    }
  });
  for (const Layer& layer : report.layers) {
    const StoredMatrix* matrix = contents.find(layer.module);
    if (matrix != nullptr) {
      checkpoint.check(layer.module, [&] { verify_layer(layer, *matrix, report.settings); });
    }
  }
  for (const std::string& tensor : report.skipped) checkpoint.check([&] { checkpoint.at(tensor); });
}

void verify_rows(const Contents& contents, const StoredMatrix& matrix, const Checkpoint& checkpoint) {
  checkpoint.check([&] { matrix.scales(); });
  if (!contents.converted.contains(matrix.name())) return;
  const Settings& settings = contents.settings;
  if (matrix.slide() || settings.prunes()) {
    checkpoint.check([&] { expect_pattern(matrix, settings.pattern); });
  }
  if (settings.ternary) checkpoint.check([&] { expect_ternary(matrix); });
}

}  // namespace bitfold::slidesparse
