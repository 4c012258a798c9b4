#pragma once

#include "containers/checkpoint.h"
#include "containers/gguf/gguf_container.h"
#include "formats/reader.h"

namespace bitfold::gguf {

constexpr std::string_view kMethod = "gguf";

/// Null for a checkpoint in another container.
const GgufContainer* container_of(const Checkpoint& checkpoint);
std::unique_ptr<Reader> open(const Checkpoint& checkpoint);

/// Every matrix counts as compressed, even one of floats, since its rows may lie in another order.
CompressedModule describe_matrix(const NamedModule& names, const TensorInfo& info);

}  // namespace bitfold::gguf
