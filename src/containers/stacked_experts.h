// transformers may store a layer's experts as a few tensors, with the expert for their first axis. Everything
// above the container sees one matrix for each projection of each expert, as `experts.7.up_proj.weight`.
#pragma once

#include "containers/tensor.h"

namespace bitfold {

/// `type` is the text model's. A family that bitfold does not run is left as it is.
void unstack_experts(std::vector<Tensor>& tensors, std::string_view type);

/// Whether transformers loads this family's experts only if they are stacked.
bool needs_stacked_experts(std::string_view type);

/// The reverse of `unstack_experts`, if the family needs it. The stacks read from the tensors that they
/// replace.
void stack_experts(std::vector<Tensor>& tensors, std::string_view type);

}  // namespace bitfold
