#pragma once

#include <span>
#include <vector>

#include "base/json/json_view.h"

namespace bitfold {

/// Rotary position embedding, with the default, linear, llama3 or yarn frequencies.
class Rope {
 public:
  Rope() = default;
  /// Takes `rope_parameters`, or the older `rope_theta` and `rope_scaling`. Refuses any other type by name.
  Rope(const JsonView& config, size_t head_dim, size_t trained_context, double default_theta);

  bool operator==(const Rope&) const = default;

  /// How many positions the frequencies were made for.
  size_t context() const { return context_; }

  /// Fills `angles`, one head wide, with a position's cosines and then its sines.
  void angles_at(size_t position, std::span<float> angles) const;

 private:
  void scale_llama3(const JsonView& parameters, double original);
  void scale_yarn(const JsonView& parameters, double original, double theta);

  std::vector<float> frequencies_;
  float amplitude_ = 1;
  size_t context_ = 0;
};

}  // namespace bitfold
