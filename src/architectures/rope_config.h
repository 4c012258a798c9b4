// RoPE's frequencies from a config: default, linear, llama3, yarn, longrope or proportional. Any other type
// is refused by name.
#pragma once

#include "architectures/rope.h"
#include "base/json/json_view.h"

namespace bitfold {

/// What a family takes where its config says nothing.
struct RopeDefaults {
  double theta = 10000;
  /// The share of a head that turns, in a family that obeys `partial_rotary_factor`.
  std::optional<double> share{};
  std::string_view parameters = "{}";
};

/// The block that counts, in a model with one RoPE: the older one, if it says anything.
JsonView rope_parameters_of(const JsonView& config, const RopeDefaults& defaults);

/// For a model with one RoPE. Takes `rope_parameters`, or the older `rope_theta` and `rope_scaling`.
Rope read_rope(const JsonView& config, size_t head_dim, size_t trained_context, const RopeDefaults& defaults);

/// From one block of `parameters`. Its own `rope_theta`, if it has one, overrules `theta`.
Rope make_rope(const JsonView& config, const JsonView& parameters, size_t head_dim, size_t trained_context,
               double theta);

}  // namespace bitfold
