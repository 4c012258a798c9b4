#pragma once

#include <set>

#include "containers/gguf/hyperparameters.h"

namespace bitfold::gguf {

/// What a file says of its architecture. It knows which keys have been asked for, since any other might
/// change the model.
class Keys {
 public:
  Keys(const Metadata& metadata, std::span<const TensorInfo> tensors, const RopeFactors& rope_factors);

  const Metadata& metadata() const { return metadata_; }
  const Architecture& architecture() const { return architecture_; }
  /// Without those that only draft a second token.
  size_t layers() const { return layers_; }
  bool has_tensor(const std::string& name) const { return tensors_.contains(name); }
  const RopeFactors& rope_factors() const { return rope_factors_; }

  /// Its whole name.
  const std::string& use(std::string_view key) { return *used_.insert(scope_ + std::string(key)).first; }
  bool has(std::string_view key) { return metadata_.has(use(key)); }
  size_t count(std::string_view key) { return metadata_.count(use(key)); }
  size_t count_or(std::string_view key, size_t fallback) { return metadata_.count_or(use(key), fallback); }
  /// As the decimal that the float was made from.
  double number(std::string_view key, std::optional<double> fallback = {});
  /// For each layer, from a list or from one count for all.
  std::vector<size_t> by_layer(std::string_view key);
  /// From a list, or else true for all layers but the last of every `period_key`.
  std::vector<bool> pattern(std::string_view list_key, std::string_view period_key, size_t usual_period);

  void expect(std::string_view key, double only);
  [[noreturn]] void refuse(std::string_view key, std::string_view cause) {
    metadata_.refuse(use(key), cause);
  }
  void refuse_the_rest() const;

 private:
  const Metadata& metadata_;
  const Architecture& architecture_;
  std::string scope_;
  std::set<std::string> tensors_;
  const RopeFactors& rope_factors_;
  std::set<std::string> used_;
  size_t layers_;
};

}  // namespace bitfold::gguf
