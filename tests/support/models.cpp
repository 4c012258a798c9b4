#include "support/models.h"

#include <cmath>

#include <fmt/core.h>

#include "formats/registry.h"
#include "jobs/compress/compress.h"
#include "jobs/forward.h"
#include "jobs/stored_weights.h"

namespace bitfold::test {

ModelShape tiny_shape(const std::string& model_type) {
  return {.model_type = model_type,
          .layers = 2,
          .hidden = 72,
          .intermediate = 136,
          .heads = 6,
          .kv_heads = 2,
          .head_dim = 20,
          .vocabulary = 270,
          .context = 700};
}

std::vector<ModelShape> hybrid_shapes() {
  const auto shape = [](const char* type, size_t layers, const char* config) {
    ModelShape own = tiny_shape(type);
    own.layers = layers;
    own.head_dim = 24;
    own.more_config = config;
    return own;
  };
  return {
      shape("qwen3_5_moe_text", 2, R"({"full_attention_interval": 2, "linear_num_key_heads": 2,
              "linear_num_value_heads": 4, "linear_key_head_dim": 12, "linear_value_head_dim": 35, "num_experts": 9,
              "num_experts_per_tok": 4, "moe_intermediate_size": 20, "shared_expert_intermediate_size": 28})"),
      shape("lfm2", 2, R"({"layer_types": ["full_attention", "conv"], "block_multiple_of": 8})"),
      shape("gemma4_text", 4, R"({"layer_types": ["sliding_attention", "full_attention", "sliding_attention",
              "full_attention"], "sliding_window": 9, "num_kv_shared_layers": 2, "global_head_dim": 40,
              "hidden_size_per_layer_input": 12, "final_logit_softcapping": 4})"),
      shape("gpt_oss", 2, R"({"sliding_window": 9, "num_local_experts": 5})")};
}

void write_tiny_model(const fs::path& folder, const ModelShape& shape) {
  write_random_model(folder, shape);
  std::string vocabulary;
  for (int byte = 0; byte < 256; ++byte) vocabulary += fmt::format(R"("<0x{:02X}>": {}, )", byte, byte);
  write_text(folder / "tokenizer.json", R"({
    "model": {"type": "BPE", "byte_fallback": true, "merges": [], "vocab": {)" +
                                            vocabulary + R"("<s>": 256, "</s>": 257}},
    "added_tokens": [{"id": 256, "content": "<s>", "special": true}, {"id": 257, "content": "</s>", "special": true}],
    "post_processor": {"type": "TemplateProcessing",
                       "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
                       "special_tokens": {"<s>": {"ids": [256]}}},
    "decoder": {"type": "ByteFallback"}})");
}

void write_gguf_source(const fs::path& folder, const ModelShape& shape) {
  write_tiny_model(folder, shape);
  std::string tokenizer = bytes_of(folder / "tokenizer.json");
  write_text(folder / "tokenizer.json",
             tokenizer.insert(
                 1, R"("normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},)"));
}

void compress_to(const fs::path& source, const fs::path& output, const std::string& method,
                 const RuntimeOptions& options, const Options& method_options) {
  const size_t colon = method.find(':');
  Runtime runtime(options);
  compress({.source = source,
            .destination = {output},
            .method = Method(format_named(method.substr(0, colon)),
                             colon == std::string::npos ? "" : method.substr(colon + 1), method_options),
            .calibration = {.tokens = 256}},
           runtime, Reporter::silent());
}

std::vector<Token> random_tokens(size_t count) {
  std::mt19937 random(1);
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(random() % 256);
  return tokens;
}

Matrix run_model(const fs::path& model, const std::vector<Token>& tokens, const RuntimeOptions& options) {
  Runtime runtime(options);
  Decoder decoder(StoredWeights(model, runtime));
  Matrix outputs(tokens.size(), output_width(decoder));
  for_each_output(decoder, tokens, [&](size_t first, ConstFloats rows) {
    for (size_t i = 0; i < rows.rows; ++i) std::ranges::copy(rows.row(i), outputs.row(first + i).begin());
  });
  return outputs;
}

Matrix random_matrix(size_t rows, size_t columns, std::mt19937& random) {
  std::normal_distribution<float> normal;
  Matrix matrix(rows, columns);
  for (float& value : matrix.values()) value = normal(random);
  return matrix;
}

double relative_l2(ConstFloats actual, ConstFloats expected) {
  if (actual.rows != expected.rows || actual.columns != expected.columns) return INFINITY;
  double error = 0;
  double size = 0;
  for (size_t row = 0; row < expected.rows; ++row) {
    for (size_t i = 0; i < expected.columns; ++i) {
      const double wanted = expected.row(row)[i];
      error += (actual.row(row)[i] - wanted) * (actual.row(row)[i] - wanted);
      size += wanted * wanted;
    }
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

std::string bytes_of(const fs::path& path) { return File(path, File::Mode::Read).read_all(); }

void overwrite_value(const fs::path& model, const std::string& tensor, size_t element, float value) {
  const Tensor stored = Checkpoint(model).at(tensor);
  std::vector<std::byte> bytes(dtype_size(stored.dtype));
  narrow(stored.dtype, {&value, 1}, bytes.data());
  File(stored.file->path(), File::Mode::Write)
      .write_at(stored.data - stored.file->bytes().data() + element * bytes.size(), bytes);
}

}  // namespace bitfold::test
