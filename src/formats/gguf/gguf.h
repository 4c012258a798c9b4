// llama.cpp's files: docs/formats/gguf.md.
#pragma once

#include "formats/format.h"

namespace bitfold::gguf {

const Format& format();

/// For `export`: it takes any model whose codes a block type holds, and keeps them.
Method repacking();

}  // namespace bitfold::gguf
