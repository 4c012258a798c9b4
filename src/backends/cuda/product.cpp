#include "backends/cuda/product.h"

#include <algorithm>

namespace bitfold::cuda {
namespace {

constexpr int kMaxFusedColumns = 8192;

size_t total_rows(std::span<const device::Matrix> matrices) {
  size_t rows = 0;
  for (const device::Matrix& matrix : matrices) rows += matrix.continues ? 0 : matrix.rows;
  return rows;
}

bool has_integer_codes(Layout layout) {
  return layout != Layout::Float8 && layout != Layout::Halves && layout != Layout::Blocks &&
         layout != Layout::Vectors;
}

bool multiplies_integers(const Preparation& preparation, const Weights& weights) {
  return preparation.gives_bytes && has_integer_codes(weights.layout) && weights.groups == nullptr;
}

bool needs_decoding(const Preparation& preparation, const Weights& weights) {
  return weights.layout != (multiplies_integers(preparation, weights) ? Layout::Bytes : Layout::Halves);
}

/// More passes over the weights would take longer than a batch does, on an H200.
size_t most_streamed_tokens(const Preparation& preparation, const Weights& weights) {
  if (weights.layout == Layout::Vectors || weights.layout == Layout::Blocks) return 2;
  return needs_decoding(preparation, weights) ? Product::kMaxStreamedTokens : 4;
}

}  // namespace

Product::Product(Workspace& workspace, std::span<const device::Matrix> matrices)
    : Linear(matrices.front().scheme.input.features, total_rows(matrices)), workspace_(workspace) {
  Gpu& gpu = workspace.gpu();
  for (size_t first = 0, end = 0; first < matrices.size(); first = end) {
    const device::Matrix& matrix = matrices[first];
    const auto joins = [&](const device::Matrix& next) {
      return !matrix.continues && !next.continues && next.scheme.coding != device::Coding::Vectors &&
             next.scheme == matrix.scheme;
    };
    for (end = first + 1; end < matrices.size() && joins(matrices[end]);) ++end;
    parts_.push_back({HeldInput(gpu, matrix.scheme.input),
                      HeldWeights(gpu, matrices.subspan(first, end - first)),
                      total_rows(matrices.first(first + 1)) - matrix.rows, matrix.continues});
  }
}

void Product::apply(ConstFloats x, Floats y) const {
  Gpu& gpu = workspace_.gpu();
  constexpr size_t kMaxOutputs = size_t{1} << 26;
  constexpr size_t kMaxTokens = 4096;
  const size_t most_tokens = std::min(kMaxTokens, ceil_div(kMaxOutputs, out_features()));
  for (size_t first = 0; first < x.rows; first += most_tokens) {
    const size_t tokens = std::min(most_tokens, x.rows - first);
    const Floats inputs{workspace_.fit(workspace_.inputs, tokens * x.columns), tokens, x.columns};
    const Floats outputs{workspace_.fit(workspace_.outputs, tokens * y.columns), tokens, y.columns};
    gpu.copy<float>(x.slice_rows(first, tokens), inputs);
    queue({inputs.data, inputs.stride}, outputs, false);
    gpu.copy<float>(outputs, y.slice_rows(first, tokens));
  }
  gpu.finish();
}

void Product::queue(const Source& source, Floats y, bool adds) const {
  for (const Part& part : parts_) {
    Outputs outputs = part.held.outputs();
    outputs.values = y.data + part.first_output;
    outputs.stride = y.stride;
    outputs.adds = adds || part.continues;
    if (y.rows <= most_streamed_tokens(part.input.preparation(), part.held.weights())) {
      queue_streamed(part, source, y.rows, outputs);
    } else {
      queue_batch(part, source, y.rows, outputs);
    }
  }
}

void Product::queue_streamed(const Part& part, const Source& source, size_t tokens,
                             const Outputs& outputs) const {
  const Weights& weights = part.held.weights();
  constexpr size_t kPlaneGap = 64;  // puts a token's two planes in different banks of shared memory
  Operands operands{.type = has_integer_codes(weights.layout) ? OperandType::Words : OperandType::Halves,
                    .tokens = static_cast<int>(tokens),
                    .columns = weights.columns,
                    .stride = 2 * (weights.columns + kPlaneGap)};
  if (tokens > 1 || weights.columns > kMaxFusedColumns) queue_preparation(part, source, operands);
  stream(workspace_.gpu(), source, part.input.preparation(), operands, weights, outputs);
}

void Product::queue_batch(const Part& part, const Source& source, size_t tokens,
                          const Outputs& outputs) const {
  Gpu& gpu = workspace_.gpu();
  const Weights& weights = part.held.weights();
  const bool is_integer = multiplies_integers(part.input.preparation(), weights);
  const bool is_sparse = part.held.is_faster_sparse(tokens);
  const size_t columns = is_sparse ? part.held.slid_columns() : weights.columns;
  const size_t row_bytes = is_integer ? columns : 2 * columns;

  Operands operands{.type = is_integer ? OperandType::Bytes : OperandType::Halves,
                    .tokens = static_cast<int>(tokens),
                    .columns = static_cast<int>(columns),
                    .lifted_group = is_sparse ? static_cast<int>(part.held.slid_group()) : 0,
                    .stride = row_bytes};
  queue_preparation(part, source, operands);

  Gemm gemm{is_integer,
            part.held.padded_rows(),
            columns,
            round_up(tokens, Gemm::kTokenMultiple),
            is_sparse ? part.held.sparse() : weights.codes,
            operands.data};
  gemm.sums = workspace_.fit(workspace_.sums, gemm.rows * gemm.token_count);
  if (needs_decoding(part.input.preparation(), weights)) {
    std::byte* decoded = workspace_.fit(workspace_.decoded, gemm.rows * row_bytes);
    decode(gpu, weights, is_integer, decoded);
    gemm.weights = decoded;
  }
  is_sparse ? gpu.multiply_sparse(gemm) : gpu.multiply(gemm);
  finish(gpu, gemm, operands, weights.rows, outputs);
}

void Product::queue_preparation(const Part& part, const Source& source, Operands& operands) const {
  const Preparation& preparation = part.input.preparation();
  const size_t tokens = operands.tokens;
  operands.data =
      workspace_.fit(workspace_.operands, round_up(tokens, Gemm::kTokenMultiple) * operands.stride);
  operands.terms = workspace_.fit(workspace_.token_terms, tokens);
  const size_t floats = work_floats(preparation);
  const bool fits = floats * sizeof(float) <= workspace_.gpu().traits().shared_bytes;
  prepare(workspace_.gpu(), source, preparation, operands,
          fits ? nullptr : workspace_.fit(workspace_.work, tokens * floats));
}

}  // namespace bitfold::cuda
