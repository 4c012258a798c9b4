#pragma once

#include "architectures/model_spec.h"
#include "bitfold/reporter.h"
#include "containers/checkpoint.h"

namespace bitfold {

/// From a checkpoint's config and the names of its tensors. Throws Unsupported, by name, for an architecture
/// or a setting that bitfold does not implement.
ModelSpec describe_model(const Checkpoint& checkpoint);
/// Nothing where that throws.
std::optional<ModelSpec> describe_if_runnable(const Checkpoint& checkpoint);

/// The config decides how many layers run, as in transformers, which also says what it leaves out.
void warn_of_unused_layers(const ModelSpec& spec, std::string_view model, Reporter& reporter);

}  // namespace bitfold
