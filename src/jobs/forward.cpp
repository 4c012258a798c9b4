#include "jobs/forward.h"

#include "checkpoint/tensor_writer.h"

namespace bitfold {

TensorSpec save_forward(Decoder& decoder, std::span<const Token> tokens, const fs::path& path) {
  const size_t width = decoder.has_head() ? decoder.vocabulary_size() : decoder.config().hidden;
  TensorSpec output{decoder.has_head() ? "logits" : "hidden_states", DType::F32, {tokens.size(), width}};

  save_safetensors(path, {output, {"input_ids", DType::I64, {tokens.size()}}},
                   [&](const TensorWriter& writer) {
                     const std::vector<int64_t> ids(tokens.begin(), tokens.end());
                     writer.write("input_ids", 0, std::span(ids));
                     Sequence sequence = decoder.new_sequence();
                     Matrix logits;
                     decoder.forward(sequence, tokens, [&](size_t first, ConstFloats rows) {
                       if (decoder.has_head()) {
                         logits.reshape(rows.rows, width);
                         decoder.head().apply(rows, logits);
                         rows = logits;
                       }
                       for (size_t i = 0; i < rows.rows; ++i) {
                         writer.write(output.name, (first + i) * width, rows.row(i));
                       }
                     });
                   });
  return output;
}

}  // namespace bitfold
