#include "jobs/forward.h"

#include "checkpoint/tensor_writer.h"

namespace bitfold {

size_t output_width(const Decoder& decoder) {
  return decoder.has_head() ? decoder.vocabulary_size() : decoder.config().hidden;
}

void for_each_output(Decoder& decoder, std::span<const Token> tokens,
                     FunctionRef<void(size_t, ConstFloats)> consume) {
  Sequence sequence = decoder.new_sequence();
  Matrix logits;
  decoder.forward(sequence, tokens, [&](size_t first, ConstFloats hidden) {
    if (!decoder.has_head()) return consume(first, hidden);
    logits.reshape(hidden.rows, output_width(decoder));
    decoder.head().apply(hidden, logits);
    consume(first, logits);
  });
}

TensorSpec save_forward(Decoder& decoder, std::span<const Token> tokens, const fs::path& path) {
  const size_t width = output_width(decoder);
  TensorSpec output{decoder.has_head() ? "logits" : "hidden_states", DType::F32, {tokens.size(), width}};
  const auto write = [&](const TensorWriter& writer) {
    const std::vector<int64_t> ids(tokens.begin(), tokens.end());
    writer.write("input_ids", 0, std::span(ids));
    for_each_output(decoder, tokens, [&](size_t first, ConstFloats rows) {
      for (size_t i = 0; i < rows.rows; ++i) writer.write(output.name, (first + i) * width, rows.row(i));
    });
  };
  save_safetensors(path, {output, {"input_ids", DType::I64, {tokens.size()}}}, write);
  return output;
}

}  // namespace bitfold
