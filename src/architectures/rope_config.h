// RoPE's frequencies from a config: default, linear, llama3 or yarn. Any other type is refused by name.
#pragma once

#include "architectures/rope.h"
#include "base/json/json_view.h"

namespace bitfold {

/// For a model with one RoPE. Takes `rope_parameters`, or the older `rope_theta` and `rope_scaling`.
Rope read_rope(const JsonView& config, size_t head_dim, size_t trained_context, double default_theta);

/// From one block of `parameters`. Its own `rope_theta`, if it has one, overrules `theta`.
Rope make_rope(const JsonView& config, const JsonView& parameters, size_t head_dim, size_t trained_context,
               double theta);

}  // namespace bitfold
