#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include <fmt/core.h>

#include "base/arithmetic.h"
#include "bitfold/error.h"
#include "checkpoint/modules.h"
#include "formats/module_names.h"
#include "formats/registry.h"
#include "jobs/verify_steps.h"

namespace bitfold {
namespace {

constexpr std::string_view kOtherSourceFix = "check that --source is the model that this one was made from";

/// Unrelated weights of one size are 1.41 apart. The coarsest methods come to about 0.8.
constexpr double kUnrelatedError = 1.2;

/// A matrix, however it is stored.
struct Rows {
  Shape shape;
  std::function<void(size_t first, Floats rows)> read;
};

Rows rows_of(const Reader& reader, const CompressedModule& module) {
  return {{module.out_features(), module.in_features()},
          [&](size_t first, Floats rows) { reader.decode(module, first, rows); }};
}

Rows rows_of(const Module& module) {
  return {{module.out_features(), module.in_features()}, [module](size_t first, Floats rows) {
            module.read_outputs(first, {rows.data, rows.rows * rows.columns});
          }};
}

/// Its elements in order, as a matrix of any shape.
Rows rows_of(Tensor tensor, const Shape& shape) {
  tensor.shape = shape;
  return {shape, [tensor](size_t first, Floats rows) {
            tensor.read_rows(first, {rows.data, rows.rows * rows.columns});
          }};
}

double relative_error(const Rows& actual, const Rows& expected, ThreadPool& pool) {
  struct Squares {
    double error = 0;
    double size = 0;
  };
  std::vector<Squares> parts(ceil_div(actual.shape[0], kDecodedRowsPerTask));
  pool.for_each_run(actual.shape[0], kDecodedRowsPerTask, [&](size_t first, size_t count) {
    thread_local Matrix ours;
    thread_local Matrix theirs;
    ours.reshape(count, actual.shape[1]);
    theirs.reshape(count, actual.shape[1]);
    actual.read(first, ours);
    expected.read(first, theirs);
    Squares part;
    const float* next = ours.values().data();
    for (const double wanted : theirs.values()) {
      const double gap = *next++ - wanted;
      part = {part.error + gap * gap, part.size + wanted * wanted};
    }
    parts[first / kDecodedRowsPerTask] = part;
  });
  Squares total;
  for (const Squares& part : parts) total = {total.error + part.error, total.size + part.size};
  return total.error == 0 ? 0 : std::sqrt(total.error / (total.size == 0 ? total.error : total.size));
}

class SourceCheck {
 public:
  SourceCheck(const Suspect& suspect, const Checkpoint& source, ThreadPool& pool)
      : suspect_(suspect), source_(source), source_reader_(open_reader(source)), pool_(pool) {
    for (const Module& module : classify_modules(source)) originals_[module.name] = rows_of(module);
    if (!source_reader_) return;
    for (const CompressedModule& module : source_reader_->description().modules) {
      originals_[module.name] = rows_of(*source_reader_, module);
      for (const TensorSpec& tensor : module.tensors) quantized_in_source_.insert(tensor.name);
    }
  }

  void check(const CompressedModule& module) {
    const auto name =
        known_spelling(module.name, [&](const std::string& text) { return originals_.contains(text); });
    if (!name) fail(module.name, "is not in the source");
    if (suspect_.is_faulty(module.name)) return;
    const Rows actual = rows_of(*suspect_.reader, module);
    const Tensor* weight = source_.find(*name + ".weight");
    // A format that records no shapes shows a module as rows of one group.
    const bool regrouped = weight != nullptr && actual.shape != originals_.at(*name).shape &&
                           weight->elements() == module.weight_count() &&
                           weight->columns() % actual.shape[1] == 0;
    measure(module.name, actual, regrouped ? rows_of(*weight, actual.shape) : originals_.at(*name));
    for (const TensorSpec& tensor : module.tensors) suspect_.checkpoint.at(tensor.name).release();
    if (weight != nullptr) weight->release();
  }

  /// Of the source's, which should have been copied unless it was compressed.
  void check(const Tensor& original) {
    if (quantized_in_source_.contains(original.name)) return;
    const Checkpoint& checkpoint = suspect_.checkpoint;
    const std::string name = known_spelling(original.name, [&](const std::string& text) {
                               return checkpoint.find(text) != nullptr || is_accounted_for(text);
                             }).value_or(original.name);
    if (is_accounted_for(name)) return;
    if (name == "lm_head.weight" && checkpoint.find(name) == nullptr) return;  // tied, or a bare decoder
    const Tensor* copy = &checkpoint.at(name);
    if (copy->shape != original.shape) fail_shape(copy->name, copy->shape, original.shape);
    if (is_dense_float(copy->dtype) && is_dense_float(original.dtype) &&
        !std::ranges::equal(copy->bytes(), original.bytes())) {
      const Shape shape = {original.rows(), original.columns()};
      measure(copy->name, rows_of(*copy, shape), rows_of(original, shape));
    }
    copy->release();
    original.release();
  }

  std::vector<WeightError> ranking() {
    std::ranges::sort(errors_, [](const WeightError& left, const WeightError& right) {
      return std::tie(right.relative_error, left.name) < std::tie(left.relative_error, right.name);
    });
    return errors_;
  }

 private:
  /// Whether it is the weight of a module that is compressed, or already known to be at fault.
  bool is_accounted_for(std::string_view tensor) const {
    const std::optional<std::string> module = module_of_weight(tensor);
    return module && (suspect_.is_faulty(*module) || suspect_.find_compressed(*module) != nullptr);
  }

  void measure(const std::string& name, const Rows& actual, const Rows& expected) {
    if (actual.shape != expected.shape) fail_shape(name, actual.shape, expected.shape);
    const double error = relative_error(actual, expected, pool_);
    if (!std::isfinite(error)) fail(name, "cannot be compared, since it or the source's is not finite");
    errors_.push_back({name, error});
    if (error > kUnrelatedError) {
      fail(name, fmt::format("is unrelated to the source's (relative error {:.2f})", error));
    }
  }

  [[noreturn]] void fail_shape(std::string_view name, const Shape& actual, const Shape& expected) const {
    fail(name,
         fmt::format("has shape {}, but {} in the source", format_shape(actual), format_shape(expected)));
  }

  [[noreturn]] void fail(std::string_view name, std::string_view cause) const {
    throw Error(suspect_.checkpoint.path().string(), fmt::format("{} {}", name, cause), kOtherSourceFix);
  }

  const Suspect& suspect_;
  const Checkpoint& source_;
  std::unique_ptr<Reader> source_reader_;
  ThreadPool& pool_;
  std::map<std::string, Rows> originals_;
  std::set<std::string_view> quantized_in_source_;
  std::vector<WeightError> errors_;
};

}  // namespace

std::vector<WeightError> verify_against(const Suspect& suspect, const Checkpoint& source, ThreadPool& pool,
                                        Reporter& reporter) {
  SourceCheck comparison(suspect, source, pool);
  Progress progress(reporter, "comparing with the source",
                    suspect.modules().size() + source.tensors().size());
  const auto check_each = [&](const auto& items) {
    for (const auto& item : items) {
      suspect.problems.passes([&] { comparison.check(item); });
      progress.advance();
    }
  };
  check_each(suspect.modules());
  check_each(source.tensors());
  return comparison.ranking();
}

}  // namespace bitfold
