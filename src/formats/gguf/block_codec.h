// How each block type stores its fields. A new type is a layout in scalar_blocks.cpp or lattice_blocks.cpp,
// and a line in containers/gguf/tensor_types.h.
#pragma once

#include "containers/gguf/tensor_types.h"
#include "quantize/block_coding.h"
#include "weights/coded_matrix.h"

namespace bitfold::gguf {

/// Each function takes one whole row.
struct BlockCodec {
  Type type;
  BlockCoding coding;
  void (*unpack)(const std::byte* stored, BlockRow& row);
  /// `stored` comes zeroed. Null for a type that is only read.
  void (*pack)(const BlockRow& row, std::byte* stored);

  BlockTerm term(decltype(BlockTerm::read_row) read_row) const {
    return {coding.layout, std::move(read_row), coding.lattice, type == Type::TQ1_0};
  }
};

std::span<const BlockCodec> scalar_codecs();
std::span<const BlockCodec> lattice_codecs();

/// Not for a dense type.
inline const BlockCodec& codec_of(Type type) {
  const auto scalar = std::ranges::find(scalar_codecs(), type, &BlockCodec::type);
  return scalar != scalar_codecs().end() ? *scalar
                                         : *std::ranges::find(lattice_codecs(), type, &BlockCodec::type);
}

}  // namespace bitfold::gguf
