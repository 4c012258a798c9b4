// Changes to the weights of a dense model in one file.
#pragma once

#include <string>
#include <vector>

#include "base/matrix.h"
#include "containers/checkpoint.h"

namespace bitfold::test {

/// Lets `edit` change a float tensor in its file. A vector is one row.
template <class Edit>
void edit_tensor(const fs::path& model, const std::string& name, const Edit& edit) {
  const Tensor stored = Checkpoint(model).at(name);
  std::vector<float> values = stored.floats();
  edit(Floats{values.data(), values.size() / stored.shape.back(), stored.shape.back()});
  std::vector<std::byte> bytes(values.size() * dtype_size(stored.dtype));
  narrow(stored.dtype, values, bytes.data());
  File(stored.file->path(), File::Mode::Write).write_at(stored.data - stored.file->bytes().data(), bytes);
}

/// Multiplies each element by `factor(row, column)`.
template <class Factor>
void scale_tensor(const fs::path& model, const std::string& name, const Factor& factor) {
  edit_tensor(model, name, [&](Floats values) {
    for (size_t row = 0; row < values.rows; ++row) {
      for (size_t column = 0; column < values.columns; ++column)
        values.row(row)[column] *= factor(row, column);
    }
  });
}

// The next two change the first layer of a Llama, and leave its outputs as they were.

/// The factors are powers of two.
inline void scale_keys_and_values(const fs::path& model, float keys, float values) {
  for (const auto& [module, factor] :
       {std::pair{"k", keys}, {"q", 1 / keys}, {"v", values}, {"o", 1 / values}}) {
    scale_tensor(model, std::string("model.layers.0.self_attn.") + module + "_proj.weight",
                 [factor = factor](size_t /*row*/, size_t /*column*/) { return factor; });
  }
}

/// One input in 29 of q, k, v and the MLP's three becomes 128 times larger.
inline void add_outlier_channels(const fs::path& model) {
  const auto gain = [](size_t channel) { return channel % 29 == 7 ? 128.0F : 1.0F; };
  const auto scale = [&](const std::string& module, const auto& factor) {
    scale_tensor(model, "model.layers.0." + module + ".weight", factor);
  };
  for (const char* norm : {"input_layernorm", "post_attention_layernorm"}) {
    scale(norm, [&](size_t /*row*/, size_t column) { return gain(column); });
  }
  scale("mlp.up_proj", [&](size_t row, size_t /*column*/) { return gain(row); });
  for (const char* reader : {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "mlp.gate_proj",
                             "mlp.up_proj", "mlp.down_proj"}) {
    scale(reader, [&](size_t /*row*/, size_t column) { return 1 / gain(column); });
  }
}

}  // namespace bitfold::test
