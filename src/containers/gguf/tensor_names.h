// Which tensor of a GGUF is which of a ModelSpec, and how it is rearranged.
#pragma once

#include "containers/gguf/hyperparameters.h"

namespace bitfold::gguf {

/// It decides a matrix's type in a mix.
enum class Role {
  Embedding,
  Head,
  LayerEmbedding,
  Query,
  Key,
  Value,
  Qkv,
  AttentionOutput,
  Gate,
  Up,
  Down,
  Steps,  ///< small, and every later step hangs on it
  Other
};

/// For each of transformers' rows or columns, the GGUF's. Empty if they are the same.
using Order = std::vector<uint32_t>;

/// Each of `values` stands for this many `columns`, which stay together.
template <class T>
void to_stored_order(const Order& order, std::span<T> values, size_t columns = 1) {
  if (order.empty()) return;
  const std::vector<T> own(values.begin(), values.end());
  for (size_t i = 0; i < own.size(); ++i) values[order[i * columns] / columns] = own[i];
}

/// Some rows of one of the GGUF's tensors. All experts of a layer share one, and some projections may.
struct Place {
  std::string tensor;
  /// Of the whole of that. The vocabulary's size is not in a spec, and is 0 here.
  Shape shape{};
  size_t first_row = 0;
  Order rows{};

  /// Counted from `first_row`.
  size_t stored_row(size_t row) const { return rows.empty() ? row : rows[row]; }
};

struct NamedModule {
  std::string module;  ///< transformers' name
  Role role;
  size_t layer;
  /// Of the weight, with outputs first.
  Shape shape;
  Place place;
  Order columns{};
  /// transformers stores the weight with its inputs first.
  bool transposed = false;

  std::string stem() const { return place.tensor.substr(0, place.tensor.rfind('.')); }
};

/// A tensor that a GGUF holds as floats.
struct NamedArray {
  ArraySpec spec;
  Place place;
  /// The GGUF's values are this much larger.
  float offset = 0;
  /// The GGUF has -exp(value).
  bool is_log_rate = false;
  /// The GGUF lacks this many of the first rows.
  size_t dropped_rows = 0;

  size_t row_elements() const { return TensorSpec{.shape = spec.shape}.columns(); }
  size_t stored_elements() const { return (spec.shape.front() - dropped_rows) * row_elements(); }
  bool is_stored_as_is() const { return offset == 0 && !is_log_rate && place.rows.empty(); }
  std::vector<float> to_stored(std::span<const float> values) const;
  std::vector<float> from_stored(std::span<const float> stored) const;
};

struct Names {
  /// In the model's order, with any head last, whether or not it is stored.
  std::vector<NamedModule> matrices;
  std::vector<NamedArray> arrays;
};

/// Projections are fused only where the file `has` the tensor that fuses them.
Names name_tensors(const ModelSpec& spec, const Architecture& architecture,
                   FunctionRef<bool(const std::string&)> has);

}  // namespace bitfold::gguf
