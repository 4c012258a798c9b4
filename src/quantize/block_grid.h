// Blocks of groups as a Grid: every type of GGUF, and grouped integers.
#pragma once

#include "backends/runtime.h"
#include "base/function_ref.h"
#include "quantize/block_coding.h"
#include "quantize/statistics.h"
#include "weights/coded_matrix.h"

namespace bitfold {

/// Takes neighbouring rows. Threads call it at once, in any order.
using BlockSink = FunctionRef<void(size_t first_row, std::span<const BlockRow> rows)>;

/// Searches for the scales of `weights`, and rounds them: to the nearest points, or with `statistics`, by
/// error feedback. Returns notes for the user.
/// Without them, a squared error in each column has its `costs`, or the same if there are none.
std::vector<std::string> round_to_blocks(const CodedMatrix& weights, const BlockCoding& coding,
                                         const InputStatistics* statistics, Runtime& runtime, BlockSink sink,
                                         std::vector<float> costs = {});

}  // namespace bitfold
