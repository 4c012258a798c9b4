#include "jobs/forward.h"

#include <algorithm>

#include "bitfold/error.h"
#include "containers/safetensors/safetensors.h"
#include "containers/safetensors/tensor_writer.h"

namespace bitfold {
namespace {

constexpr const char* kLogits = "logits";
constexpr const char* kHiddenStates = "hidden_states";
constexpr const char* kIds = "input_ids";

std::vector<TensorSpec> tensors_of(const TensorSpec& output) {
  return {output, {kIds, DType::I64, {output.rows()}}};
}

}  // namespace

size_t output_width(const Decoder& decoder) {
  return decoder.has_head() ? decoder.vocabulary_size() : decoder.spec().hidden;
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
  TensorSpec output{decoder.has_head() ? kLogits : kHiddenStates, DType::F32, {tokens.size(), width}};
  const auto write = [&](const TensorWriter& writer) {
    const std::vector<int64_t> ids(tokens.begin(), tokens.end());
    writer.write(kIds, 0, std::span(ids));
    for_each_output(decoder, tokens, [&](size_t first, ConstFloats rows) {
      for (size_t i = 0; i < rows.rows; ++i) writer.write(output.name, (first + i) * width, rows.row(i));
    });
  };
  save_safetensors(path, tensors_of(output), write);
  return output;
}

bool is_saved_forward(const fs::path& path) {
  try {
    const std::vector<Tensor> tensors = read_safetensors(path);
    return std::ranges::any_of(tensors, [&](const Tensor& output) {
      if (output.name != kLogits && output.name != kHiddenStates) return false;
      const std::string header = lay_out_safetensors(tensors_of(output)).header;
      return std::ranges::equal(
          output.file->bytes().first(std::min(header.size(), output.file->bytes().size())),
          std::as_bytes(std::span(header)));
    });
  } catch (const Error&) {
    return false;
  }
}

}  // namespace bitfold
