// How GGUF files are named, in a folder or on the Hub.
#pragma once

#include <string>
#include <vector>

#include "base/files/weight_files.h"

namespace bitfold {

/// Every part of the set that "NAME-00002-of-00003.gguf" belongs to. Any other name stands alone.
std::vector<std::string> parts_of_split(const std::string& name);

/// The parts of the one model among `names` that `wanted` means: a type such as "Q4_K_M", in either case, or
/// a file's name. Throws, listing what there is, unless there is just one.
std::vector<std::string> choose_gguf_files(const std::string& model, const FileNames& names,
                                           const std::string& wanted);

}  // namespace bitfold
