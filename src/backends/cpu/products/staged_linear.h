// What is done to tokens on either side of a product.
#pragma once

#include <functional>
#include <span>

#include "backends/linear.h"
#include "backends/runtime.h"
#include "weights/coded_matrix.h"

namespace bitfold {

/// Both are called from several threads at once.
using TokenPreparation = std::function<void(std::span<const float> token, std::span<float> prepared)>;
using OutputFinish = std::function<void(std::span<float> outputs)>;

/// `product` has no preparation of its own.
LinearPtr with_preparation(size_t features, TokenPreparation prepare, LinearPtr product, Runtime& runtime);
LinearPtr with_finish(LinearPtr product, OutputFinish finish, Runtime& runtime);

/// These two follow the definitions. They return `product` itself if there is nothing to do.
LinearPtr with_input_stage(const InputStage& stage, LinearPtr product, Runtime& runtime);
LinearPtr with_output_rounding(std::span<const CodedMatrix> matrices, LinearPtr product, Runtime& runtime);

}  // namespace bitfold
