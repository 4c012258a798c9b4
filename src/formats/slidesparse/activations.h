// How a token is rounded before it meets 8-bit or ternary weights: with one scale, from its largest value.
#pragma once

#include <memory>
#include <span>

#include "backends/cpu/products/input_rounding.h"

namespace bitfold::slidesparse {

enum class Activations { Float, Int8, Float8 };

/// The definition: replaces each value with the one that its code stands for.
void round_token(Activations activations, std::span<float> token);

/// The same codes for the integer product, which cannot take `Float8`.
std::unique_ptr<const InputRounding> integer_rounding(Activations activations, Isa isa);

}  // namespace bitfold::slidesparse
