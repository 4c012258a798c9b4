// Which tensor of a GGUF is which of a ModelSpec, and how it is rearranged.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "architectures/model_spec.h"
#include "containers/tensor.h"

namespace bitfold::gguf {

/// Those of matrices decide their types in a mix.
enum class Role { Norm, Positions, Embedding, Head, Query, Key, Value, Qkv, AttentionOutput, Gate, Up, Down };

struct NamedModule {
  std::string module;  ///< transformers' name
  std::string stem;    ///< the GGUF's
  Role role;
  size_t layer = 0;
  /// Of the weight, with outputs first. The vocabulary's size is not in a spec, and is 0 here.
  Shape shape{};
  bool has_bias = false;
  /// transformers stores the weight with its inputs first.
  bool transposed = false;
  /// The GGUF's weights are this much larger.
  float weight_offset = 0;
  /// If not 0, each head of this many outputs has its two halves interleaved.
  size_t interleaved_head = 0;

  bool is_matrix() const { return role > Role::Positions; }
  /// Where the GGUF keeps one of transformers' outputs.
  size_t stored_row(size_t row) const {
    if (interleaved_head == 0) return row;
    const size_t within = row % interleaved_head;
    const size_t half = interleaved_head / 2;
    return row - within + within % half * 2 + within / half;
  }
};

/// In the model's order, with the head last, whether or not it is stored.
std::vector<NamedModule> name_modules(const ModelSpec& spec, bool interleaves_heads);

}  // namespace bitfold::gguf
