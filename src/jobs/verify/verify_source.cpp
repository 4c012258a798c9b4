// A checkpoint's tensors against its source's. A compressed module may be as far off as its scheme can take
// it. All else must be a copy, but for scales that were folded between the two.
#include <algorithm>
#include <cmath>
#include <map>

#include <fmt/core.h>

#include "bitfold/error.h"
#include "containers/loaded_names.h"
#include "formats/module_names.h"
#include "formats/registry.h"
#include "jobs/verify/verify_steps.h"
#include "model/describe.h"

namespace bitfold {
namespace {

/// Tools leave these behind, or drop them, as a matter of course.
bool is_incidental(const Tensor& tensor) {
  return tensor.elements() == 0 || tensor.name.ends_with(".inv_freq") ||
         tensor.name.ends_with(".position_ids") ||
         (tensor.name.ends_with(".attn.bias") && tensor.shape.size() == 4) ||
         tensor.name.ends_with(".masked_bias");
}

class SourceCheck {
 public:
  SourceCheck(const Verified& verified, const Checkpoint& source, ThreadPool& pool)
      : verified_(verified),
        source_(source),
        source_spec_(describe_if_runnable(source)),
        source_names_(source),
        source_reader_(open_reader(source)),
        pool_(pool) {
    for (const Module& module : classify_modules(source)) originals_.emplace(module.name, module);
    if (!source_reader_) return;
    for (const CompressedModule& module : source_reader_->description().modules) {
      for (const TensorSpec& tensor : module.tensors) quantized_in_source_.insert(tensor.name);
    }
  }

  void unfold(const ModelSpec& spec) {
    const auto original = [&](const std::string& module) -> std::optional<Rows> {
      const std::optional<std::string> name = original_name(module);
      const Tensor* weight = source_.find(source_names_.find(module).value_or(module) + ".weight");
      if (weight != nullptr && weight->shape.size() == 1 && is_dense_float(weight->dtype))
        return Rows(*weight, {1, weight->elements()});
      return name ? std::optional(original_rows(*name)) : std::nullopt;
    };
    folds_ = find_folds(verified_, spec, original, pool_);
  }

  void check_compressed(const CompressedModule& module) {
    for (const TensorSpec& tensor : module.tensors) explained_.insert(tensor.name);
    const std::optional<std::string> name = original_name(module.name);
    if (!name) fail(module.name, "is not in the source");
    if (verified_.is_faulty(module.name)) return;
    const Rows actual(verified_.reader->matrix(module, pool_));
    const Rows original = original_rows(*name);
    const Tensor* weight = source_.find(*name + ".weight");
    // A format that records no shapes shows a module as rows of one group.
    const bool regrouped = weight != nullptr && actual.shape != original.shape &&
                           weight->elements() == module.weight_count() &&
                           weight->columns() % actual.shape[1] == 0;
    const WeightDistance distance =
        measure(module.name, actual, regrouped ? Rows(*weight, actual.shape) : folded(module.name, original));
    for (const TensorSpec& tensor : module.tensors) verified_.checkpoint.at(tensor.name).release();
    if (weight != nullptr) weight->release();

    errors_.push_back({module.name, distance.relative_error});
    if (distance.relative_error > verified_.reader->largest_relative_error(module)) {
      fail(module.name,
           fmt::format("is further from the source's than its rounding explains (relative error {:.2f})",
                       distance.relative_error));
    }
    if (distance.lost_row) {
      fail(module.name, fmt::format("has nothing of the source's weights at row {}", *distance.lost_row));
    }
  }

  /// Of the source's, which should have been copied unless it was compressed.
  void check_kept(const Tensor& original) {
    if (quantized_in_source_.contains(original.name)) return;
    const Checkpoint& checkpoint = verified_.checkpoint;
    const std::string name = stored_name(original);
    if (is_accounted_for(name)) return;
    if (checkpoint.find(name) == nullptr && may_be_left_out(original)) return;
    const Tensor& copy = checkpoint.at(name);
    explained_.insert(name);
    if (const std::optional<Rows> placed = placed_rows(original, copy))
      return expect_copy(name, Rows(copy), *placed);
    if (copy.shape != original.shape) fail_shape(name, copy.shape, original.shape);
    if (folds_.gains.contains(module_of_weight(name).value_or(""))) return;
    if (copy.dtype != original.dtype || copy.derivation || original.derivation ||
        !std::ranges::equal(copy.bytes(), original.bytes())) {
      if (!is_dense_float(copy.dtype) || !is_dense_float(original.dtype))
        fail(name, "differs from the source's");
      expect_copy(name, Rows(copy), Rows(original));
    }
    copy.release();
    original.release();
  }

  /// Of the checkpoint's, once the two checks above have claimed theirs.
  void check_added(const Tensor& tensor) {
    const std::string module = tensor.name.substr(0, tensor.name.rfind('.'));
    if (explained_.contains(tensor.name) || verified_.is_faulty(module) || is_incidental(tensor)) return;
    if (const CompressedModule* decoded = find_quantized(module);
        decoded != nullptr && tensor.name == module + ".weight" && is_dense_float(tensor.dtype)) {
      const Module dense{module, decoded->transposed ? ModuleKind::Conv1D : ModuleKind::Linear, &tensor};
      return expect_copy(tensor.name, Rows(dense), original_rows(module));
    }
    // A scalar is a setting of the format's, such as the scale of a norm's output.
    if (!tensor.shape.empty() && !has_twin(tensor, source_)) fail(tensor.name, "is not in the source");
  }

  std::vector<WeightError> ranking() {
    std::ranges::sort(errors_, [](const WeightError& left, const WeightError& right) {
      return std::tie(right.relative_error, left.name) < std::tie(left.relative_error, right.name);
    });
    return errors_;
  }

 private:
  std::optional<std::string> original_name(const std::string& module) const {
    return known_spelling(source_names_.find(module).value_or(module), [&](const std::string& text) {
      return originals_.contains(text) || find_quantized(text) != nullptr;
    });
  }

  const CompressedModule* find_quantized(const std::string& module) const {
    return source_reader_ ? source_reader_->find(module) : nullptr;
  }

  Rows original_rows(const std::string& module) const {
    const CompressedModule* quantized = find_quantized(module);
    return quantized != nullptr ? Rows(source_reader_->matrix(*quantized, pool_))
                                : Rows(originals_.at(module));
  }

  Rows folded(const std::string& module, Rows rows) const {
    rows.read = [this, module, read = rows.read](size_t first, Floats weights) {
      read(first, weights);
      folds_.apply(module, first, weights);
    };
    return rows;
  }

  /// A format may store a tensor under the name that transformers gives it in memory.
  std::string stored_name(const Tensor& original) const {
    for (const std::string& name : {original.name, loaded_name(source_, original.name)}) {
      const auto stored = known_spelling(name, [&](const std::string& text) {
        return verified_.checkpoint.find(text) != nullptr || is_accounted_for(text);
      });
      if (stored) return *stored;
    }
    return original.name;
  }

  /// Whether it is the weight of a module that is compressed, or already known to be at fault.
  bool is_accounted_for(std::string_view tensor) const {
    const std::optional<std::string> module = module_of_weight(tensor);
    return module && (verified_.is_faulty(*module) || verified_.find_compressed(*module) != nullptr);
  }

  /// A GGUF drops the rows that come before the first position.
  std::optional<Rows> placed_rows(const Tensor& original, const Tensor& copy) const {
    if (!source_spec_ || !source_spec_->unplaced_token ||
        original.name != source_spec_->positions->module + ".weight" || copy.rows() != source_spec_->context)
      return std::nullopt;
    Rows rows(original);
    rows.read = [read = rows.read, skipped = *source_spec_->unplaced_token + 1](size_t first, Floats values) {
      read(skipped + first, values);
    };
    rows.shape[0] -= std::min(rows.shape[0], *source_spec_->unplaced_token + 1);
    return rows;
  }

  /// A tied weight is stored once, a bare decoder has no head, and a GGUF has only what is run.
  bool may_be_left_out(const Tensor& original) {
    const bool is_bare = verified_.checkpoint.find("embed_tokens.weight") != nullptr;
    const bool is_one_file = !verified_.checkpoint.container().inner_files().empty();
    return is_incidental(original) || (is_one_file && source_spec_ && source_spec_->ignores(original.name)) ||
           (is_bare && original.name == "lm_head.weight") ||
           (is_tieable(original.name) && has_twin(original, verified_.checkpoint));
  }

  static bool is_tieable(std::string_view tensor) {
    const std::string_view module = tensor.substr(0, tensor.rfind('.'));
    return names_head(module) || module.ends_with("embed_tokens") || module.ends_with("shared");
  }

  /// Whether `other` has the same values under any name.
  bool has_twin(const Tensor& tensor, const Checkpoint& other) {
    return is_dense_float(tensor.dtype) && std::ranges::any_of(other.tensors(), [&](const Tensor& twin) {
             if (twin.shape != tensor.shape || !is_dense_float(twin.dtype)) return false;
             const bool is_ours = &other == &source_;
             return distance_between(Rows(is_ours ? tensor : twin), Rows(is_ours ? twin : tensor), pool_)
                 .is_copy;
           });
  }

  void expect_copy(const std::string& name, const Rows& actual, const Rows& expected) {
    const WeightDistance distance = measure(name, actual, expected);
    if (distance.relative_error > 0) errors_.push_back({name, distance.relative_error});
    // A GGUF stores the exponential of this one.
    if (distance.is_copy || (name.ends_with(".A_log") && distance.relative_error < 1e-5)) return;
    fail(name, fmt::format("is not compressed, and yet differs from the source's (relative error {:.2g})",
                           distance.relative_error));
  }

  WeightDistance measure(const std::string& name, const Rows& actual, const Rows& expected) {
    if (actual.shape != expected.shape) fail_shape(name, actual.shape, expected.shape);
    WeightDistance distance = distance_between(actual, expected, pool_);
    if (std::isfinite(distance.relative_error)) return distance;
    if (!distance.is_copy) fail(name, "cannot be compared, since it or the source's is not finite");
    distance.relative_error = 0;  // a mask, with the same infinities
    return distance;
  }

  [[noreturn]] void fail_shape(std::string_view name, const Shape& actual, const Shape& expected) const {
    fail(name,
         fmt::format("has shape {}, but {} in the source", format_shape(actual), format_shape(expected)));
  }

  [[noreturn]] void fail(std::string_view name, std::string_view cause) const {
    throw Error(verified_.checkpoint.path().string(), fmt::format("{} {}", name, cause), kOtherSourceFix);
  }

  const Verified& verified_;
  const Checkpoint& source_;
  std::optional<ModelSpec> source_spec_;
  SourceNames source_names_;
  std::unique_ptr<Reader> source_reader_;
  ThreadPool& pool_;
  std::map<std::string, Module> originals_;
  std::set<std::string_view> quantized_in_source_;
  std::set<std::string> explained_;
  Folds folds_;
  std::vector<WeightError> errors_;
};

}  // namespace

std::vector<WeightError> verify_against(const Verified& verified, const std::optional<ModelSpec>& spec,
                                        const Checkpoint& source, ThreadPool& pool, Reporter& reporter) {
  SourceCheck comparison(verified, source, pool);
  if (spec) verified.problems.check([&] { comparison.unfold(*spec); });
  const std::vector<Tensor>& tensors = verified.checkpoint.tensors();
  Progress progress(reporter, "comparing with the source",
                    verified.modules().size() + source.tensors().size() + tensors.size());
  const auto check_each = [&](const auto& items, auto check) {
    for (const auto& item : items) {
      verified.problems.check([&] { (comparison.*check)(item); });
      progress.advance();
    }
  };
  check_each(verified.modules(), &SourceCheck::check_compressed);
  check_each(source.tensors(), &SourceCheck::check_kept);
  check_each(tensors, &SourceCheck::check_added);
  return comparison.ranking();
}

}  // namespace bitfold
