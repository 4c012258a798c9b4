#include "backends/cpu/products/grouped_linear.h"

#include <algorithm>
#include <iterator>

#include "backends/cpu/kernels/amx_kernels.h"
#include "backends/cpu/products/bfloat16_tokens.h"
#include "backends/cpu/products/row_tasks.h"

namespace bitfold {
namespace {

/// The result lives until this thread's next call.
RoundedTokens room_for_tokens(size_t tokens, size_t tile_tokens, const Grouping& grouping) {
  thread_local Buffer<uint8_t> blocks;
  thread_local Buffer<Outlier> outliers;
  thread_local Buffer<uint32_t> counts;
  const size_t token_bytes = grouping.blocks() * rounded_block_bytes(grouping.block_columns);
  return {tile_tokens,
          blocks.scratch(round_up(tokens, tile_tokens) * token_bytes).data(),
          {outliers.scratch(tokens * grouping.max_outliers()).data(), tokens, grouping.max_outliers()},
          counts.scratch(tokens).data()};
}

class GroupedLinear final : public Linear {
 public:
  GroupedLinear(std::vector<GroupedMatrix> matrices, Runtime& runtime)
      : Linear(matrices.front().grouping().groups * matrices.front().grouping().group_columns,
               total_rows(matrices)),
        matrices_(std::move(matrices)),
        runtime_(runtime) {}

  void apply(ConstFloats x, Floats y) const override {
    if (x.rows <= kStreamingTokens) {
      const RoundedTokens tokens = rounded(x, x.rows);
      const size_t task_rows =
          rows_per_task(out_features(), grouping().panel_bytes(), x.rows, runtime_.pool.size());
      return for_each_row_run(matrices_, task_rows, y, runtime_.pool,
                              [&](const GroupedMatrix& matrix, size_t first_row, Floats outputs) {
                                kernels().stream(matrix.panels(first_row, outputs.columns), tokens, outputs);
                              });
    }
    // AMX's tokens have no padding between groups.
    const AmxKernels* amx = amx_kernels(runtime_.isa);
    if (amx != nullptr && grouping().padded_columns() == in_features()) {
      const MatrixView<const BFloat16> tokens = bfloat16_tokens(x, runtime_);
      return for_each_unpacked(y, [&](const GroupedPanels& panels, const uint8_t* unpacked, Floats outputs) {
        thread_local Buffer<BFloat16> pairs;
        amx->multiply_grouped(panels, unpacked, tokens, outputs,
                              pairs.scratch(round_up(panels.rows, kSquareSide) * in_features()).data());
      });
    }
    const RoundedTokens tokens = rounded(x, kernels().tile_tokens(grouping()));
    for_each_unpacked(y, [&](const GroupedPanels& panels, const uint8_t* unpacked, Floats outputs) {
      kernels().multiply(panels, unpacked, tokens, outputs);
    });
  }

 private:
  const GroupedKernels& kernels() const { return grouped_kernels(runtime_.isa); }
  const Grouping& grouping() const { return matrices_.front().grouping(); }

  RoundedTokens rounded(ConstFloats x, size_t tile_tokens) const {
    const RoundedTokens tokens = room_for_tokens(x.rows, tile_tokens, grouping());
    runtime_.pool.for_each_run(x.rows, tile_tokens, [&](size_t first, size_t count) {
      for (size_t token = first; token < first + count; ++token)
        kernels().round(x.row(token).data(), grouping(), token, tokens);
    });
    return tokens;
  }

  void for_each_unpacked(
      Floats y,
      FunctionRef<void(const GroupedPanels&, const uint8_t* unpacked, Floats outputs)> multiply) const {
    const size_t row_bytes = grouping().unpacked_row_bytes(1);
    const size_t task_rows =
        round_up(rows_per_task(out_features(), kPanelRows * row_bytes, y.rows, runtime_.pool.size()),
                 integer_kernels(runtime_.isa).tile_rows);
    for_each_row_run(matrices_, task_rows, y, runtime_.pool,
                     [&](const GroupedMatrix& matrix, size_t first_row, Floats outputs) {
                       const GroupedPanels panels = matrix.panels(first_row, outputs.columns);
                       thread_local Buffer<uint8_t> buffer;
                       uint8_t* unpacked = buffer.scratch(task_rows * row_bytes).data();
                       kernels().unpack(panels, unpacked);
                       multiply(panels, unpacked, outputs);
                     });
  }

  std::vector<GroupedMatrix> matrices_;
  Runtime& runtime_;
};

}  // namespace

LinearPtr grouped_linear(std::vector<GroupedMatrix> matrices, Runtime& runtime) {
  std::vector<LinearPtr> parts;
  for (auto first = matrices.begin(); first != matrices.end();) {
    const auto last = std::find_if(first, matrices.end(), [&](const GroupedMatrix& next) {
      return next.grouping() != first->grouping();
    });
    parts.push_back(std::make_unique<GroupedLinear>(
        std::vector(std::make_move_iterator(first), std::make_move_iterator(last)), runtime));
    first = last;
  }
  return side_by_side(std::move(parts));
}

std::vector<float> as_rounded(std::span<const float> token, Isa isa) {
  const Grouping grouping{1, token.size(), Coding::Plain4, {DType::F32}};
  const RoundedTokens rounded = room_for_tokens(1, 1, grouping);
  grouped_kernels(isa).round(token.data(), grouping, 0, rounded);

  const auto* blocks = rounded.first_block<kBlockColumns>(0, grouping);
  std::vector<float> values(token.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const auto& block = blocks[i / kBlockColumns];
    values[i] = block.scale * static_cast<float>(block.codes[i % kBlockColumns]);
  }
  for (const Outlier& outlier : rounded.outliers_of(0)) values[outlier.padded_column] = outlier.value;
  return values;
}

}  // namespace bitfold
