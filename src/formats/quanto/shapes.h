// Grouped codes do not record their weight's shape, since upstream loads them into a model that knows it.
#pragma once

#include <optional>

#include "containers/checkpoint.h"

namespace bitfold::quanto {

/// `{"module": [outputs, inputs], ...}`, for the shapes that cannot be inferred. Upstream passes over it.
constexpr const char* kShapesFile = "quanto_shapes.json";

/// The dense shape of a module whose packed codes and scales have these shapes. It follows from those, from
/// the module's bias, or from its name and the width of the block around it. Nothing if it may be a Conv2d.
std::optional<Shape> infer_shape(const Checkpoint& checkpoint, const std::string& module, const Shape& codes,
                                 const Shape& scales);

}  // namespace bitfold::quanto
