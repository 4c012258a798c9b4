// Blocks of groups as a Grid: every type of GGUF, and grouped integers.
#pragma once

#include "backends/runtime.h"
#include "quantize/block_coding.h"
#include "quantize/statistics.h"
#include "weights/coded_matrix.h"

namespace bitfold {

/// Takes neighbouring rows. Threads call it at once, in any order.
using BlockSink = std::function<void(size_t first_row, std::span<const BlockRow> rows)>;

struct BlockRounding {
  /// With them, errors are fed back. Without, each weight takes its nearest point.
  const InputStatistics* statistics = nullptr;
  /// Without statistics: what a squared error costs in each column, or else the same.
  std::vector<float> costs{};
  /// If it has rows, it is given what the blocks decode to.
  Floats rounded{};
  /// Feedback sweeps a few ranges of scales, and not just one.
  bool tries_ranges = true;
};

/// Searches for the scales of `weights`, and rounds them. `sink` may be null. Returns notes for the user.
std::vector<std::string> round_to_blocks(const CodedMatrix& weights, const BlockCoding& coding,
                                         const BlockRounding& rounding, Runtime& runtime,
                                         const BlockSink& sink);

/// The squared error of weights with tails like a real model's, relative to their squares.
double distortion_of(const BlockCoding& coding);

}  // namespace bitfold
