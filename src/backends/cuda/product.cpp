#include "backends/cuda/product.h"

#include <algorithm>

namespace bitfold::cuda {
namespace {

constexpr int kMaxFusedColumns = 16384;

size_t streamed_stride(const Weights& weights) {
  constexpr size_t kPlaneGap = 64;  // puts a token's two planes in different banks of shared memory
  return 2 * (weights.columns + kPlaneGap);
}

size_t total_rows(std::span<const device::Matrix> matrices) {
  size_t rows = 0;
  for (const device::Matrix& matrix : matrices) rows += matrix.continues ? 0 : matrix.rows;
  return rows;
}

bool sums_integers(const Weights& weights) {
  if (weights.layout == Layout::Rowwise) return weights.rowwise.has_integers();
  return weights.layout == Layout::Bytes ||
         (weights.layout == Layout::Tiles && weights.coding.sums_integers());
}

/// Whether a batch is a product of int8 by int8.
bool multiplies_bytes(const Multiplication& product) {
  const Weights& weights = product.weights;
  return product.preparation.gives_bytes && sums_integers(weights) &&
         weights.coding.factors == Factors::None && weights.rowwise.groups == nullptr;
}

bool needs_decoding(const Multiplication& product) {
  const Weights& weights = product.weights;
  if (weights.layout != Layout::Rowwise)
    return weights.layout == Layout::Tiles || weights.layout == Layout::Vectors;
  return weights.rowwise.codes !=
         (multiplies_bytes(product) ? rowwise::Codes::Bytes : rowwise::Codes::Halves);
}

/// More passes over the weights would take longer than a batch does.
size_t most_streamed_tokens(const Multiplication& product, const Gpu::Traits& traits) {
  const Weights& weights = product.weights;
  if (weights.layout == Layout::Rowwise)
    return weights.rowwise.codes == rowwise::Codes::Vectors ? 2
           : needs_decoding(product)                        ? Product::kMaxStreamedTokens
                                                            : 4;
  if (streamed_stride(weights) + kMostSumBytes > traits.shared_bytes) return 0;
  if (weights.layout == Layout::Vectors) return 8;
  const size_t passes = !needs_decoding(product) ? 1 : traits.has_warpgroups ? 2 : 4;
  return std::min(passes * (sums_integers(weights) ? 4 : 8), Product::kMaxStreamedTokens);
}

/// Whether every block of the streaming kernel prepares the token for itself.
bool is_fused(const Multiplication& product, const Gpu& gpu) {
  const Weights& weights = product.weights;
  if (product.operands.tokens > 1) return false;
  if (weights.layout == Layout::Rowwise) return weights.columns <= kMaxFusedColumns / 2;
  return weights.layout != Layout::Vectors && is_plain(product.source, product.preparation) &&
         weights.columns <= kMaxFusedColumns && 3 * product.operands.stride <= gpu.traits().shared_bytes / 2;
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
  constexpr size_t kMaxOutputs = size_t{1} << 26;
  constexpr size_t kMaxTokens = 4096;
  const size_t most_tokens = std::min(kMaxTokens, ceil_div(kMaxOutputs, out_features()));
  for (size_t first = 0; first < x.rows; first += most_tokens) {
    const size_t tokens = std::min(most_tokens, x.rows - first);
    const Floats inputs = workspace_.matrix(workspace_.inputs, tokens, x.columns);
    const Floats outputs = workspace_.matrix(workspace_.outputs, tokens, y.columns);
    workspace_.ferry.to_device(x.slice_rows(first, tokens), inputs);
    queue({inputs.data, inputs.stride}, outputs, false);
    workspace_.ferry.to_host(outputs, y.slice_rows(first, tokens));
  }
}

void Product::queue(const Source& source, Floats y, bool adds) const {
  for (const Part& part : parts_) {
    Outputs outputs = part.held.outputs();
    outputs.values = y.data + part.first_output;
    outputs.stride = y.stride;
    outputs.adds = adds || part.continues;
    const Weights& weights = part.held.weights();
    const Multiplication product{source,
                                 part.input.preparation(),
                                 {.tokens = static_cast<int>(y.rows), .columns = weights.columns},
                                 weights,
                                 outputs};
    const Gpu::Traits& traits = workspace_.gpu().traits();
    if (y.rows <= most_streamed_tokens(product, traits)) {
      queue_streamed(product);
    } else if (traits.has_warpgroups && weights.layout == Layout::Tiles && !outputs.rounds &&
               product.preparation.offsets == nullptr) {
      queue_panels(product);
    } else {
      queue_gemm(product, part.held);
    }
  }
}

void Product::queue_streamed(Multiplication product) const {
  Gpu& gpu = workspace_.gpu();
  const Weights& weights = product.weights;
  Operands& operands = product.operands;
  operands.type = sums_integers(weights) ? OperandType::Words : OperandType::Halves;
  operands.order = weights.layout == Layout::Tiles ? Order::Lanes : Order::Natural;
  operands.stride = streamed_stride(weights);
  if (!is_fused(product, gpu)) queue_preparation(product);
  if (weights.layout == Layout::Rowwise) return rowwise::stream(gpu, product);
  weights.layout == Layout::Vectors ? stream_vectors(gpu, product) : stream_tiles(gpu, product);
}

void Product::queue_panels(Multiplication product) const {
  const bool is_integer = multiplies_bytes(product);
  product.operands.type = is_integer ? OperandType::Bytes : OperandType::Halves;
  product.operands.order = Order::Panels;
  product.operands.stride = (is_integer ? size_t{1} : 2) * product.weights.columns;
  queue_preparation(product);
  multiply_panels(workspace_.gpu(), product);
}

void Product::queue_gemm(Multiplication product, const HeldWeights& held) const {
  Gpu& gpu = workspace_.gpu();
  const Weights& weights = product.weights;
  Operands& operands = product.operands;
  const bool is_integer = multiplies_bytes(product);
  const bool is_sparse = held.is_faster_sparse(operands.tokens);
  const size_t columns = is_sparse ? held.slid_columns() : weights.columns;
  operands.type = is_integer ? OperandType::Bytes : OperandType::Halves;
  operands.columns = static_cast<int>(columns);
  operands.lifted_group = is_sparse ? static_cast<int>(held.slid_group()) : 0;
  operands.stride = is_integer ? columns : 2 * columns;
  queue_preparation(product);

  Gemm gemm{is_integer,
            held.padded_rows(),
            columns,
            round_up(operands.tokens, Gemm::kTokenMultiple),
            is_sparse ? held.sparse() : weights.codes,
            operands.data};
  gemm.sums = workspace_.fit(workspace_.sums, gemm.rows * gemm.token_count);
  if (needs_decoding(product)) {
    std::byte* decoded = workspace_.fit(workspace_.decoded, gemm.rows * operands.stride);
    decode(gpu, weights, is_integer, decoded);
    gemm.weights = decoded;
  }
  is_sparse ? gpu.multiply_sparse(gemm) : gpu.multiply(gemm);
  finish(gpu, gemm, operands, weights.rows, product.outputs);
}

void Product::queue_preparation(Multiplication& product) const {
  Operands& operands = product.operands;
  const size_t padded_tokens = round_up(operands.tokens, kPanelTokens);
  operands.data = workspace_.fit(workspace_.operands, padded_tokens * operands.stride);
  operands.terms = workspace_.fit(workspace_.token_terms, padded_tokens);
  const size_t floats = work_floats(product.preparation);
  const bool fits = floats * sizeof(float) <= workspace_.gpu().traits().shared_bytes;
  prepare(workspace_.gpu(), product.source, product.preparation, operands,
          fits ? nullptr : workspace_.fit(workspace_.work, operands.tokens * floats));
}

}  // namespace bitfold::cuda
