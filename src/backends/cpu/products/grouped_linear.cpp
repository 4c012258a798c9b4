#include "backends/cpu/products/grouped_linear.h"

#include <algorithm>
#include <iterator>

#include "backends/cpu/for_each_token.h"
#include "backends/cpu/products/row_tasks.h"

namespace bitfold {
namespace {

class GroupedLinear final : public Linear {
 public:
  GroupedLinear(std::vector<GroupedMatrix> matrices, Runtime& runtime)
      : Linear(matrices.front().grouping().groups * matrices.front().grouping().group_columns,
               total_rows(matrices)),
        matrices_(std::move(matrices)),
        runtime_(runtime) {}

  void apply(ConstFloats x, Floats y) const override {
    const GroupedKernels& kernels = grouped_kernels(runtime_.isa);
    const Grouping& grouping = matrices_.front().grouping();
    thread_local Buffer<uint8_t> rounded;
    const size_t stride = token_stride(grouping.token_bytes());
    const MatrixView<uint8_t> tokens{rounded.scratch(x.rows * stride).data(), x.rows, stride};
    for_each_token(runtime_.pool, x.rows, [&](size_t token) {
      kernels.round(x.row(token).data(), grouping, tokens.row(token).data());
    });

    const bool unpacks = x.rows > kStreamingTokens;
    const size_t panel_bytes = unpacks ? kPanelRows * grouping.padded_columns() : grouping.line_bytes();
    const size_t task_rows =
        round_up(rows_per_task(out_features(), panel_bytes, x.rows, runtime_.pool.size()),
                 integer_kernels(runtime_.isa).tile_rows);
    const auto multiply = [&](const GroupedMatrix& matrix, size_t first_row, Floats outputs) {
      thread_local Buffer<float> factors;
      thread_local Buffer<uint8_t> unpacked;
      kernels.multiply(matrix.panels(first_row, outputs.columns), tokens, outputs,
                       factors.scratch(task_rows / kPanelRows * grouping.panel_factors()).data(),
                       unpacked.scratch(task_rows * grouping.padded_columns()).data());
    };
    for_each_row_run(matrices_, task_rows, y, runtime_.pool, multiply);
  }

 private:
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
  const Grouping grouping{1, token.size(), Coding::Plain4};
  Buffer<uint8_t> rounded(grouping.token_bytes());
  grouped_kernels(isa).round(token.data(), grouping, rounded.data());

  const auto* scales = reinterpret_cast<const float*>(&rounded[grouping.padded_columns()]);
  std::vector<float> values(token.size());
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = scales[i / kBlockColumns] * static_cast<float>(static_cast<int8_t>(rounded[i]));
  }
  const std::span outliers(reinterpret_cast<const Outlier*>(&rounded[grouping.outliers_offset()]),
                           *reinterpret_cast<const uint32_t*>(&rounded[grouping.outlier_count_offset()]));
  for (const Outlier& outlier : outliers) values[outlier.padded_column] = outlier.value;
  return values;
}

}  // namespace bitfold
