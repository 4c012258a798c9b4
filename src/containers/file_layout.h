#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace bitfold {

/// Where everything goes in a file of tensors that is yet to be written.
struct FileLayout {
  std::string header;
  std::vector<uint64_t> offsets;  ///< from the start of the file, one for each tensor, in the order given
  uint64_t file_size = 0;
};

}  // namespace bitfold
