#include "backends/cpu/products/codebook_linear.h"

#include <algorithm>

#include "backends/cpu/for_each_token.h"
#include "backends/cpu/kernels/integer_kernels.h"
#include "backends/cpu/products/byte_codebooks.h"
#include "backends/cpu/products/gathering_linear.h"

namespace bitfold {
namespace {

/// What surrounds the codebooks' own product: the order, the scales and the offsets of columns and of rows.
class CodebookLinear final : public Linear {
 public:
  CodebookLinear(const CodedMatrix& matrix, Runtime& runtime)
      : Linear(matrix.columns(), matrix.rows), runtime_(runtime) {
    const Transform* transform = matrix.input.transform.get();
    uint32_t column = 0;
    for (const Term& term : matrix.terms) {
      for (const size_t end = column + term.columns; column < end; ++column) {
        const uint32_t feature = transform != nullptr ? transform->sources[column] : column;
        inputs_.push_back({feature, transform != nullptr ? transform->factors[column] : 1,
                           matrix.feature_offsets.empty() ? 0 : matrix.feature_offsets[feature]});
      }
      inputs_.resize(round_up(inputs_.size(), kColumnAlignment));
    }

    const auto* only = matrix.only_term<VectorTerm>();
    if (only != nullptr && !gathering_is_faster(*only, runtime.isa))
      product_ = byte_codebook_linear(*only, matrix.rows, matrix.columns(), runtime);
    const size_t panels_per_slab = only != nullptr && product_ ? only->vector_len : 1;
    const auto of_row = [](const std::vector<float>& values, size_t row, float absent) {
      return values.empty() ? absent : values[row];
    };
    for (size_t row = 0; row < matrix.rows; ++row) {
      outputs_.push_back({static_cast<uint32_t>(place_of_row(row, panels_per_slab)),
                          of_row(matrix.scales, row, 1), of_row(matrix.row_offsets, row, 0),
                          of_row(matrix.bias, row, 0)});
    }
    if (!product_) product_ = gathering_linear(matrix.terms, matrix.rows, runtime);
  }

  void apply(ConstFloats x, Floats y) const override {
    thread_local Matrix input_storage;
    thread_local Matrix sum_storage;
    // The spare cache line holds the token's offset sum, and keeps a tile's tokens in different cache sets.
    input_storage.reshape(x.rows, inputs_.size() + kCacheLine / sizeof(float));
    sum_storage.reshape(x.rows, product_->out_features());
    const Floats prepared = input_storage;
    const Floats sums = sum_storage;
    for_each_token(runtime_.pool, x.rows, [&](size_t token) { prepare(x.row(token), prepared.row(token)); });
    product_->apply(prepared.slice_columns(0, inputs_.size()), sums);
    for_each_token(runtime_.pool, x.rows,
                   [&](size_t token) { finish(sums.row(token), prepared.row(token).back(), y.row(token)); });
  }

 private:
  /// A stored column. Those that pad a term are all zero.
  struct Input {
    uint32_t feature;
    float scale;
    float offset;
  };

  struct Output {
    uint32_t place;
    float scale;
    float offset;
    float bias;
  };

  void prepare(std::span<const float> x, std::span<float> prepared) const {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const float value = x[inputs_[i].feature];
      prepared[i] = value * inputs_[i].scale;
      sum += value * inputs_[i].offset;
    }
    prepared.back() = sum;
  }

  void finish(std::span<const float> sums, float offset_sum, std::span<float> y) const {
    std::ranges::transform(outputs_, y.begin(), [&](const Output& output) {
      return sums[output.place] * output.scale + offset_sum * output.offset + output.bias;
    });
  }

  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  LinearPtr product_;
  Runtime& runtime_;
};

}  // namespace

bool suits_codebook_linear(const CodedMatrix& matrix) {
  const InputStage& input = matrix.input;
  return !input.rounds() && (!input.transform || input.transform->hadamard_block == 1) &&
         std::ranges::all_of(matrix.terms,
                             [](const Term& term) { return std::holds_alternative<VectorTerm>(term.codes); });
}

LinearPtr codebook_linear(const CodedMatrix& matrix, Runtime& runtime) {
  return std::make_unique<CodebookLinear>(matrix, runtime);
}

}  // namespace bitfold
