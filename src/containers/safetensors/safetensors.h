// A safetensors file is an 8-byte little-endian length, a JSON header of that length, then the data. The
// header gives each tensor's dtype, shape and byte range within the data.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "containers/file_layout.h"
#include "containers/tensor.h"

namespace bitfold {

/// Maps a file and checks its header. The tensors come in storage order.
std::vector<Tensor> read_safetensors(const fs::path& path);

/// The header's free-form strings.
std::map<std::string, std::string> read_safetensors_metadata(const fs::path& path);

/// Each tensor is aligned as far as its size allows, up to a cache line.
FileLayout lay_out_safetensors(const std::vector<TensorSpec>& tensors);

}  // namespace bitfold
