#pragma once

#include "model/weights.h"

namespace bitfold {

/// Only for a tied head that `suits_bytes`, where the layers' activations are bytes too, and cost far more.
bool has_byte_head(const ModelSpec& spec, const Weights& weights);

/// A dense head, rounded to 8 bits with scales for rows and columns. The stored one leaves memory as it is
/// read.
LinearPtr byte_head(const Tensor& head, Runtime& runtime);

}  // namespace bitfold
