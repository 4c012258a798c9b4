#pragma once

#include <random>
#include <string>
#include <vector>

#include "backends/runtime.h"
#include "base/matrix.h"
#include "base/options.h"
#include "random_model.h"
#include "text/token.h"

namespace bitfold::test {

/// Two layers, with sizes that no panel or cache page divides.
ModelShape tiny_shape(const std::string& model_type = "llama");

/// One of each kind of sublayer, window and mixture that Llama lacks.
std::vector<ModelShape> hybrid_shapes();

/// With a tokenizer that has one token a byte, then <s> (256), which it puts first, and </s> (257).
void write_tiny_model(const fs::path& folder, const ModelShape& shape = tiny_shape());

/// The same, with spaces spelled as SentencePiece spells them, which llama.cpp requires of such a tokenizer.
void write_gguf_source(const fs::path& folder, const ModelShape& shape);

/// `method` may have a preset after a colon. Calibration, if any, is short.
void compress_to(const fs::path& source, const fs::path& output, const std::string& method,
                 const RuntimeOptions& options = {}, const Options& method_options = {});

std::vector<Token> random_tokens(size_t count);

/// The logits, or a bare decoder's hidden states.
Matrix run_model(const fs::path& model, const std::vector<Token>& tokens, const RuntimeOptions& options = {});

Matrix random_matrix(size_t rows, size_t columns, std::mt19937& random);
double relative_l2(ConstFloats actual, ConstFloats expected);

std::string bytes_of(const fs::path& path);
/// Sets one element of a float tensor in a checkpoint of one file.
void overwrite_value(const fs::path& model, const std::string& tensor, size_t element, float value);

}  // namespace bitfold::test
