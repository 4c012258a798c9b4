// The ways to choose a module's scales and codes. Each writes all of the weight's tensors.
#pragma once

#include "formats/quanto/module_writer.h"

namespace bitfold::quanto {

/// Upstream's default, bit for bit: the codes span each row or group, and each weight takes the nearest.
void encode_nearest(const ModuleWriter& module);

/// Half-quadratic quantization (Badri and Shaji, 2023), as upstream has it: the same scales, with shifts that
/// lower the mean error. For affine types.
void encode_hqq(const ModuleWriter& module);

/// A clipping search, then error feedback, from the module's Hessian. Returns `ModuleOutcome::notes`.
std::vector<std::string> encode_gptq(const ModuleWriter& module);

}  // namespace bitfold::quanto
