#pragma once

#include <random>

#include "formats/gguf/block_codec.h"
#include "weights/coded_matrix.h"

namespace bitfold::test {

/// Any bytes are a row of blocks, if their scales are tame.
inline CodedMatrix random_block_matrix(gguf::Type type, size_t rows, size_t columns) {
  const gguf::BlockCodec& codec = gguf::codec_of(type);
  const size_t row_bytes = gguf::info_of(type).row_bytes(columns);
  const size_t block_bytes = gguf::info_of(type).block_bytes;
  const auto stored = std::make_shared<std::vector<std::byte>>(rows * row_bytes);
  std::mt19937 random(7);
  BlockRow block(codec.coding.layout, codec.coding.layout.block_columns);
  for (size_t first = 0; first < stored->size();) {
    for (size_t i = 0; i < block_bytes; ++i) (*stored)[first + i] = static_cast<std::byte>(random());
    codec.unpack(&(*stored)[first], block);
    const float size = std::abs(block.scales[0]);
    if (size > 1.0F / 256 && size < 1.0F / 16 && std::abs(block.mins[0]) < 0.25F) first += block_bytes;
  }

  const BlockTerm term = codec.term([&codec, stored, row_bytes](size_t row, BlockRow& target) {
    codec.unpack(&(*stored)[row * row_bytes], target);
  });
  return {.name = std::string(gguf::info_of(type).name),
          .rows = rows,
          .input = {columns},
          .terms = {{columns, term}},
          .bias = std::vector(rows, 0.5F)};
}

/// One of each block type. The smaller blocks leave the last of 256 columns unfilled.
inline std::vector<CodedMatrix> random_block_matrices(size_t rows) {
  std::vector<CodedMatrix> matrices;
  for (const gguf::TypeInfo& info : gguf::kTypes) {
    if (!info.dense)
      matrices.push_back(random_block_matrix(info.type, rows, info.block_columns == 32 ? 288 : 512));
  }
  return matrices;
}

}  // namespace bitfold::test
