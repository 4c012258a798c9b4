// The keys by which a config.json says how its weights are stored.
#pragma once

#include <optional>

#include "base/function_ref.h"
#include "containers/checkpoint.h"

namespace bitfold {

/// The object that describes a quantization, under any of the keys that tools write it to.
std::optional<JsonView> find_quantization(const Checkpoint& checkpoint);
/// The same, if its `quant_method` is this one.
std::optional<JsonView> find_quantization(const Checkpoint& checkpoint, std::string_view method);
/// Removes every such object.
void erase_quantization(Json& config);

/// Sets the type of the model, and of each tower that states its own.
void set_dtype(Json& config, DType dtype);

/// Rewrites the folder's config.json if `edit` changes it. Does nothing if there is none.
void edit_config(const fs::path& folder, FunctionRef<void(Json& config)> edit);

}  // namespace bitfold
